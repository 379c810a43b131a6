"""One run: whether it is alive, how far it is, what went wrong, and what to press."""

from typing import NamedTuple

import streamlit as st

from shardwise.errors import UsageError, counted, spell_seconds
from shardwise.figures import headline_first, spell_like
from shardwise.metadata.reports import read_attempts
from shardwise.reporting import RunStatus, StageStatus
from shardwise.ui import controls, data_view, failure_view, model_view, progress_view
from shardwise.ui.pace import Pace, pace_of
from shardwise.ui.widgets import figure, how_to_start, state_badge, workspace

_VIEWS = {"Progress": progress_view.show, "Data": data_view.show, "Model": model_view.show}


class _Milestone(NamedTuple):
    """What must change before the rest of the page is worth drawing again."""

    states: list[str]
    attempt: int
    pace: Pace


def show() -> None:
    if not workspace().exists:
        st.title("Run", anchor=False)
        return how_to_start()
    wanted = st.query_params.get("id")
    if wanted is not None and not wanted.isdecimal():
        raise UsageError(f"A run's id is its number, not {wanted!r}.")
    status = workspace().status(int(wanted) if wanted else None)
    if wanted is None:
        st.query_params["id"] = str(status.run)
    milestone = _milestone(status)
    st.fragment(_summary, run_every=milestone.pace.strip)(status.run, milestone)
    chosen = st.segmented_control(
        "View",
        list(_VIEWS),
        default="Progress",
        required=True,
        key="view",
        bind="query-params",
        label_visibility="collapsed",
    )
    _VIEWS[chosen or "Progress"](status)
    return None


def _milestone(status: RunStatus) -> _Milestone:
    attempt = read_attempts(workspace().database, status.run)[-1]
    return _Milestone([status.state, *(stage.state for stage in status.stages)], attempt.id, pace_of(status, attempt))


def _summary(run: int, drawn_at: _Milestone) -> None:
    status = workspace().status(run)
    if _milestone(status) != drawn_at:
        st.rerun()
    with st.container(horizontal=True, vertical_alignment="center"):
        st.title(f"Run {run}", anchor=False, width="content")
        state_badge(status.state)
        st.text(status.name, width="stretch")
        controls.header_buttons(status)
    # Each part keeps its container whether or not it has content, so that nothing below moves or folds up.
    with st.container():
        failure_view.show(status)
    for column, stage in zip(st.columns(len(status.stages), border=True), status.stages, strict=True):
        with column:
            _stage(stage, status)
    if split := next((name for name in ("test", "folds", "valid") if status.metrics.get(name)), None):
        for column, name in zip(st.columns(5), headline_first(list(status.metrics[split]), status), strict=False):
            span = (status.intervals or {}).get(split, {}).get(name)
            notes = [f"95%: {spell_like(span[0], span)} to {spell_like(span[1], span)}"] if span else []
            notes.append(f"constant prediction: {spell_like(status.baseline[split][name], span)}")
            with column:
                value = spell_like(status.metrics[split][name], span)
                figure(f"{split} {name.replace('_', ' ')}", value, "  \n".join(notes))


def _stage(stage: StageStatus, status: RunStatus) -> None:
    with st.container(horizontal=True, horizontal_alignment="distribute"):
        st.markdown(f"**{stage.name}**", width="content")
        state_badge(stage.state)
    if stage.state == "pending":
        return
    st.progress(stage.fraction)
    lines = [f"{stage.done:,} of {counted(stage.units, 'unit')}, {stage.reused:,} reused"]
    if stage.name == "train" and status.training.round:
        saved = f", saved at {status.training.checkpointed_round:,}" if stage.state != "completed" else ""
        lines.append(f"round {status.training.round:,}{saved}")
    speed = f", {stage.rows_per_second:,.0f} rows/s" if stage.rows_per_second else ""
    lines.append(spell_seconds(stage.seconds) + speed)
    if stage.seconds_left:
        lines.append(f"**{spell_seconds(stage.seconds_left)} left**")
    st.caption("  \n".join(lines))
