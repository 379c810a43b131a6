"""Carry a stopped run on with other settings: those typed here, or those that its file has now."""

import json
import re
from pathlib import Path
from typing import Any

import streamlit as st

from shardwise.config.changes import default_of, described_settings
from shardwise.config.document import parse_overrides
from shardwise.errors import ConfigError, ShardwiseError
from shardwise.flows.commands.detached_restart import run_detached
from shardwise.flows.commands.project_folder import config_path_now
from shardwise.flows.commands.stored_config import changes_in_file, stored_config
from shardwise.metadata.reports import Setup, read_setup
from shardwise.reporting import RunStatus
from shardwise.ui import controls
from shardwise.ui.widgets import is_read_only, workspace

_STOPPED = ("failed", "crashed", "cancelled", "paused")
# The page has no login, so it cannot point a run at other files, hosts, secrets or code.
_ONLY_IN_THE_FILE = (
    *("name", "ingest.files", "ingest.sql", "ingest.headers", "transform.python", "transform.join"),
    *("resources.dask", "notify", "release.mlflow"),
)
_FOLLOWING = "is following the file"


def show(status: RunStatus) -> None:
    if status.state not in _STOPPED:
        return
    setup, path = _setup(status)
    try:
        if path.is_file() and (changes := changes_in_file(setup, path)):
            _offer_file(status, path, changes)
    except ConfigError as error:
        st.container(border=True).text(f"A restart keeps the run's own config. The file has a mistake:\n{error}")
    if not is_read_only():
        with st.expander("Restart with other settings"):
            _settings_form(status, setup, path)


def file_written(status: RunStatus) -> int | None:
    """Return when the config file was, if the page shows how it differs."""
    path = _setup(status)[1] if status.state in _STOPPED else None
    return path.stat().st_mtime_ns if path and path.is_file() else None


def follow_run_of_file(status: RunStatus) -> None:
    """Turn to the run that "Run the file" has begun, once there is one."""
    launch = controls.pending_launch(status) if _FOLLOWING in st.session_state else None
    if launch and (run := launch.run_begun(workspace())):
        del st.session_state[_FOLLOWING]
        st.query_params["id"] = str(run)
        st.rerun()


def _setup(status: RunStatus) -> tuple[Setup, Path]:
    setup = read_setup(workspace().database, status.run)
    return setup, config_path_now(workspace(), setup)


def _offer_file(status: RunStatus, path: Path, changes: dict[str, list[Any]]) -> None:
    with st.container(border=True):
        st.text(f"{path.name} differs from this run's config. A restart keeps the run's own.")
        lines = (f"{key}: {_spell(own)} in the run, {_spell(file)} in the file" for key, (own, file) in changes.items())
        st.code("\n".join(lines), language=None, wrap_lines=True)
        if not is_read_only() and controls.button("Run the file", status):
            st.session_state[_FOLLOWING] = True
            run_detached(workspace(), status.run, controls.latest_attempt(status), path)
            st.rerun()


def _settings_form(status: RunStatus, setup: Setup, path: Path) -> None:
    offered = {key: text for key, text in described_settings().items() if not key.startswith(_ONLY_IN_THE_FILE)}
    advice = f"{status.error.message} {status.error.hint} {' '.join(status.error.fix)}" if status.error else ""
    advised = [key for key in re.findall(r"[a-z]+(?:\.[a-z_]+)+", advice) if key in offered]
    keys = st.multiselect("Settings", list(offered), list(dict.fromkeys(advised)), placeholder="Choose some")
    assignments = []
    for key in keys:
        present = _value_at(setup.config, key)
        spelled = "" if present is None else _spell(present)
        typed = st.text_input(key, spelled, placeholder="The default", help=offered[key]).strip()
        if typed != spelled:
            assignments.append(f"{key}={typed or json.dumps(default_of(key))}")
    st.write("A value replaces the old. Write it as in the config: `100`, `4GiB`, `';'`, `[NA, -999]`, `{age: text}`.")
    if not controls.button("Check and restart", status):
        return
    if not assignments:
        st.warning("Change at least one setting.")
        return
    try:
        config, problems = stored_config(setup, path, parse_overrides(assignments))
        config.origin.reject(problems)
    except ShardwiseError as error:
        st.warning("Nothing was started.")
        st.text(str(error).replace("--set: ", ""))
    else:
        controls.restart(status, assignments)


def _value_at(settings: Any, key: str) -> Any:
    for step in key.split("."):
        settings = settings.get(step) if isinstance(settings, dict) else None
    return settings


def _spell(value: Any) -> str:
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)
