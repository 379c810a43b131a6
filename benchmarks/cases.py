"""The smaller benchmarks, which make their own data: `python benchmarks/cases.py [CASE]...`."""

import gzip
import json
import random
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.csv as csv
from harness import SHARDWISE, WITHOUT_PREFECT, against_plan, describe, measure, ratio, shardwise
from ruamel.yaml import YAML

CONFIGS = Path(__file__).parent.parent / "configs"
REPEATS = 3

READ_FLIGHTS = """
import json, sys, lightgbm as lgb, pandas as pd
from sklearn.metrics import roc_auc_score
frame = pd.read_csv(sys.argv[1]).dropna(subset="arr_delay")
frame["weekday"] = pd.to_datetime(frame[["year", "month", "day"]]).dt.dayofweek
texts = ["carrier", "origin", "dest"]
x = frame[["month", "day", "weekday", "sched_dep_time", "sched_arr_time", "distance", *texts]]
x, y = x.astype(dict.fromkeys(texts, "category")), frame["arr_delay"] > 15
bucket = pd.util.hash_pandas_object(frame["tailnum"], index=False) % 100
train, valid, test = bucket < 70, bucket.between(70, 84), bucket >= 85
"""
PLAIN_FLIGHTS = """
params = {"objective": "binary", "verbosity": -1, "early_stopping_round": 20}
model = lgb.train(params, data := lgb.Dataset(x[train], y[train]), 300, [data.create_valid(x[valid], y[valid])])
print(roc_auc_score(y[test], model.predict(x[test])))
"""
# It is handed a search's trials, and stops those that were pruned where they stopped.
OPTUNA_FLIGHTS = """
import optuna
trials, models = json.loads(sys.argv[2]), []
data = lgb.Dataset(x[train], y[train], params={"feature_pre_filter": False, "verbosity": -1})
watched = data.create_valid(x[valid], y[valid])
def objective(trial):
    same = trials[trial.number]
    params = {"objective": "binary", "verbosity": -1, "early_stopping_round": 50, "bagging_freq": 1}
    params |= {name: trial.suggest_categorical(f"{name} {trial.number}", [v]) for name, v in same["params"].items()}
    models.append(lgb.train(params, data, same["rounds"] if same["state"] == "pruned" else 1000, [watched]))
    return models[-1].best_score["valid_0"]["binary_logloss"]
study = optuna.create_study()
study.optimize(objective, len(trials))
print(roc_auc_score(y[test], models[study.best_trial.number].predict(x[test])))
"""


def table(rows: int, columns: int, seed: int = 0) -> pa.Table:
    values = np.random.default_rng(seed).normal(size=(columns + 1, rows)).round(4)
    return pa.table({"y": values[0] + values[1] + values[-1] > 0} | {f"x{n}": values[n] for n in range(columns)})


def flights_config(folder: Path) -> dict:
    runpy.run_path(str(CONFIGS / "example_data.py"))["main"](folder)
    config = YAML(typ="safe").load(CONFIGS / "flights.yaml")
    config["ingest"]["files"] = "flights.csv.zip"
    return config


def flights(folder: Path) -> None:
    config = flights_config(folder)
    plain = [sys.executable, "-c", READ_FLIGHTS + PLAIN_FLIGHTS, folder / "flights.csv.zip"]
    ours, theirs, bare = [], [], []
    for _ in range(3 * REPEATS):  # Runs this short vary more.
        ours.append(shardwise(folder, config))
        theirs.append(measure(plain))
        bare.append(shardwise(folder, config, program=WITHOUT_PREFECT))
    print(f"flights: {describe(ours)}; a plain script: {describe(theirs)}; ratio {ratio(ours, theirs)}")
    print(f"  without Prefect: {describe(bare)}; ratio {ratio(bare, theirs)}")
    print(f"  {against_plan(shardwise(folder, config, 'plan'), ours[0])}")
    fast = shardwise(folder, config, "run", "--set=train.preset=fast")
    print(
        "  AUC {:.4f}, and {:.4f} with the preset fast".format(
            *(r.output["metrics"]["test"]["auc"] for r in (ours[0], fast))
        )
    )
    shardwise(folder, config)
    for command in ("run", "plan"):
        runs = [shardwise(folder, config, command, fresh=False) for _ in range(REPEATS)]
        print(f"  `{command}` when up to date: {describe(runs)}")


def two_at_once(folder: Path) -> None:
    config, pairs = flights_config(folder), []
    config["ingest"]["files"] = str(folder / "flights.csv.zip")
    projects = [folder / "first", folder / "second"]
    for project in projects:
        project.mkdir()
    for _ in range(REPEATS):
        with ThreadPoolExecutor() as threads:
            both = list(threads.map(partial(shardwise, config=config), projects))
        pairs.append((max(both, key=lambda run: run.seconds), shardwise(folder, config)))
    slower, alone = zip(*pairs, strict=True)
    print(f"two runs of flights at once: {describe(slower)}; one: {describe(alone)}; ratio {ratio(slower, alone)}")


def folds(folder: Path) -> None:
    config, five = flights_config(folder), "--set=split.folds=5"
    pairs = [(shardwise(folder, config, "run", five), shardwise(folder, config)) for _ in range(REPEATS)]
    folded, alone = zip(*pairs, strict=True)
    print(f"flights in five folds: {describe(folded)}; without: {describe(alone)}; ratio {ratio(folded, alone)}")
    stages = sorted(many.output["stages"][-1]["seconds"] / one.output["stages"][-1]["seconds"] for many, one in pairs)
    print(f"  the train stage alone: {', '.join(f'{each:.2f}' for each in stages)}")
    print(f"  {against_plan(shardwise(folder, config, 'plan', five), folded[0])}")


def tuning(folder: Path) -> None:
    config, pairs = flights_config(folder) | {"train": {"tune": {"trials": 20}}}, []
    for _ in range(REPEATS):
        searched = shardwise(folder, config)
        trials = measure([SHARDWISE, "trials", "--json"], {"SHARDWISE_WORKSPACE": str(folder / "workspace")}).output
        script = [sys.executable, "-c", READ_FLIGHTS + OPTUNA_FLIGHTS, folder / "flights.csv.zip", json.dumps(trials)]
        pairs.append((searched, measure(script)))
    ours, theirs = zip(*pairs, strict=True)
    print(f"20 trials on flights: {describe(ours)}; an Optuna script: {describe(theirs)}; ratio {ratio(ours, theirs)}")
    print(f"  AUC {ours[0].output['metrics']['test']['auc']:.4f}, and the script's {theirs[0].output:.4f}")
    print(f"  {against_plan(shardwise(folder, config, 'plan'), ours[0])}")


def long_fits(folder: Path) -> None:
    config = flights_config(folder)
    fits = {
        "2,000 rounds of 127 leaves": ("arr_delay", {"rounds": 2_000, "params": {"num_leaves": 127}}),
        "100 rounds of 16 classes": ("carrier", {"rounds": 100}),
        "100 rounds of 12 classes that the rows are sorted by": ("month", {"rounds": 100}),
    }
    for name, (label, train) in fits.items():
        features = [feature for feature in config["columns"]["features"] if feature != label]
        columns = config["columns"] | {"label": label, "features": features}
        each = config | {"columns": columns, "train": train | {"early_stopping": 0}}
        planned, used = shardwise(folder, each, "plan"), shardwise(folder, each)
        print(f"flights, {name}: {describe([used])}; {against_plan(planned, used)}")


def bad_byte(folder: Path) -> None:
    csv.write_csv(table(1_000_000, 10), folder / "clean.csv")
    lines = (folder / "clean.csv").read_bytes().split(b"\n")
    line = random.Random(0).randrange(2, 1_000_000)
    lines[line - 1] += b"\xff"
    (folder / "dirty.csv").write_bytes(b"\n".join(lines))
    for ending in (".csv", ".csv.gz"):
        runs = {"clean": [], "dirty": []}
        for name in runs if ending.endswith(".gz") else ():
            (folder / f"{name}{ending}").write_bytes(gzip.compress((folder / f"{name}.csv").read_bytes(), 1))
        for name in list(runs) * REPEATS:
            config = {"ingest": {"files": name + ending, "bad_rows": {"max": 1}}, "columns": {"label": "y"}}
            runs[name].append(shardwise(folder, config, "run", "--to=ingest"))
        found = measure(
            [sys.executable, "-m", "shardwise", "bad-rows", "--json"],
            {"SHARDWISE_WORKSPACE": str(folder / "workspace")},
        )
        assert [row["line"] for row in found.output] == [line], json.dumps(found.output)
        slowdown = ratio(runs["dirty"], runs["clean"])
        print(f"one bad byte, {ending}: {describe(runs['dirty'])}; clean: {describe(runs['clean'])}; ratio {slowdown}")


def wide(folder: Path) -> None:
    for index in range(4):
        csv.write_csv(table(50_000, 500, index), folder / f"part-{index}.csv")
    config = {
        "ingest": {"files": "*.csv"},
        "columns": {"label": "y"},
        "train": {"rounds": 10, "params": {"num_leaves": 63}},
    }
    planned, used = shardwise(folder, config, "plan"), shardwise(folder, config)
    print(f"200,000 rows of 500 columns: {describe([used])}; {against_plan(planned, used)}")


def small_files(folder: Path) -> None:
    tables = [table(50, 5, index) for index in range(2_000)]
    for index, rows in enumerate(tables):
        csv.write_csv(rows, folder / f"part-{index}.csv")
    csv.write_csv(pa.concat_tables(tables), folder / "all.csv")
    runs = {"all.csv": [], "part-*.csv": []}
    for files in list(runs) * REPEATS:
        config = {"ingest": {"files": files}, "columns": {"label": "y"}, "train": {"rounds": 10}}
        runs[files].append(shardwise(folder, config))
    one, many = runs.values()
    print(f"2,000 files: {describe(many)}; one file: {describe(one)}; CPU {ratio(many, one, 'cpu_seconds')}")
    resumed = shardwise(folder, config, "run", "--set=train.rounds=11", fresh=False)
    print(f"  a further run passes ingest in {resumed.output['stages'][0]['seconds']:.1f} s")
    print(f"  {against_plan(shardwise(folder, config, 'plan'), many[0])}")


if __name__ == "__main__":
    functions = (flights, two_at_once, folds, tuning, long_fits, bad_byte, wide, small_files)
    cases = {case.__name__: case for case in functions}
    if not set(sys.argv[1:]) <= set(cases):
        sys.exit(f"{__doc__}\nThe cases are {', '.join(cases)}.")
    for chosen in sys.argv[1:] or cases:
        with TemporaryDirectory() as scratch:
            cases[chosen](Path(scratch))
