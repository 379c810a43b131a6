"""Runs side by side."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import streamlit as st

from shardwise.flows.commands.compare import compare_runs
from shardwise.flows.published import learning_curves, newest_output
from shardwise.metadata.reports import RunSummary, list_runs
from shardwise.ui import charts
from shardwise.ui.widgets import has_runs, heading, how_to_start, table, workspace

_MOST_RUNS = 6


def show() -> None:
    st.title("Compare", anchor=False)
    if not has_runs():
        return how_to_start()
    runs = list_runs(workspace().database)
    names = {run.run: f"{run.run}: {run.name}" for run in runs}
    if "runs" not in st.session_state:
        asked = [int(word) for word in st.query_params.get("runs", "").split(",") if word.isdecimal()]
        known = [run for run in dict.fromkeys(asked) if run in names]
        st.session_state["runs"] = known[:_MOST_RUNS] or _usual_pair(runs)
    chosen = st.multiselect("Runs", list(names), format_func=names.__getitem__, max_selections=_MOST_RUNS, key="runs")
    st.query_params["runs"] = ",".join(map(str, chosen))
    if len(chosen) < 2:
        return st.write("Choose at least two runs.")
    found = compare_runs(workspace(), chosen)
    for warning in found.warnings:
        st.warning(warning)
    heading("Metrics", "In brackets: 95% intervals." if found.intervals else None)
    if found.best:
        st.success(f"Run {found.best} is clearly the best.")
    for verdict in found.verdicts:
        st.text(verdict)
    if found.metrics:
        table([dict(zip(["metric", *found.metrics_heading()], row, strict=True)) for row in found.metrics_table()])
    else:
        st.caption("None of them has metrics yet.")
    with st.columns(2)[0]:
        heading("Learning curves")
        curves: dict[str, dict[str, Sequence[float | None]]] = defaultdict(dict)
        for run in chosen:
            trained = newest_output(workspace(), run)
            for metric, values in learning_curves(workspace(), run, trained).items():
                curves[metric][f"run {run}"] = values
        for metric, by_run in curves.items():
            charts.learning_curves(by_run, metric)
    heading("Config")
    _side_by_side("setting", found.config_table(), chosen, "The configs are the same.")
    heading("Data")
    return _side_by_side("rows or input", found.data_table(), chosen, "The data is the same.")


def _usual_pair(runs: Sequence[RunSummary]) -> list[int]:
    """Return the latest two completed runs of one name, or else any two. `runs` has the newest first."""
    by_name = defaultdict(list)
    for run in runs:
        if run.state == "completed":
            by_name[run.name].append(run)
    completed_first = sorted(runs, key=lambda run: run.state != "completed")
    pair = next((alike for alike in by_name.values() if len(alike) > 1), completed_first)[:2]
    return sorted(run.run for run in pair)


def _side_by_side(title: str, values: Mapping[str, Sequence[Any]], runs: Sequence[int], otherwise: str) -> None:
    rows = [
        {title: name}
        | {f"run {run}": "none" if value is None else str(value) for run, value in zip(runs, row, strict=True)}
        for name, row in values.items()
    ]
    if rows:
        table(rows)
    else:
        st.caption(otherwise)
