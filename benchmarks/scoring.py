"""How fast a model scores: one row of flights, a cold start, and a click log beside a polars script.

    python benchmarks/scoring.py [DATA]

DATA is a folder that holds a click log, as for clicks.py. Without it, only flights is measured.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import lightgbm as lgb
import numpy as np
from cases import REPEATS, flights_config
from clicks import click_config
from harness import SHARDWISE, describe, measure, ratio, shardwise

from shardwise import load_model

FLIGHT = {"year": 2013, "month": 7, "day": 4, "sched_dep_time": 1730, "sched_arr_time": 2015, "distance": 1400}
FLIGHT |= {"carrier": "UA", "origin": "EWR", "dest": "IAH"}

# LightGBM imports pandas and scikit-learn if they are installed, which a service need not have.
COLD_START = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[2:]))
import shardwise
shardwise.load_model(sys.argv[1])
"""
POLARS_SCRIPT = """
import json, sys, lightgbm as lgb, polars as pl
folder, files, output = sys.argv[1:]
features, columns = json.load(open(f"{folder}/shardwise.json"))["features"], []
for feature in features:
    column = pl.col(feature["column"])
    if table := feature["table"]:
        values = pl.read_parquet(f"{folder}/tables/{table['checksum']}.parquet")["value"]
        column = column.cast(pl.Enum(values), strict=False).to_physical()
    columns.append(column.cast(pl.Float32))
schema = {"label": pl.Int8} | {f"I{n}": pl.Float32 for n in range(1, 14)} | {f"C{n}": pl.String for n in range(1, 27)}
rows = pl.scan_csv(files, separator="\\t", has_header=False, schema=schema).select(columns).collect()
scores = lgb.Booster(model_file=f"{folder}/model.txt").predict(rows.to_numpy(order="c"))
pl.DataFrame({"prediction": (scores > 0.5).astype(int), "probability": scores}).write_parquet(output)
print(len(scores))
"""


def milliseconds(call: Callable[[], object], times: int = 2_000) -> float:
    def once() -> float:
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    return 1000 * median(once() for _ in range(times))


def one_row(folder: Path) -> None:
    config = flights_config(folder)
    plain = [name for name in config["columns"]["features"] if name != "weekday"]
    for name, options in {"a derived column": [], "no SQL": [f"--set=columns.features={json.dumps(plain)}"]}.items():
        model = load_model(shardwise(folder, config, "run", *options).output["model"])
        booster = lgb.Booster(model_file=model.folder / "model.txt")
        encoded = np.ones((1, booster.num_feature()))
        ours, bare = milliseconds(partial(model.predict_one, FLIGHT)), milliseconds(partial(booster.predict, encoded))
        table = milliseconds(partial(model.predict, [FLIGHT]), 200)
        print(f"predict_one, with {name}: {ours:.3f} ms; Booster.predict: {bare:.3f} ms; as a table: {table:.1f} ms")
    for name, absent in {"neither": ["pandas", "sklearn"], "pandas": ["sklearn"], "both": []}.items():
        start = partial(subprocess.run, [sys.executable, "-c", COLD_START, model.folder, *absent], check=True)
        print(f"load_model from a cold start, with {name} installed: {milliseconds(start, 7) / 1000:.2f} s")


def click_log(folder: Path, data: Path) -> None:
    config = click_config(data, rounds=100)
    model, files, output = shardwise(folder, config).output["model"], config["ingest"]["files"], folder / "out.parquet"
    command = [SHARDWISE, "predict", model, files, "-o", output, "--json"]
    script = [sys.executable, "-c", POLARS_SCRIPT, model, files, output]
    ours, theirs = zip(*((measure(command), measure(script)) for _ in range(REPEATS)), strict=True)
    print(f"predict: {describe(ours)}; a polars script: {describe(theirs)}; ratio {ratio(ours, theirs)}")
    print(f"  findings: {ours[0].output['findings']}")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        one_row(Path(scratch))
        for log in sys.argv[1:]:
            click_log(Path(scratch), Path(log))
