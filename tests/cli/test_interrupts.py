"""Ctrl-C ends a command quietly, whatever the code that it lands in would make of it."""

import os

import pytest

pytestmark = pytest.mark.slow

PLACES = """
import signal, sys, threading, time

def swallow():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        pass

def convert():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        raise RuntimeError("Query interrupted") from None

class finalize:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def finalize_on_a_busy_machine():
    # The interrupt comes again before the thread that repeats it has been seen to start.
    start = threading.Timer.start
    def start_slowly(timer):
        threading.Timer.start = start
        start(timer)
        time.sleep(0.5)
    threading.Timer.start = start_slowly
    finalize()

def when(event, ending, act):
    acts = [act]
    def hook(seen, arguments):
        if seen == event and acts and str(arguments[0]).endswith(ending):
            acts.pop()()
    sys.addaudithook(hook)
"""


@pytest.mark.parametrize(
    ("event", "ending", "act"),
    [
        ("import", "typer.main", "convert"),
        ("import", "_duckdb", "swallow"),
        ("open", "job.yaml", "convert"),
        ("open", "job.yaml", "finalize"),
        ("open", "job.yaml", "finalize_on_a_busy_machine"),
    ],
)
def test_it_is_neither_lost_nor_taken_for_a_fault(project, event, ending, act):
    project.configure()
    site = project.write("site/sitecustomize.py", f"{PLACES}when({event!r}, {ending!r}, {act})").parent
    done = project.cli("run", "job.yaml", status=130, env=os.environ | {"PYTHONPATH": str(site)})
    assert "completed" not in done.stdout
