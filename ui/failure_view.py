"""What went wrong, and the bad rows."""

import streamlit as st

from shardwise.components.bad_rows import BadRows, count_causes, first_bad_rows, read_bad_rows
from shardwise.errors import ShardwiseError
from shardwise.metadata.reports import read_bad_row_batches
from shardwise.reporting import RunStatus
from shardwise.ui import controls, recovery
from shardwise.ui.download import spreadsheet_csv
from shardwise.ui.widgets import table, workspace

_SHOWN_ROWS = 500


def show(status: RunStatus) -> None:
    if error := status.error:
        with st.container(border=True):
            st.markdown(f"#### :red[{(error.stage or 'The run').capitalize()} {status.state}]", anchors=False)
            if error.unit:
                st.text(f"In: {error.unit}")
            # The table below has the other bad rows.
            st.text("\n".join(error.message.splitlines()[:2]) if error.kind == "bad_rows" else error.message)
            if error.hint:
                st.text(error.hint)
            controls.restart_buttons(status)
            if error.details:
                with st.expander("Traceback" if error.kind in ("internal", "hook") else "Last output"):
                    st.code(error.details, language=None)
            recovery.show(status)
            if error.kind == "bad_rows":
                bad_rows(status, key="error")
    else:
        recovery.show(status)


def bad_rows(status: RunStatus, *, key: str) -> None:
    batches = [BadRows.model_validate(batch) for batch in read_bad_row_batches(workspace().database, status.run)]
    causes = count_causes(batches)
    if 1 < len(causes) < causes.total():
        table([{"cause": reason, "column": column, "rows": count} for (reason, column), count in causes.most_common()])
    try:
        store = workspace().store()
        first = first_bad_rows(store, batches, _SHOWN_ROWS)
    except ShardwiseError as error:
        st.text(f"The bad rows cannot be shown. {error}")
        return
    ordered = first.sort_by("reason").select(["reason", "file", "line", "column", "text"])
    table(ordered.rename_columns({"reason": "cause"}))
    with st.container(horizontal=True, vertical_alignment="center"):
        st.download_button(
            "Download bad rows",
            lambda: spreadsheet_csv(read_bad_rows(store, batches)),
            f"run-{status.run}-bad-rows.csv",
            "text/csv",
            key=f"download {key}",
            on_click="ignore",
        )
        if causes.total() > len(first):
            st.caption(f"The table shows the first {len(first):,} of {causes.total():,}.")
