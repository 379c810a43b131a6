"""A run's score, and beside it all that says how far to trust it."""

import streamlit as st

from shardwise.figures import describe_release, headline_first, spell_figure, spell_like
from shardwise.flows.published import newest_output
from shardwise.metadata.aliases import ModelId, read_aliases
from shardwise.records import UNDERMINING, Finding
from shardwise.reporting import RunStatus
from shardwise.ui.widgets import figure, findings, heading, workspace

_FIGURES, _FINDINGS_AT_THE_TOP = 5, 2


def scores(status: RunStatus) -> None:
    split = _judged_split(status)
    if split is None:
        return
    if status.has_earlier_model:
        st.caption(f"These scores are of the model {status.run}.{status.version}, from an earlier attempt.")
    cells = st.columns(_FIGURES)
    for cell, name in zip(cells, headline_first(list(status.metrics[split]), status), strict=False):
        span = (status.intervals or {}).get(split, {}).get(name)
        notes = [f"95%: {spell_like(span[0], span)} to {spell_like(span[1], span)}"] if span else []
        notes.append(f"constant prediction: {spell_like(status.baseline[split][name], span)}")
        with cell:
            figure(
                f"{split} {name.replace('_', ' ')}", spell_like(status.metrics[split][name], span), "  \n".join(notes)
            )
    if st.session_state.get("view") != "Model":  # That view opens with them all.
        doubts = _doubts(status)
        findings(doubts[:_FINDINGS_AT_THE_TOP])
        if len(doubts) > _FINDINGS_AT_THE_TOP:
            st.caption(
                f"The Model view has {len(doubts) - _FINDINGS_AT_THE_TOP} more findings that put the score in doubt."
            )


def show(status: RunStatus) -> None:
    model = ModelId(status.run, status.version or 0)
    heading(f"The model {model}")
    lines = []
    if split := _judged_split(status):
        name = headline_first(list(status.metrics[split]), status)[0]
        span = (status.intervals or {}).get(split, {}).get(name)
        score, constant = (
            spell_figure(status.metrics[split][name], span),
            spell_like(status.baseline[split][name], span),
        )
        lines.append(f"Its {split} {name} is {score}, where a constant prediction gets {constant}.")
    aliases = [str(alias) for alias in read_aliases(workspace().database) if alias.model == model]
    lines.append(f"It is in service as {' and '.join(aliases)}." if aliases else "No alias names it.")
    if status.release:
        lines.append(f"When its run ended, it was {describe_release(status.name, status.release)}")
    if status.has_earlier_model:
        lines.append("It stays the run's model until the run completes again.")
    st.text("\n".join(lines))
    findings(_doubts(status))


def _judged_split(status: RunStatus) -> str | None:
    return next((name for name in ("test", "folds", "valid") if status.metrics.get(name)), None)


def _doubts(status: RunStatus) -> list[Finding]:
    """A later attempt's findings say nothing of an earlier model."""
    earlier = newest_output(workspace(), status.run) if status.has_earlier_model else None
    found = earlier.findings if earlier else status.findings
    return [finding for finding in found if finding.code in UNDERMINING]
