"""Which model is in service under each alias, why, and the buttons that change that."""

from collections.abc import Callable, Sequence

import streamlit as st

from shardwise.errors import ShardwiseError, counted
from shardwise.figures import describe_release
from shardwise.flows.commands.promote import promote_model, require_alias
from shardwise.metadata.aliases import Alias, ModelId, Move, read_aliases, roll_back
from shardwise.metadata.reports import ModelSummary, list_models
from shardwise.ui.clock import name_zone, spell_time
from shardwise.ui.widgets import has_runs, heading, how_to_start, is_read_only, workspace

_MOST_VERDICTS, _LATEST_MOVES = 20, 5
_MOVED = {"promote": "Promoted by hand:", "release": "Released by its run:", "rollback": "Rolled back to"}


def show() -> None:
    st.title("Models", anchor=False)
    if not has_runs():
        return how_to_start()
    aliases, models = read_aliases(workspace().database), list_models(workspace().database)
    if not aliases:
        st.write("No alias names a model yet. One is made by promoting a model, or by `release:` in a config.")
    for alias in aliases:
        with st.container(border=True):
            _alias(alias, aliases)
    if models and not is_read_only():
        _promotion(models, aliases)
    if judged := [(model, model.release) for model in models if model.release][:_MOST_VERDICTS]:
        heading("The latest verdicts", "What `release:` made of each model when its run ended.")
        for model, release in judged:
            st.text(f"{model.run}.{model.version} was {describe_release(model.name, release)}")
    return name_zone()


def _alias(alias: Alias, aliases: Sequence[Alias]) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        st.text(f"{alias} names the model {alias.model}", width="stretch")
        st.link_button(f"Open run {alias.run}", f"run?id={alias.run}&view=Model")
        if alias.before and not is_read_only() and st.button(f"Roll back to {alias.before}", key=f"roll back {alias}"):
            change = f"{alias} will name {alias.before} again, instead of {alias.model}."
            _confirm(change, "Yes, roll back", lambda: roll_back(workspace().database, str(alias)), _as_seen(aliases))
    moves = list(map(_spell_move, reversed(alias.history)))
    st.text("\n".join(moves[:_LATEST_MOVES]))
    if earlier := moves[_LATEST_MOVES:]:
        with st.expander(counted(len(earlier), "earlier move")):
            st.text("\n".join(earlier))


def _spell_move(move: Move) -> str:
    return f"{spell_time(move.time, '%Y-%m-%d %H:%M')}  {_MOVED[move.action]} {move.model}. {move.reason or ''}"


def _promotion(models: Sequence[ModelSummary], aliases: Sequence[Alias]) -> None:
    heading("Promote a model")
    names = {ModelId(model.run, model.version): model.name for model in models}
    with st.container(horizontal=True, vertical_alignment="bottom"):
        chosen = st.selectbox(
            "Model", list(names), format_func=lambda model: f"{model}: {names[model]}", width=320, key="model"
        )
        alias = st.text_input("Alias", "production", width=200).strip()
        if st.button("Promote"):
            _offer_promotion(chosen, names[chosen], alias, aliases)


def _offer_promotion(model: ModelId, name: str, alias: str, aliases: Sequence[Alias]) -> None:
    try:
        require_alias(alias)
    except ShardwiseError as error:
        st.text(error.message)
        return
    address = f"{name}@{alias}"
    present = next((each.model for each in aliases if str(each) == address), None)
    if present == model:
        st.text(f"{address} names {model} already.")
        return
    change = f"{address} will name {model}" + (f", instead of {present}." if present else ".")
    _confirm(change, "Yes, promote", lambda: promote_model(str(model), alias), _as_seen(aliases))


def _as_seen(aliases: Sequence[Alias]) -> object:
    return workspace().database.id, [(str(alias), len(alias.history)) for alias in aliases]


@st.dialog("Change the model in service")
def _confirm(change: str, label: str, act: Callable[[], object], seen: object) -> None:
    st.text(change)
    st.caption("Whatever loads the model by that alias gets the other from then on.")
    if not st.button(label, type="primary"):
        return
    if _as_seen(read_aliases(workspace().database)) != seen:
        st.warning("An alias has moved meanwhile, so nothing was changed. Reload the page.")
        return
    try:
        act()
    except ShardwiseError as error:
        st.text(str(error))
    else:
        st.rerun()
