"""Wide sparse LibSVM beside a scikit-learn and LightGBM script: `python benchmarks/sparse.py [ROWS]...`.

A row has 50 values among 500,000 indices, drawn as words are: a few are common, and most are rare.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from harness import against_plan, describe, measure, ratio, shardwise

INDICES, VALUES_A_ROW, ROUNDS, ROWS_AT_ONCE = 500_000, 50, 30, 50_000
SCRIPT = """
import sys, lightgbm as lgb
from sklearn.datasets import load_svmlight_file
from sklearn.metrics import roc_auc_score
x, y = load_svmlight_file(sys.argv[1])
train, valid = int(0.8 * len(y)), int(0.9 * len(y))
data = lgb.Dataset(x[:train], y[:train])
watched = data.create_valid(x[train:valid], y[train:valid])
model = lgb.train({"objective": "binary", "verbosity": -1}, data, int(sys.argv[2]), [watched])
print(roc_auc_score(y[valid:], model.predict(x[valid:])))
"""


def write_rows(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    weights, names = rng.normal(size=INDICES + VALUES_A_ROW), rng.permutation(INDICES + VALUES_A_ROW)
    with path.open("w") as file:
        for _ in range(rows // ROWS_AT_ONCE):
            drawn = np.sort((INDICES ** rng.random((ROWS_AT_ONCE, VALUES_A_ROW))).astype(int))
            ranks, values = drawn + np.arange(VALUES_A_ROW), rng.integers(1, 1000, drawn.shape) / 1000
            signal = (weights[ranks] * values).sum(axis=1)
            labels = pa.array((signal > np.median(signal)).astype(int)).cast(pa.string())
            order = np.argsort(names[ranks])
            indices, values = (np.take_along_axis(each, order, axis=1).ravel() for each in (names[ranks], values))
            entries = pc.binary_join_element_wise(
                *(pa.array(each).cast(pa.string()) for each in (indices, values)), ":"
            )
            by_row = pa.ListArray.from_arrays(np.arange(0, len(entries) + 1, VALUES_A_ROW), entries)
            print(
                *pc.binary_join_element_wise(labels, pc.binary_join(by_row, " "), " ").to_pylist(), sep="\n", file=file
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", type=int, nargs="*", default=[50_000, 500_000])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    config = {"ingest": {"files": "a.svm"}, "columns": {"label": "label"}, "train": {"rounds": ROUNDS}}
    for rows in options.rows:
        with TemporaryDirectory() as scratch:
            folder = Path(scratch)
            write_rows(folder / "a.svm", rows)
            script = [sys.executable, "-c", SCRIPT, folder / "a.svm", ROUNDS]
            pairs = [(shardwise(folder, config), measure(script)) for _ in range(options.repeats)]
            planned = shardwise(folder, config, "plan")
        ours, theirs = zip(*pairs, strict=True)
        print(f"{rows:,} rows: {describe(ours)}; the script: {describe(theirs)}; ratio {ratio(ours, theirs)}")
        print(f"  AUC {ours[0].output['metrics']['test']['auc']:.4f}, and the script's {theirs[0].output:.4f}")
        print(f"  {against_plan(planned, ours[0])}; stages: {[stage['seconds'] for stage in ours[0].output['stages']]}")


if __name__ == "__main__":
    main()
