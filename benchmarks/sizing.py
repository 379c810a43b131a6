"""Calculate, with `plan`'s estimator, what a click log of 1.7 billion rows needs on 16 machines. Nothing is run.

    python benchmarks/sizing.py DATA

DATA is a folder that holds a click log, as for clicks.py. Its columns are scaled up to that many rows.
"""

import sys
from dataclasses import replace
from math import ceil
from pathlib import Path

from clicks import click_config
from harness import GIB

from shardwise import Config
from shardwise.components.estimate import Shape, disk, safe_memory
from shardwise.flows.preview.checks import preview

ROWS, MACHINES, CORES = 1_700_000_000, 16, 16


def scaled_up(shape: Shape) -> Shape:
    scale = ROWS / shape.rows
    return replace(
        shape.sampled(scale),
        rows=ROWS,
        shards=ceil(shape.shards * scale),
        stored_bytes=shape.stored_bytes * scale,
        dask_workers=MACHINES,
    )


def main(data: Path) -> None:
    shape = scaled_up(preview(Config.model_validate(click_config(data, rounds=100)), [], thorough=True).shape)
    print(f"{shape.shards:,} shards, {shape.train_rows:,.0f} training rows, {disk(shape) / GIB:.0f} GiB of artifacts")
    cases = {
        "categories: top": shape,
        "categories: auto": replace(shape, target_encoded=True),
        "categories: top, one machine lost": replace(shape, dask_workers=MACHINES - 1),
    }
    for name, case in cases.items():
        by_rows, by_columns = (safe_memory(case, CORES, column_wise) / GIB for column_wise in (False, True))
        print(f"{name}: {case.held.binned_bytes / GIB:.1f} GiB of bins, {by_rows:.1f} in all, or {by_columns:.1f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
