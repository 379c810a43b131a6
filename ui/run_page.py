"""One run: whether it is alive, how far it is, what went wrong, and what to press."""

from collections.abc import Iterator
from typing import NamedTuple

import streamlit as st

from shardwise.errors import UsageError, counted, spell_seconds
from shardwise.figures import spell_units
from shardwise.flows.stages.outputs import SplitOutput
from shardwise.metadata.reports import read_attempts, read_output
from shardwise.reporting import RunStatus, StageStatus, State
from shardwise.ui import controls, data_view, failure_view, model_view, progress_view, recovery, tuning_view, verdict
from shardwise.ui.pace import Pace, pace_of
from shardwise.ui.widgets import has_runs, how_to_start, state_badge, workspace

_VIEWS = {"Progress": progress_view.show, "Data": data_view.show, "Tuning": tuning_view.show, "Model": model_view.show}


class _Milestone(NamedTuple):
    """What must change before the rest of the page is worth drawing again."""

    database: str
    states: list[State]
    attempt: int
    pace: Pace
    is_launching: bool | None
    file_written: int | None


def show() -> None:
    if not has_runs():
        st.title("Run", anchor=False)
        return how_to_start()
    wanted = st.query_params.get("id")
    if wanted is not None and not wanted.isdecimal():
        raise UsageError(f"A run's id is its number, not {wanted!r}.")
    status = workspace().status(int(wanted) if wanted else None)
    if wanted is None:
        st.query_params["id"] = str(status.run)
    milestone = _milestone(status)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.title(f"Run {status.run}", anchor=False, width="content")
        state_badge(status.state)
        st.text(status.name, width="stretch")
        controls.header_buttons(status)
    # Each part keeps its container whether or not it has content, so that nothing below moves or folds up.
    with st.container():
        controls.launch_notice(status)
        failure_view.show(status)
    st.fragment(_stages, run_every=milestone.pace.strip)(status.run, milestone)
    with st.container():
        verdict.scores(status)
    chosen = st.segmented_control(
        "View",
        list(_VIEWS),
        default="Progress",
        required=True,
        key="view",
        bind="query-params",
        label_visibility="collapsed",
    )
    return _VIEWS[chosen or "Progress"](status)


def _milestone(status: RunStatus) -> _Milestone:
    database = workspace().database
    attempt, launch = read_attempts(database, status.run)[-1], controls.pending_launch(status)
    states = [status.state, *(stage.state for stage in status.stages)]
    is_launching = launch.is_alive if launch else None
    return _Milestone(
        database.id, states, attempt.id, pace_of(status, attempt), is_launching, recovery.file_written(status)
    )


def _stages(run: int, drawn_at: _Milestone) -> None:
    if not has_runs() or workspace().database.id != drawn_at.database:
        st.rerun()
    status = workspace().status(run)
    recovery.follow_run_of_file(status)
    if _milestone(status) != drawn_at:
        st.rerun()
    for column, stage in zip(st.columns(len(status.stages), border=True), status.stages, strict=True):
        with column:
            _stage(stage, status)


def _stage(stage: StageStatus, status: RunStatus) -> None:
    with st.container(horizontal=True, horizontal_alignment="distribute", gap="xsmall"):
        st.markdown(f"**{stage.name}**", width="content")
        state_badge(stage.state)
    if stage.state == "pending":
        return
    st.progress(stage.fraction)
    lines = list(_training(stage, status)) if stage.name == "train" else []
    lines = lines or ["nothing to do" if stage.state == "completed" and not stage.units else spell_units(stage)]
    speed = f", {stage.rows_per_second:,.0f} rows/s" if stage.rows_per_second else ""
    lines.append(spell_seconds(stage.seconds) + speed)
    if stage.seconds_left:
        lines.append(f"**{spell_seconds(stage.seconds_left)} left**")
    st.caption("  \n".join(lines))


def _training(stage: StageStatus, status: RunStatus) -> Iterator[str]:
    training, split = status.training, read_output(workspace().database, status.run, "split", SplitOutput)
    if status.tuning:
        yield f"{status.tuning.done:,} of {counted(status.tuning.trials, 'trial')}"
    if split and split.folds and not status.has_earlier_model and (status.folds or not status.tuning):
        yield f"{len(status.folds or ()):,} of {counted(len(split.folds.rows), 'fold')}"
    if training.round:
        most = f" of {training.rounds:,}" if training.rounds else ""
        saved = f", saved at {training.checkpointed_round:,}" if stage.state != "completed" else ""
        yield f"round {training.round:,}{most}{saved}"
    elif stage.state == "running":
        yield "preparing the rows"
