"""The script that Streamlit runs for each page."""

import streamlit as st

from shardwise.errors import ShardwiseError
from shardwise.ui import compare_page, run_page, runs_page
from shardwise.ui.widgets import is_read_only

st.set_page_config(page_title="Shardwise", layout="wide")
# The last two rules keep a page that refreshes itself from flickering.
st.html("""<style>
    [data-testid=stMainBlockContainer] {max-width: 80rem; padding-top: 4.5rem}
    [data-stale=true] {opacity: 1 !important}
    [data-testid=stStatusWidget] {display: none}
</style>""")
page = st.navigation(
    [
        st.Page(runs_page.show, title="Runs", default=True),
        st.Page(run_page.show, title="Run", url_path="run"),
        st.Page(compare_page.show, title="Compare", url_path="compare"),
    ],
    position="top",
)
if is_read_only():
    st.info("This dashboard is read-only, because it listens beyond this machine. Use the command line to restart.")
try:
    page.run()
except ShardwiseError as error:
    st.text(str(error))
