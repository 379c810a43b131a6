"""How a run is going: memory, learning, retries, attempts, log and config."""

from bisect import bisect
from datetime import timedelta

import streamlit as st

from shardwise.config.changes import as_assignments, as_yaml, flatten
from shardwise.errors import spell_seconds
from shardwise.metadata.reports import read_attempts, read_curve, read_log, read_memory, read_setup
from shardwise.reporting import RunStatus
from shardwise.ui import charts
from shardwise.ui.clock import for_chart, name_zone, spell_time
from shardwise.ui.pace import pace_of
from shardwise.ui.widgets import heading, table, workspace

_LOG_LINES = 40


def show(status: RunStatus) -> None:
    attempts = read_attempts(workspace().database, status.run)
    st.fragment(_live, run_every=pace_of(status, attempts[-1]).charts)(status.run)
    heading("Attempts")
    table(
        [
            {
                "attempt": number,
                "state": attempt.state,
                "started": spell_time(attempt.started),
                "time": "" if attempt.state == "running" else spell_seconds(attempt.seconds),
                "process": f"{attempt.pid} on {attempt.host}",
                "changes": " ".join(as_assignments(attempt.changes)),
                "error": attempt.error.message.partition("\n")[0].rstrip(":") if attempt.error else "",
            }
            for number, attempt in enumerate(attempts, start=1)
        ]
    )
    name_zone()
    with st.expander("Config"):
        setup = read_setup(workspace().database, status.run)
        st.text(str(setup.config_path))
        st.code(
            as_yaml({key: value for key, value in flatten(setup.config).items() if value not in (None, [])}), "yaml"
        )


def _live(run: int) -> None:
    database = workspace().database
    left, right = st.columns(2)
    with left:
        heading("Memory")
        if readings := read_memory(database, run):
            starts = [attempt.started for attempt in read_attempts(database, run)]
            rows = [
                {"time": for_chart(at), "GiB": size / 2**30, "line": name, "attempt": bisect(starts, at)}
                for at, used, budget in readings
                for name, size in (("used", used), ("budget", budget))
            ]
            is_long = readings[-1][0] - readings[0][0] > timedelta(hours=1)
            axis = {"format": "%b %d %H:%M" if is_long else "%H:%M:%S", "tickCount": 5, "labelSeparation": 16}
            time = {"field": "time", "type": "temporal", "title": None, "axis": axis, "scale": {"type": "utc"}}
            lines = charts.series("line", [charts.BLUE, charts.GRAY])
            charts.draw(
                rows,
                {"type": "line", "point": len(readings) < 3},
                x=time,
                y=charts.amount("GiB", zero=True),
                color=lines,
                detail=charts.category("attempt"),
            )
        else:
            st.caption("Nothing has been measured yet.")
    with right:
        heading("Learning curve")
        if curve := {name: values for name, values in read_curve(database, run).items() if values}:
            metric = next(iter(curve))
            charts.learning_curves({"": curve[metric]}, metric)
        else:
            st.caption("It is drawn from the valid split, once boosting has begun.")
    with st.container():
        if retries := read_log(database, run, last=200, kinds=["retry"]):
            heading("Network retries")
            table([{"time": spell_time(line.time), "cause": line.message} for line in reversed(retries)])
    heading("Log")
    log = (
        f"{spell_time(line.time, '%b %d %H:%M:%S')}  {line.message}"
        for line in read_log(database, run, last=_LOG_LINES)
    )
    st.code("\n".join(log), language=None, wrap_lines=True)
