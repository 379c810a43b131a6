"""The script that Streamlit runs for each page."""

from pathlib import Path

import streamlit as st

from shardwise.errors import ShardwiseError
from shardwise.ui import compare_page, models_page, run_page, runs_page
from shardwise.ui.widgets import is_read_only

st.set_page_config(page_title="Shardwise", layout="wide")
st.html(Path(__file__).with_name("style.css"))
page = st.navigation(
    [
        st.Page(runs_page.show, title="Runs", default=True),
        st.Page(run_page.show, title="Run", url_path="run"),
        st.Page(compare_page.show, title="Compare", url_path="compare"),
        st.Page(models_page.show, title="Models", url_path="models"),
    ],
    position="top",
)
if is_read_only():
    st.info(
        "This dashboard is read-only, because it listens beyond this machine. Use the command line to make changes."
    )
try:
    page.run()
except ShardwiseError as error:
    st.text(str(error))
