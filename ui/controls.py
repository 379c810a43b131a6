"""The buttons that act on a run."""

from collections.abc import Mapping
from typing import Any

import streamlit as st

from shardwise.config.changes import as_assignments
from shardwise.flows.commands.detached_restart import launch_after, restart_detached
from shardwise.metadata.claims import request_cancel
from shardwise.metadata.reports import read_attempts
from shardwise.records import STAGES, Stage
from shardwise.reporting import RunStatus
from shardwise.ui.widgets import is_read_only, workspace


def header_buttons(status: RunStatus) -> None:
    if is_read_only():
        return
    if status.state == "running":
        if st.button("Cancel run"):
            request_cancel(workspace().database, status.run)
            st.toast("The run is stopping. Its finished work is kept.")
    elif status.state in ("cancelled", "paused"):
        restart_buttons(status)
    if status.state != "running":
        with st.popover("Redo a stage"):
            _confirm_redo(status)


def restart_buttons(status: RunStatus) -> None:
    if is_read_only():
        st.code(f"shardwise restart {status.run}", language="bash")
        return
    stage = next((stage.name for stage in status.stages if stage.state != "completed"), STAGES[-1])
    fix = status.error.fix if status.error else {}
    with st.container(horizontal=True, vertical_alignment="center", width="content"):
        _restart_button(f"Restart {stage}", status, None, {}, primary=not fix)
        if fix:
            _restart_button("Restart with this change", status, None, fix, primary=True)
            st.code(" ".join(as_assignments(fix)), language=None, width="content")


def launch_notice(status: RunStatus) -> None:
    """Between a click and the new attempt, say that it is coming, or why it never did."""
    if launch := launch_after(status.run, _latest_attempt(status)):
        if launch.is_alive:
            st.info("Starting…")
        else:
            st.warning("The restart could not begin.")
            st.code(launch.last_words, language=None, wrap_lines=True)


def _confirm_redo(status: RunStatus) -> None:
    stage = st.radio("Redo from", STAGES, index=len(STAGES) - 1, horizontal=True)
    redone = ", ".join(STAGES[STAGES.index(stage) :])
    st.write(f"This does all the work of **{redone}** again, and replaces this run's model. Other runs keep theirs.")
    _restart_button(f"Yes, redo {redone}", status, stage, {}, primary=True)


def _restart_button(
    label: str, status: RunStatus, stage: Stage | None, overrides: Mapping[str, Any], *, primary: bool
) -> None:
    attempt = _latest_attempt(status)
    launch = launch_after(status.run, attempt)
    st.button(
        label,
        type="primary" if primary else "secondary",
        disabled=bool(launch and launch.is_alive),
        key=f"{label} after {attempt}",  # A late second click then belongs to a button that is gone.
        on_click=restart_detached,
        args=(workspace(), status.run, attempt, stage, overrides),
    )


def _latest_attempt(status: RunStatus) -> int:
    return read_attempts(workspace().database, status.run)[-1].id
