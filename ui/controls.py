"""The buttons that act on a run. Each acts only on the attempt, and the database, that it was drawn for."""

from collections.abc import Sequence
from contextlib import suppress

import streamlit as st

from shardwise.config.changes import as_assignments
from shardwise.errors import ShardwiseError
from shardwise.flows.commands.detached_restart import Launch, launch_after, restart_detached
from shardwise.flows.commands.plan_restart import news_for_restart, plan_redo
from shardwise.metadata.claims import request_cancel
from shardwise.metadata.reports import read_attempts
from shardwise.records import STAGES, Stage
from shardwise.reporting import RunStatus
from shardwise.ui.widgets import is_read_only, workspace


def header_buttons(status: RunStatus) -> None:
    if is_read_only():
        return
    if status.state == "running":
        if button("Cancel run", status):
            request_cancel(workspace().database, status.run)
            st.caption("Stopping. Finished work is kept.", width="content")
        return
    if status.state in ("cancelled", "paused"):
        restart_buttons(status)
    if button("Redo a stage", status):
        _confirm_redo(status)


def restart_buttons(status: RunStatus) -> None:
    if is_read_only():
        st.code(f"shardwise restart {status.run}", language="bash")
        return
    stage = next((stage.name for stage in status.stages if stage.state != "completed"), STAGES[-1])
    fix = as_assignments(status.error.fix if status.error else {})
    with st.container(horizontal=True, vertical_alignment="center", width="content"):
        if button(f"Restart {stage}", status, primary=not fix):
            restart(status)
        if fix and button("Restart with this change", status, primary=True):
            restart(status, fix)
        if fix:
            st.code(" ".join(fix), language=None, width="content", wrap_lines=True)


def button(label: str, status: RunStatus, *, primary: bool = False) -> bool:
    launch = pending_launch(status)
    # A late or second click then belongs to a button that is gone.
    key = f"{label} {workspace().database.id} {status.run} {latest_attempt(status)}"
    is_busy = launch is not None and launch.is_alive
    return st.button(label, type="primary" if primary else "secondary", disabled=is_busy, key=key)


def restart(status: RunStatus, assignments: Sequence[str] = ()) -> None:
    """It asks first if the data has changed. Any fault is left for the restart itself to report."""
    with suppress(ShardwiseError):
        if news := news_for_restart(workspace(), status.run):
            return _confirm_restart(status, assignments, news)
    return _launch(status, None, assignments)


def launch_notice(status: RunStatus) -> None:
    """Between a click and the new attempt, say that it is coming, or why it never did."""
    launch = pending_launch(status)
    if launch is None:
        return
    if run := launch.run_begun(workspace()):
        st.info(f"The file has been run, as [run {run}](run?id={run}).")
    elif launch.is_alive:
        st.info("Starting…")
    else:
        st.warning("It did not begin." if launch.process.returncode else "There was nothing to do.")
        st.code(launch.last_words, language=None, wrap_lines=True)


def pending_launch(status: RunStatus) -> Launch | None:
    return launch_after(workspace(), status.run, latest_attempt(status))


def latest_attempt(status: RunStatus) -> int:
    return read_attempts(workspace().database, status.run)[-1].id


def _launch(status: RunStatus, stage: Stage | None, assignments: Sequence[str]) -> None:
    restart_detached(workspace(), status.run, latest_attempt(status), stage, assignments)
    st.rerun()


@st.dialog("The data has changed")
def _confirm_restart(status: RunStatus, assignments: Sequence[str], news: str) -> None:
    st.text(news)
    if button("Yes, restart on the new data", status, primary=True):
        _launch(status, None, assignments)


@st.dialog("Redo a stage")
def _confirm_redo(status: RunStatus) -> None:
    stage = st.radio("Redo from", STAGES, index=len(STAGES) - 1, horizontal=True)
    try:
        plans, consequences = plan_redo(workspace(), status.run, stage)
    except ShardwiseError as error:
        st.text(str(error))
        return
    st.text("\n".join(f"{plan.name}: {'runs; ' if plan.action == 'run' else ''}{plan.reason}" for plan in plans))
    st.text("\n".join(consequences))
    if button(f"Yes, redo {', '.join(plan.name for plan in plans if plan.action == 'run')}", status, primary=True):
        _launch(status, stage, ())
