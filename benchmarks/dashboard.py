"""How fast the dashboard draws a large workspace, and whether it slows a run: `python benchmarks/dashboard.py`.

It needs Linux, and Chromium on PATH. `--pages-only` leaves out the second part, which takes ten minutes.
"""

import os
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean, median, stdev
from tempfile import TemporaryDirectory

import psutil
from playwright.sync_api import Page
from sqlalchemy import insert, select, update
from sqlalchemy.orm import Session

import shardwise
from shardwise.flows.stages.outputs import ShardOutput
from shardwise.flows.workspace import Workspace
from shardwise.metadata.tables import (
    Attempt,
    Event,
    MemoryReading,
    Metric,
    ModelRow,
    Run,
    SearchTrialRow,
    StageRow,
    UnitRow,
)

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.support.browser import chromium, start_dashboard
from tests.support.project import Project, customers, wait_for

RUNS, TRIALS, UNITS, BAD_ROWS = 1_000, 500, 20_000, 100_000
TURNS = 2
TRAIN = {"rounds": 100, "early_stopping": 0, "tune": {"trials": 2}}
WINDOW_SECONDS = 61  # It takes in one refresh of the charts.
# Each page, and the last thing that it draws.
PAGES = {
    "": "Times are in",
    "run?id=1": "Config",
    "run?id=1&view=Data": "on disk",
    "run?id=1&view=Tuning": "Trials",
    "run?id=1&view=Model": "Folder:",
    "models": "Times are in",
    "compare": "The data is the same",
}


def inflate(session: Session) -> None:
    """Copy the one real run a thousand times, and give the original the records of a very long job."""
    for table in (Run, Attempt, StageRow, Metric, ModelRow):
        rows = [dict(row) for row in session.execute(select(table.__table__)).mappings()]
        copies = [(run, dict(row)) for run in range(2, RUNS + 1) for row in rows]
        for run, row in copies:
            row.update({key: run for key in ("id", "run_id", "attempt_id") if key in row})
            if table is Metric:
                del row["id"]
        session.execute(insert(table.__table__), [row for _, row in copies])
    stage = session.get_one(StageRow, (1, "shard"))
    sharded = ShardOutput.model_validate_json(stage.output)
    stage.output = sharded.model_copy(update={"shards": sharded.shards[:1] * UNITS}).model_dump_json()
    session.execute(update(StageRow).where(StageRow.run_id == 1).values(progress={"units": UNITS, "done": UNITS}))
    trial = session.get_one(SearchTrialRow, (1, 0)).report
    more = [
        {"run_id": 1, "number": n, "report": trial | {"number": n, "score": 0.5 + n % 7 / 100}}
        for n in range(2, TRIALS)
    ]
    session.execute(insert(SearchTrialRow), more)
    for table, make in {
        UnitRow: lambda n: {"fingerprint": str(n), "stage": "shard", "name": f"shard {n}", "attempt_id": 1},
        MemoryReading: lambda n: {"at": time.time() + 30 * n, "used_bytes": n << 16, "budget_bytes": 1 << 32},
        Event: lambda n: {"at": time.time(), "kind": "retry", "message": f"HTTP 503 at byte {n}"},
    }.items():
        session.execute(insert(table), [make(n) | {"run_id": 1} for n in range(UNITS)])


def draw_seconds(page: Page, url: str, last_text: str) -> float:
    started = time.perf_counter()
    page.goto(url)
    page.get_by_text(last_text).first.wait_for(state="attached")
    return time.perf_counter() - started


def main(project: Project) -> None:
    project.write("data.csv", project.write("data.csv", customers(200_000)).read_text() + "bad,row\n" * BAD_ROWS)
    project.configure(ingest={"files": "data.csv", "bad_rows": {"max": BAD_ROWS}}, train=TRAIN)
    shardwise.run("job.yaml")
    with Workspace.current() as workspace:
        workspace.database.write(inflate)
    _, address = start_dashboard(project)
    with chromium() as browser:
        page = browser.new_page()
        print(f"first load: {draw_seconds(page, address, PAGES['']):.1f} s")
        for path, last_text in PAGES.items():
            print(f"/{path}: {median(draw_seconds(page, f'{address}/{path}', last_text) for _ in range(3)):.1f} s")
        if "--pages-only" not in sys.argv:
            slowdown(project, page, f"{address}/run?id=1")


def slowdown(project: Project, page: Page, url: str) -> None:
    """Boost on every core, with the page closed and open by turns, so that the machine's drift cancels out.

    What is left of the drift hides a small loss of speed. The time spent waiting for a core is a second measure.
    """
    run = project.start("restart", 1, "--set", "train.rounds=1000000", "--set", "train.tune=null")
    wait_for(lambda: shardwise.status(1).training.round > 1_000)
    time.sleep(WINDOW_SECONDS)
    booster = max(run.children(), key=lambda child: child.cpu_times().user)
    speeds, waits = defaultdict(list), defaultdict(list)
    for shown in ["about:blank", url, url, "about:blank"] * TURNS:
        page.goto(shown)
        page.wait_for_timeout(5_000)
        (started, first), waited = next_round(), seconds_waited(booster)
        page.wait_for_timeout(1_000 * WINDOW_SECONDS)
        ended, last = next_round()
        speeds[shown].append((last - first) / (ended - started))
        waits[shown].append((seconds_waited(booster) - waited) / (ended - started) / psutil.cpu_count())
    project.kill(run)
    for shown, values in speeds.items():
        print(f"with {shown} open: {mean(values):.1f} rounds/s, standard deviation {stdev(values):.1f}")
        print(f"  boosting waits for {mean(waits[shown]):.1%} of the cores' time, ± {stdev(waits[shown]):.1%}")


def seconds_waited(process: psutil.Process) -> float:
    """Linux's count of the time that the process's threads were ready to run, but had no core."""
    return sum(int(path.read_text().split()[1]) for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat")) / 1e9


def next_round() -> tuple[float, int]:
    """Return when the run next reports a round, and which."""
    before = shardwise.status(1).training.round
    reached = wait_for(lambda: (now := shardwise.status(1).training.round) > before and now)
    return time.perf_counter(), reached


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            main(project := Project(Path(folder)))
        finally:
            project.end_processes()
