"""All runs."""

from typing import get_args

import streamlit as st

from shardwise.errors import spell_number, spell_seconds
from shardwise.metadata.reports import list_runs
from shardwise.reporting import State
from shardwise.ui.pace import SPARING
from shardwise.ui.widgets import how_to_start, state_badge, workspace

_PAGE = 20
_WIDTHS = (1, 3, 1.5, 1.1, 2, 2, 1.4, 2.4)


def show() -> None:
    st.title("Runs", anchor=False)
    _list()


@st.fragment(run_every=SPARING.strip)
def _list() -> None:
    runs = list_runs(workspace().database) if workspace().exists else []
    if not runs:
        return how_to_start()
    left, right = st.columns(2)
    name = left.text_input("Name", placeholder="Any name").casefold()
    states = right.multiselect("State", get_args(State)[1:], placeholder="Any state")
    runs = [run for run in runs if name in run.name.casefold() and (not states or run.state in states)]
    if not runs:
        return st.write("No run matches.")

    for column, title in zip(
        st.columns(_WIDTHS), ("Run", "Name", "State", "Stage", "Progress", "Started", "Time", "Metric"), strict=True
    ):
        column.caption(title)
    body, pages = st.container(), -(-len(runs) // _PAGE)
    page = int(st.number_input(f"Page, of {pages:,}", 1, pages, width=160)) if pages > 1 else 1
    for run in runs[(page - 1) * _PAGE : page * _PAGE]:
        number, title_cell, state, stage, progress, started, time, metric = body.columns(
            _WIDTHS, vertical_alignment="center"
        )
        number.html(f'<a href="run?id={run.run}" style="color: #3b82f6; font-weight: 600">Run {run.run}</a>')
        title_cell.text(run.name)
        with state:
            state_badge(run.state)
        stage.text(run.stage)
        progress.progress(run.fraction)
        started.text(f"{run.started:%Y-%m-%d %H:%M}")
        time.text(spell_seconds(run.seconds))
        metric.text(f"{run.metric} {spell_number(run.value)}" if run.metric else "")
    return None
