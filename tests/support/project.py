"""A user's folder, and the ways to run Shardwise in it."""

import glob
import json
import os
import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq
import pytest

import shardwise
from shardwise.config.document import Document
from shardwise.config.loading import examine
from shardwise.config.origin import Origin
from shardwise.flows.commands.predict import predict_to_file
from shardwise.records import STAGES
from tests.support.inline import InlineJob, RecordingExecutor

ROOT = Path(__file__).parents[2]
COMMAND = str(Path(sys.executable).with_name("shardwise"))
HELD_COMMAND = (sys.executable, "-P", Path(__file__).with_name("held_command.py"))
HELD_HOOK = """
import pathlib, time

def hold(table):
    pathlib.Path("held").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.05)
    return table
"""


def public(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public data set {name} is not in ../shared/data")
    return path


@cache
def customers(rows=3_000, seed=0):
    """A small table with something to learn for every task."""
    rng = np.random.default_rng(seed)
    age, spend, city = rng.integers(18, 80, rows), rng.lognormal(3, 1, rows).round(2), rng.integers(0, 6, rows)
    signal = (age - 50) / 15 + np.log(spend) - 3 + city / 2 - 1 + rng.normal(0, 1, rows)
    return pa.table(
        {
            "customer": np.char.add("c", rng.integers(0, rows // 3, rows).astype(str)),
            "visit": np.arange(rows) // 10,
            "age": age,
            "spend": pa.array(spend, mask=rng.random(rows) < 0.05),
            "city": np.array(["Leeds", "York", "Hull", "Bath", "Ely", "Derby"])[city],
            "importance": rng.uniform(0.5, 3, rows).round(2),
            "left": np.where(signal > 0, "yes", "no"),
            "tier": np.array(["low", "mid", "top"])[np.digitize(signal, [-1, 1])],
            "amount": (signal * 10).round(3),
            "grade": np.digitize(signal, [0, 1, 2]),
        }
    )


FEATURES = ["age", "spend", "city"]
TASKS = {
    "binary": {"label": "left", "group": "customer", "features": FEATURES},
    "multiclass": {"label": "tier", "group": "customer", "features": FEATURES},
    "regression": {"label": "amount", "group": "customer", "features": FEATURES},
    "ranking": {"label": "grade", "query": "visit", "features": FEATURES},
}


def linear(rows=4_000, **columns):
    """y = 2a + b + noise, and any other columns: arrays, or functions of the generator, a, b and the noise."""
    rng = np.random.default_rng(0)
    a, b, noise = (rng.normal(size=rows) for _ in range(3))
    made = {name: column(rng, a, b, noise) if callable(column) else column for name, column in columns.items()}
    return pa.table({"a": a, "b": b, "y": 2 * a + b + 0.5 * noise} | made)


def advice_in(message):
    """Return the settings that a message spells out, as `--set` takes them."""
    return {key: json.loads(value) for key, value in re.findall(r"`([a-z_]+\.[a-z_.]+): ([^`]+)`", message)}


def without_server():
    return {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_API")}


def wait_for(condition, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return value


def hold_units(pattern, folder=Path()):
    """Say which units `HELD_COMMAND` may not begin, in place of those that it held so far."""
    (folder / "held-units.new").write_text(pattern)
    (folder / "held-units.new").replace(folder / "held-units")


def release_units(folder=Path()):
    hold_units("", folder)


def found_below(folder, pattern):
    """Search a folder that other processes are changing. `Path.rglob` raises if a folder goes while it walks."""
    names = glob.glob(f"**/{pattern}", root_dir=folder, recursive=True, include_hidden=True)  # noqa: PTH207
    return [folder / name for name in names]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def descendants_running(process, module):
    """Return the processes below this one that run the module. Any of them may end while they are listed."""
    found = []
    for each in _descendants(process):
        with suppress(psutil.NoSuchProcess):
            if module in each.cmdline():
                found.append(each)
    return found


def kill_with_descendants(process):
    for each in (process, *_descendants(process)):
        with suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()


def _descendants(process):
    try:
        return process.children(recursive=True)
    except psutil.NoSuchProcess:
        return []


class Project:
    def __init__(self, folder):
        self.folder, self._processes, self._inline_runs = folder, [], 0
        self._database, self._holds = folder / ".shardwise" / "metadata.db", []

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pa.Table):
            (pq.write_table if name.endswith(".parquet") else csv.write_csv)(content, path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def configure(self, name="job.yaml", task="binary", **sections):
        """Write a config, by default for the customers table."""
        if "ingest" not in sections and not (self.folder / "data.csv").exists():
            self.write("data.csv", customers())
        usual = {"ingest": {"files": "data.csv"}, "columns": TASKS[task], "train": {"rounds": 20}}
        return self.write(name, json.dumps(usual | sections, indent=1))

    def inline(self, to="train", task="binary", executor=RecordingExecutor, overrides=None, **sections):
        data = json.loads(self.configure("inline.yaml", task, **sections).read_text())
        config, problems = examine(Document(data, Origin(self.folder / "inline.yaml")).overridden(overrides))
        config.origin.reject(problems)
        self._inline_runs += 1
        job = InlineJob(config, self.folder / f".inline-{self._inline_runs}", executor)
        job.go_through(STAGES[: STAGES.index(to) + 1])
        return job

    def fit(self, table, to="train", **sections):
        """Go through the stages inline, on a table whose label is y."""
        self.write("d.csv", table)
        return self.inline(to, **{"ingest": {"files": "d.csv"}, "columns": {"label": "y"}} | sections)

    def predict(self, model, *files, keep=(), **overrides):
        """Return the predictions for the files, and the warnings."""
        output = self.folder / "out.parquet"
        done = predict_to_file(str(model), files, output, keep, overrides, explain=False)
        return pq.read_table(output), [finding.message for finding in done.findings]

    def read(self, files, content=None, size="64MB", **settings):
        """Ingest, inline."""
        if content is not None:
            self.write(files, content)
        return self.inline(
            "ingest",
            ingest={"files": str(files) if isinstance(files, Path) else files, **settings},
            shard={"size": size},
        )

    def cli(self, *arguments, status=0, **options):
        done = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def start(self, *arguments, holding=None, **options):
        """`holding` is a pattern of units that wait for `release_units`, so that the run cannot outpace the test."""
        command = [COMMAND]
        if holding:
            command = HELD_COMMAND
            hold_units(holding)
            self._holds.append(holding)
        with (self.folder / f"output-{len(self._processes)}.txt").open("w") as output:
            process = psutil.Popen([*command, *map(str, arguments)], stdout=output, stderr=output, **options)
        self._processes.append(process)
        return process

    def output_of(self, process):
        return (self.folder / f"output-{self._processes.index(process)}.txt").read_text()

    def wait_until(self, condition, process=None):
        """Return the latest run's status once it meets the condition."""

        def check():
            assert process is None or process.poll() is None, self.output_of(process)
            with suppress(shardwise.ShardwiseError):
                return status if condition(status := shardwise.status()) else None

        return wait_for(check, pause=0.1)

    def kill(self, process):
        """`kill -9` the command alone, and see that all it started goes too."""
        children = process.children(recursive=True)
        process.kill()
        process.wait()
        wait_for(lambda: not any(map(is_alive, children)), seconds=20)

    def units_run_by(self, attempt):
        query = "SELECT name FROM units JOIN checkpoints USING (fingerprint) WHERE checkpoints.attempt_id = ?"
        return self._select(query, attempt)

    def check_holds(self):
        """A pattern that names no unit holds nothing, and its test passes by luck. Only a completed run can tell."""
        if self._holds and self._database.exists() and shardwise.status().state == "completed":
            units = self._select("SELECT stage || ': ' || name FROM units")
            for pattern in self._holds:
                assert any(re.fullmatch(pattern, unit) for unit in units), f"No unit matches the hold {pattern!r}."

    def artifacts(self, pattern="*"):
        return sorted((self.folder / ".shardwise" / "artifacts").rglob(f"*/??/{pattern}"))

    def end_processes(self):
        for process in self._processes:
            if process.poll() is None:
                self.kill(process)

    def _select(self, query, *parameters):
        with closing(sqlite3.connect(self._database)) as database:
            return [value for (value,) in database.execute(query, parameters)]


def stage(status, name):
    return next(each for each in status.stages if each.name == name)


def fresh(status):
    """How many units each stage really ran."""
    return {each.name: each.done - each.reused for each in status.stages}


def scores(model, table=None):
    predicted = shardwise.load_model(model).predict(customers(seed=1) if table is None else table)
    names = [name for name in predicted.column_names if name.startswith("probability")] or ["prediction"]
    return np.column_stack([predicted[name] for name in names])
