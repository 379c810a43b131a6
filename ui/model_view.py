"""How good the model is: its verdict first, and then the evidence."""

import streamlit as st

from shardwise.errors import counted
from shardwise.figures import result_tables
from shardwise.flows.published import learning_curves, newest_output
from shardwise.metadata.reports import read_setup
from shardwise.reporting import RunStatus
from shardwise.ui import columns_view, task_charts, verdict
from shardwise.ui.widgets import heading, text_table, workspace


def show(status: RunStatus) -> None:
    trained = newest_output(workspace(), status.run)
    if trained is None:
        st.caption("Metrics and charts appear here once training is complete.")
        return
    verdict.show(status)
    heading("Metrics", f"The model keeps {counted(trained.rounds, 'round')}. A constant prediction is the baseline.")
    for place, result in enumerate(result_tables(status.metrics, status.baseline, status)):
        if place:
            st.text(result.title)  # It may hold a column's name.
        text_table(result)
    is_weighted = bool(read_setup(workspace().database, status.run).config["columns"].get("weight"))
    task_charts.show(trained, learning_curves(workspace(), status.run, trained), is_weighted=is_weighted)
    columns_view.importance(status.run, trained.importance)
    st.text(f"Folder: {status.model or 'removed'}")
