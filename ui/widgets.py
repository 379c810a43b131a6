"""What the pages share.

Streamlit reads most strings as Markdown, and fetches the images in it. So whatever a user wrote, be it a cell,
a name or an error that quotes one, goes only to `st.text`, `st.code`, `st.dataframe`, a choice's options or a chart.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pyarrow as pa
import streamlit as st

from shardwise.flows.workspace import Workspace
from shardwise.records import Finding
from shardwise.reporting import State

Rows = Sequence[Mapping[str, Any]]

_COLORS: dict[State, Literal["gray", "blue", "green", "red", "orange"]] = {
    "pending": "gray",
    "running": "blue",
    "completed": "green",
    "failed": "red",
    "crashed": "red",
    "cancelled": "orange",
    "paused": "orange",
}


@st.cache_resource(show_spinner=False)
def workspace() -> Workspace:
    return Workspace.current()


def is_read_only() -> bool:
    return sys.argv[-1] != "local"


def state_badge(state: State) -> None:
    st.badge(state, color=_COLORS[state])


def heading(title: str, note: str | None = None) -> None:
    st.markdown(f"#### {title}", anchors=False)
    if note:
        st.caption(note)


def figure(label: str, value: str, note: str) -> None:
    with st.container(gap=None):
        st.metric(label, value)
        st.caption(note)


def table(rows: Rows | pa.Table, **options: Any) -> None:
    data = rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(list(rows))
    st.dataframe(data, hide_index=True, placeholder="", **options)


def findings(found: Sequence[Finding]) -> None:
    for finding in found:
        with st.container(horizontal=True, border=True):
            st.badge(finding.code, color="orange", width=140)
            st.text(finding.message, width="stretch")


def how_to_start() -> None:
    st.write("There are no runs yet. Start one in this folder, and it will appear here:")
    st.code("shardwise init data.csv --label COLUMN\nshardwise run shardwise.yaml", language="bash")
    st.text(f"Workspace: {workspace().root}")
