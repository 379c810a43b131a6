"""What the pages share.

Streamlit reads most strings as Markdown, and fetches the images in it. So whatever a user wrote, be it a cell,
a name or an error that quotes one, goes only to `st.text`, `st.code`, `st.dataframe`, a choice's options, a chart,
or escaped HTML.
"""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import streamlit as st

from shardwise.figures import Table
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import has_any_run
from shardwise.records import Finding
from shardwise.reporting import State
from shardwise.ui.pace import AT_REST

Rows = Sequence[Mapping[str, Any]]

COLORS: dict[State, Literal["gray", "blue", "green", "red", "orange"]] = {
    "pending": "gray",
    "running": "blue",
    "completed": "green",
    "failed": "red",
    "crashed": "red",
    "cancelled": "orange",
    "paused": "orange",
}


def workspace() -> Workspace:
    """A database that is made anew is another file, but an open connection would go on reading the deleted one."""
    current = Workspace.current()
    url = current.database_url or ""
    file = Path(url.removeprefix("sqlite:///")) if url.startswith("sqlite:///") else current.root / "metadata.db"
    return _opened(current, file.stat().st_ino if file.exists() else None)


@st.cache_resource(show_spinner=False, max_entries=1, on_release=Workspace.close, hash_funcs={Workspace: hash})
def _opened(current: Workspace, inode: int | None) -> Workspace:
    return current


def is_read_only() -> bool:
    return sys.argv[-1] != "local"


def state_badge(state: State) -> None:
    st.badge(state, color=COLORS[state])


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
        with st.container(border=True, gap="xsmall"):
            st.badge(finding.code.replace("_", " "), color="orange")
            is_named = finding.column is None or finding.column in finding.message
            st.text(finding.message if is_named else f"{finding.column!r}: {finding.message}", width="stretch")


def text_table(result: Table) -> None:
    names, *rows = result.rows
    table([dict(zip([names[0] or "metric", *names[1:]], row, strict=True)) for row in rows])
    if result.note:
        st.caption(result.note)


def has_runs() -> bool:
    return workspace().exists and has_any_run(workspace().database)


@st.fragment(run_every=AT_REST.strip)
def how_to_start() -> None:
    """It watches for the first run, and then has the page drawn."""
    if has_runs():
        st.rerun()
    st.write("There are no runs yet. Start one in this folder, and it will appear here:")
    st.code("shardwise init data.csv --label COLUMN\nshardwise run shardwise.yaml", language="bash")
    st.text(f"Workspace: {workspace().root}")
