"""Write rows for the user, as Parquet or CSV: whole or not at all, and a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq

from shardwise.artifacts import Artifact, Store, publishing
from shardwise.components.split.assign import GAP
from shardwise.components.split.folds import NO_FOLD
from shardwise.components.tables import PROVENANCE, plain, read_table, vector
from shardwise.errors import UsageError
from shardwise.records import SPLITS, Split

_ENDINGS = (".parquet", ".csv")


def check_output(path: Path) -> None:
    if path.suffix.lower() not in _ENDINGS:
        raise UsageError(f"{path} must end in .parquet or .csv, which decides its format.")
    if not path.parent.is_dir() or path.is_dir():
        raise UsageError(f"{path} is a folder." if path.is_dir() else f"The folder {path.parent} does not exist.")


def spare_inputs(output: Path, inputs: Sequence[Path]) -> None:
    if output.resolve() in {path.resolve() for path in inputs}:
        raise UsageError(f"{output} is one of the inputs, and would be lost.", "Write to another file.")


def write_output(path: Path, tables: Iterable[pa.Table]) -> int:
    """Write at least one table, all of the same schema, and return the number of rows."""
    rows, writer = 0, None
    with publishing(path) as draft, ExitStack() as stack:
        for table in tables:
            if writer is None:
                make = _csv_writer if path.suffix.lower() == ".csv" else pq.ParquetWriter
                writer = stack.enter_context(make(str(draft), table.schema))
            writer.write_table(table)
            rows += len(table)
    return rows


def _csv_writer(path: str, schema: pa.Schema) -> csv.CSVWriter:
    """A lone column's missing value would be a blank line, which readers skip, so that later rows slip up."""
    return csv.CSVWriter(path, schema, write_options=csv.WriteOptions(null_string="NaN" if len(schema) == 1 else ""))


def split_rows(
    store: Store,
    shards: Sequence[Artifact],
    assignments: Sequence[Artifact] | None,
    only: Split | None,
    folds: Sequence[Artifact] = (),
) -> Iterator[pa.Table]:
    """Yield each shard's rows with `_split` and any `_fold`. Rows that a split has placed nowhere are left out."""
    for index, shard in enumerate(shards):
        table = read_table(store, shard)
        table = table.select([*(name for name in table.column_names if name not in PROVENANCE), "_file", "_line"])
        if assignments is None:
            yield plain(table.append_column("_split", pa.nulls(len(table), pa.string())))
            continue
        codes = vector(read_table(store, assignments[index], ["split"])["split"])
        rows = np.flatnonzero(codes == SPLITS.index(only) if only else codes < GAP)
        table = table.take(rows).append_column("_split", pa.array(SPLITS).take(codes[rows]))
        if folds:
            fold = vector(read_table(store, folds[index], ["fold"])["fold"])[rows]
            table = table.append_column("_fold", pa.array(fold, pa.int64(), mask=fold == NO_FOLD))
        yield plain(table)
