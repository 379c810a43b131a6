"""Runs side by side."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import streamlit as st

from shardwise.flows.commands.compare import compare_runs
from shardwise.metadata.reports import list_runs, read_curve
from shardwise.ui import charts
from shardwise.ui.widgets import heading, how_to_start, table, workspace


def show() -> None:
    st.title("Compare", anchor=False)
    runs = list_runs(workspace().database) if workspace().exists else []
    if not runs:
        return how_to_start()
    names = {run.run: f"{run.run}: {run.name}" for run in runs}
    latest = min(runs, key=lambda run: run.state != "completed")
    usual = sorted(r.run for r in sorted(runs, key=lambda run: (run.state != "completed", run.name != latest.name))[:2])
    chosen = st.multiselect("Runs", list(names), usual, format_func=names.__getitem__, max_selections=6)
    if len(chosen) < 2:
        return st.write("Choose at least two runs.")
    found = compare_runs(workspace(), chosen)
    for warning in found.warnings:
        st.warning(warning)
    heading("Metrics", "In brackets: 95% intervals." if found.intervals else None)
    for verdict in found.verdicts:
        st.text(verdict)
    if found.metrics:
        table([dict(zip(["metric", *found.metrics_heading()], row, strict=True)) for row in found.metrics_table()])
    else:
        st.caption("None of them has metrics yet.")
    with st.columns(2)[0]:
        heading("Learning curves")
        curves: dict[str, dict[str, list[float | None]]] = defaultdict(dict)
        for run in chosen:
            for metric, values in read_curve(workspace().database, run).items():
                curves[metric] |= {f"run {run}": values} if values else {}
        for metric, by_run in curves.items():
            charts.learning_curves(by_run, metric)
    heading("Config")
    _side_by_side("setting", found.config, chosen, "The configs are the same.")
    heading("Data")
    return _side_by_side("rows or input", found.data, chosen, "The data is the same.")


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
