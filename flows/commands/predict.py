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
from shardwise.components.predict.files import predict_files, reading_settings
from shardwise.components.predict.folder import write_folder
from shardwise.components.predict.model import Model, Scorer
from shardwise.components.sources.files import locate
from shardwise.components.sources.remote import Remote
from shardwise.errors import ShardwiseError, UsageError
from shardwise.flows.stages.outputs import Divided, Sharded, Trained
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import read_attempts, read_bad_row_batches, read_output, read_setup
from shardwise.records import Split
from shardwise.reporting import RunStatus


def export(workspace: Workspace, run: int | None, path: Path, split: Split | None) -> int:
    check_output(path)
    setup = read_setup(workspace.database, run)
    _spare_inputs(path, [setup.config_path.parent / name for names in setup.inputs.values() for name in names])
    run = setup.run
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
        return Model(Path(status.model) if status.model else _fetch_model(workspace, status))


def _fetch_model(workspace: Workspace, status: RunStatus) -> Path:
    """Write the folder of a model that was trained in another workspace, or whose folder has been removed."""
    run, store = status.run, workspace.store()
    folders = [workspace.model_folder(run, attempt.id) for attempt in read_attempts(workspace.database, run)]
    trained = read_output(workspace.database, run, "train", Trained)
    if trained and trained.files and all(map(store.has, trained.files.values())):
        workspace.create()
        with TemporaryDirectory(prefix=".", dir=workspace.root) as scratch:
            write_folder(store.with_scratch(Path(scratch)), folders[-1], trained.files)
        return folders[-1]
    if earlier := [folder for folder in folders if folder.is_dir()]:
        hint = f"To use the model that an earlier attempt left, give its folder: {earlier[-1]}"
        raise ShardwiseError(f"Run {run} is {status.state}, so its model may be outdated.", hint)
    why = f"it is neither in {workspace.root} nor in {store.place}" if trained else f"its state is {status.state}"
    raise ShardwiseError(f"Run {run} has no model: {why}.", f"See `shardwise status {run}`.")


def predict(
    model: str, files: Sequence[str], path: Path, keep: Sequence[str], overrides: Mapping[str, Any], *, explain: bool
) -> tuple[int, list[str]]:
    """Return the number of rows scored, and any warnings."""
    check_output(path)
    scorer = Scorer(load_model(model), keep, explain)
    remote = Remote(reading_settings(scorer, files, overrides))
    sources = locate(files, Path.cwd(), remote)
    _spare_inputs(path, [Path(source.address) for source in sources])
    # Downloads go beside the output, since the system's temporary folder is often held in memory.
    with TemporaryDirectory(prefix=".shardwise-", dir=path.parent) as folder:
        rows = write_output(path, predict_files(scorer, sources, remote, Store(Path(folder), Path(folder))))
    return rows, list(scorer.warnings())


def _spare_inputs(output: Path, inputs: Sequence[Path]) -> None:
    if output.resolve() in {path.resolve() for path in inputs}:
        raise UsageError(f"{output} is one of the inputs, and would be lost.", "Write to another file.")
