"""Pin a release: make a small workspace with a commit's own code, and keep what that code says about it.

    python -m tests.releases.make_fixture COMMIT

It needs git, make, and Linux's `unshare`. The fixture goes in a folder beside this file, named after the commit.
"""

import gzip
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from tests.releases.fixture import MADE_IN, OUTPUT, PROGRAM, RUNS, Release, ask
from tests.support.project import ROOT, Project, customers, wait_for
from tests.support.servers import shared_prefect_server

HOOK = """\
import pyarrow.compute as pc


def add_features(table):
    return table.append_column("spend_a_year", pc.divide(table["spend"], table["age"]))
"""
BAGGING = {"bagging_fraction": 0.7, "bagging_freq": 1, "num_leaves": 4, "num_threads": 1}
CONFIGS = {
    "completed": {
        "ingest": {"files": "customers.csv", "bad_rows": {"max": 1}},
        "transform": {
            "join": [{"files": "cities.parquet", "keys": "city"}],
            "derive": {"decade": "age // 10"},
            "python": "hook.py:add_features",
        },
        "columns": {"label": "left", "group": "customer", "features": ["decade", "spend_a_year", "city", "river"]},
        "shard": {"size": "20KB"},
        "split": {"method": "balanced"},
        "train": {"rounds": 25, "categories": "target", "checkpoint_seconds": 0, "params": BAGGING},
    },
    "ranking": {
        "ingest": {"files": "searches.svm"},
        "columns": {"label": "label", "query": "qid"},
        "shard": {"size": "6KB"},
        "train": {"rounds": 10, "params": {"num_leaves": 4, "num_threads": 1}},
    },
    "failed": {
        "ingest": {"files": "events.jsonl"},
        "columns": {"label": "tier", "features": ["age", "city"]},
        "train": {"rounds": 5, "sample": {"fraction": 0.9}},
    },
    "killed": {
        "ingest": {"files": "amounts.tsv.gz"},
        "columns": {"label": "amount", "time": "visit", "weight": "importance"},
        "split": {"method": "time"},
        "train": {"rounds": 200, "early_stopping": 0, "checkpoint_seconds": 0, "params": BAGGING},
    },
}
BACKDATED_SECONDS = 10**8
RESOURCES = {"memory": "4GB", "workers": 1}
# None of these changes the workspace, so they may be asked in any order.
QUESTIONS = [
    *(f"status {run} --json" for run in RUNS.values()),
    "runs --json",
    "logs 1 --json",
    "logs 4 --json",
    "bad-rows 1 --json",
    "bad-rows 3 --json",
    "compare 1 2 4 --json",
    "verify 1 --json",
    "verify 4 --json",
    "gc --keep 0 --dry-run --json",
    "cancel 4 --json",
    "plan completed.yaml --json",
    f"export 1 --split test -o {OUTPUT}",
    f"export 2 --split valid -o {OUTPUT}",
    f"predict 1 new.csv --keep customer --explain -o {OUTPUT}",
    f"predict .shardwise/models/run-2 new.svm -o {OUTPUT}",
    f"predict 4 new.csv -o {OUTPUT}",
    "init new.csv --label left -o new.yaml --force",
]


def write_project(project):
    table, new = customers(500), customers(20, seed=1)
    project.write("customers.csv", project.write("customers.csv", table).read_bytes() + b"cut,short\n")
    project.write("cities.parquet", pa.table({"city": ["York", "Leeds"], "river": ["Ouse", "Aire"]}))
    project.write("hook.py", HOOK)
    project.write("new.csv", new)
    for name, rows in {"searches.svm": table.sort_by("age"), "new.svm": new}.items():
        lines = [f"{r['grade']} qid:{r['visit']} 1:{r['age']} 3:{r['spend'] or 0}\n" for r in rows.to_pylist()]
        project.write(name, "".join(lines))
    events = [json.dumps(row) for row in table.select(["age", "city", "tier"]).to_pylist()]
    project.write("events.jsonl", "\n".join([*events, '{"age": ']))
    amounts = table.select(["visit", "age", "city", "importance", "amount"]).to_pandas()
    project.write("amounts.tsv.gz", gzip.compress(amounts.to_csv(sep="\t", index=False).encode()))
    for name, config in CONFIGS.items():
        project.write(f"{name}.yaml", json.dumps(config | {"resources": RESOURCES}, indent=1))


def make_runs(command, folder):
    """Run each config, with the folder mounted at `MADE_IN` and under a host name that is nobody's."""
    enter = f'mount --bind "$0" {MADE_IN.parent} && hostname host && cd {MADE_IN} && exec "$@"'
    run = ["unshare", "--map-root-user", "--mount", "--uts", "sh", "-c", enter, folder.parent, command, "run"]
    for name, status in {"completed": 0, "ranking": 0, "failed": 1}.items():
        assert subprocess.run([*run, f"{name}.yaml"]).returncode == status
    database = folder / ".shardwise" / "metadata.db"
    with subprocess.Popen([*run, "killed.yaml"]) as process:
        wait_for(lambda: boosting_checkpoints(database, RUNS["killed"]) >= 4, pause=0.01)
        process.kill()
    detach_from_this_machine(database)
    shutil.rmtree(folder / ".shardwise" / "scratch")


def detach_from_this_machine(database):
    """Make the killed run look crashed from any machine, even one whose clock is years behind."""
    times = """SELECT t.name, c.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c
        WHERE c.name = 'at' OR c.name GLOB '*_at'"""
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.execute("UPDATE attempts SET process_table = 'host'")
        for table, column in connection.execute(times).fetchall():
            connection.execute(f"UPDATE {table} SET {column} = {column} - {BACKDATED_SECONDS}")
        connection.execute("VACUUM")


def boosting_checkpoints(database, run):
    with suppress(sqlite3.Error), closing(sqlite3.connect(database)) as connection:
        counting = "SELECT count(*) FROM units WHERE run_id = ? AND name LIKE '%boosting%'"
        return connection.execute(counting, [run]).fetchone()[0]
    return 0


def collect_answers(release, programs, scratch):
    """Ask in copies, as the tests will."""
    command, python = programs / "shardwise", programs / "python"
    for copy in ("questions", "resumed", "program"):
        release.unpack(scratch / copy)
    commands = {question: ask([command, *question.split()], scratch / "questions") for question in QUESTIONS}
    assert ask([command, "restart", str(RUNS["killed"])], scratch / "resumed")["status"] == 0
    return {
        "commands": commands,
        "schema": ask([command, "schema"], scratch / "questions")["json"],
        "resumed": ask([command, "predict", str(RUNS["killed"]), "new.csv", "-o", OUTPUT], scratch / "resumed")["rows"],
        "program": ask([python, "-P", PROGRAM], scratch / "program"),
    }


def main(commit, scratch):
    checkout, folder = scratch / "checkout", scratch / "mount" / MADE_IN.name
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, checkout], check=True)
    subprocess.run(["git", "checkout", "--quiet", commit], cwd=checkout, check=True)
    subprocess.run(["make", "install"], cwd=checkout, check=True)
    programs = checkout / ".venv" / "bin"

    write_project(Project(folder))
    make_runs(programs / "shardwise", folder)
    release = Release(Path(__file__).with_name(commit))
    shutil.make_archive(str(release.folder / "project"), "zip", folder)
    answers = json.dumps(collect_answers(release, programs, scratch), indent=1)
    (release.folder / "answers.json").write_text(answers + "\n")

    contents = [answers.encode(), *(path.read_bytes() for path in folder.rglob("*") if path.is_file())]
    for path in (scratch, ROOT, Path.home()):
        assert not any(bytes(path) + b"/" in content for content in contents), f"The fixture mentions {path}."


if __name__ == "__main__":
    with TemporaryDirectory() as temporary, shared_prefect_server():
        main(sys.argv[1], Path(temporary))
