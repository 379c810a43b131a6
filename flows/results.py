"""Get at what a run left: its rows, its bad rows, its model, and predictions from that."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from shardwise.artifacts import Store
from shardwise.components.bad_rows import BadRows, read_bad_rows
from shardwise.components.export import check_output, split_rows, write_output
from shardwise.components.ingest.remote import Remote
from shardwise.components.predict.files import predict_files, reading_settings
from shardwise.components.predict.model import Model, Scorer
from shardwise.errors import ShardwiseError, UsageError
from shardwise.flows.outputs import Divided, Sharded
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import read_bad_row_batches, read_output
from shardwise.records import Split


def export(workspace: Workspace, run: int | None, path: Path, split: Split | None) -> int:
    check_output(path)
    run = workspace.status(run).run
    sharded = read_output(workspace.database, run, "shard", Sharded)
    divided = read_output(workspace.database, run, "split", Divided)
    if sharded is None or (split and divided is None):
        stage = "split" if sharded else "shard"
        raise ShardwiseError(f"Run {run} has not completed {stage}.", f"`shardwise restart {run}` carries on.")
    shards = [shard.artifact for shard in sharded.shards]
    return write_output(path, split_rows(workspace.store(), shards, divided.assignments if divided else None, split))


def bad_rows(workspace: Workspace, run: int | None) -> Iterator[pa.Table]:
    batches = read_bad_row_batches(workspace.database, workspace.status(run).run)
    return read_bad_rows(workspace.store(), [BadRows.model_validate(batch) for batch in batches])


def load_model(model: int | str | PathLike[str]) -> Model:
    if not isinstance(model, int) and not (isinstance(model, str) and model.isdecimal()):
        return Model(Path(model))
    with Workspace.current() as workspace:
        status = workspace.status(int(model))
    if status.model is None:
        why = "its folder has been removed" if status.state == "completed" else f"it is {status.state}"
        raise ShardwiseError(f"Run {status.run} has no model: {why}.", f"`shardwise restart {status.run}` makes it.")
    return Model(Path(status.model))


def predict(
    model: str, files: Sequence[str], path: Path, keep: Sequence[str], overrides: Mapping[str, Any], *, explain: bool
) -> int:
    check_output(path)
    if any(path.resolve() == Path(name).resolve() for name in files):
        raise UsageError(f"{path} is an input. Write the predictions to another file.")
    scorer = Scorer(load_model(model), keep, explain)
    remote = Remote(reading_settings(scorer, files, overrides))
    # Downloads go beside the output, since the system's temporary folder is often held in memory.
    with TemporaryDirectory(prefix=".shardwise-", dir=path.parent) as folder:
        return write_output(path, predict_files(scorer, remote, Store(Path(folder), Path(folder))))
