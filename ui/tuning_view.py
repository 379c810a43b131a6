"""A search as it goes: each trial's score, the best so far, and the table of trials."""

from collections.abc import Sequence
from itertools import accumulate

import streamlit as st

from shardwise.figures import describe_blend, describe_tuning, trials_table
from shardwise.metadata.reports import read_attempts, read_search
from shardwise.metrics.table import direction_of
from shardwise.reporting import RunStatus, SearchTrial, Tuning
from shardwise.ui import charts
from shardwise.ui.pace import pace_of
from shardwise.ui.widgets import heading, text_table, workspace


def show(status: RunStatus) -> None:
    attempt = read_attempts(workspace().database, status.run)[-1]
    st.fragment(_live, run_every=pace_of(status, attempt).charts)(status.run)


def _live(run: int) -> None:
    status, trials = workspace().status(run), read_search(workspace().database, run)
    if not status.tuning or not trials:
        st.caption("Trials appear here while a run searches: with `train.tune`, or the preset `good` or `best`.")
        return
    summary, *settings = describe_tuning(status.tuning)
    st.text(summary)
    if settings:
        st.code("\n".join(line.removeprefix("  ") for line in settings), "yaml", wrap_lines=True)
    if status.blend and not status.has_earlier_model:
        st.text(describe_blend(status.blend))
    _scores(trials, status.tuning)
    heading("Trials")
    text_table(trials_table(trials, status.tuning))


def _scores(trials: Sequence[SearchTrial], tuning: Tuning) -> None:
    scores = {trial.number: trial.score for trial in trials if trial.score is not None}
    if not scores:
        return
    heading("Score by trial", "The line is the best so far. A trial that was pruned has no score.")
    best = accumulate(scores.values(), max if direction_of(tuning.metric) > 0 else min)
    charts.draw(
        [{"trial": number, "score": score} for number, score in scores.items()],
        {"type": "circle", "size": 50},
        under=[{"trial": number, "score": score} for number, score in zip(scores, best, strict=True)],
        under_mark={"interpolate": "step-after", "strokeDash": [], "strokeWidth": 2},
        x=charts.amount("trial", axis={"tickMinStep": 1, "format": ",d"}),
        y=charts.amount("score", f"{tuning.metric} ({tuning.judged_on})"),
    )
