"""All runs. The filters and the page are in the URL."""

from collections.abc import Sequence
from html import escape
from typing import get_args

import streamlit as st

from shardwise.errors import spell_number, spell_seconds
from shardwise.metadata.reports import RunSummary, list_runs
from shardwise.reporting import State
from shardwise.ui.clock import name_zone, spell_time
from shardwise.ui.pace import SPARING
from shardwise.ui.widgets import COLORS, has_runs, how_to_start, workspace

_PAGE = 20


def show() -> None:
    st.title("Runs", anchor=False)
    if has_runs():
        _list()
    else:
        how_to_start()


@st.fragment(run_every=SPARING.strip)
def _list() -> None:
    if not has_runs():
        st.rerun()
    left, right = st.columns(2)
    name = left.text_input("Name", placeholder="Any name", key="name", bind="query-params").strip().casefold()
    states = right.multiselect("State", get_args(State)[1:], placeholder="Any state", key="state", bind="query-params")
    runs = list_runs(workspace().database)
    runs = [run for run in runs if name in run.name.casefold() and (not states or run.state in states)]
    if not runs:
        return st.write("No run matches.")
    body, pages, page = st.container(), -(-len(runs) // _PAGE), 1
    if pages > 1:
        page = st.number_input(f"Page, of {pages:,}", 1, pages, width=160, key="page", bind="query-params")
    body.html(_table(runs[(page - 1) * _PAGE : page * _PAGE]))
    return name_zone()


def _table(runs: Sequence[RunSummary]) -> str:
    """A real table keeps each value under its heading at any width. The style sheet says which columns give way."""
    rows = list(map(_cells, runs))
    head = "".join(f'<th class="{name}">{name.capitalize()}</th>' for name in rows[0])
    body = ("".join(f'<td class="{name}">{cell}</td>' for name, cell in row.items()) for row in rows)
    return '<table class="runs">' + "".join(f"<tr>{cells}</tr>" for cells in (head, *body)) + "</table>"


def _cells(run: RunSummary) -> dict[str, str]:
    return {
        "run": f'<a href="run?id={run.run}">Run {run.run}</a>',
        "name": escape(run.name),
        "state": f'<span class="{COLORS[run.state]}">{run.state}</span>',
        "stage": run.stage,
        "progress": f'<progress value="{run.fraction}"></progress>',
        "started": spell_time(run.started, "%Y-%m-%d %H:%M"),
        "time": spell_seconds(run.seconds),
        "metric": escape(f"{run.metric} {spell_number(run.value)}") if run.metric else "",
    }
