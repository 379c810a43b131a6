"""Find a model of the workspace by what a user calls it: RUN, RUN.VERSION or NAME@ALIAS."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from shardwise.components.predict.folder import write_folder
from shardwise.errors import ShardwiseError, UsageError, listing
from shardwise.flows.stages.outputs import TrainOutput
from shardwise.flows.workspace import Workspace
from shardwise.metadata.aliases import ModelId, read_alias
from shardwise.metadata.reports import ModelVersion, read_curve, read_models
from shardwise.reporting import RunStatus


class Published(NamedTuple):
    id: ModelId
    folder: Path
    output: TrainOutput


def find_published(workspace: Workspace, name: str) -> Published:
    if "@" in name:
        return open_published(workspace, *read_alias(workspace.database, name).model)
    run, _, version = name.partition(".")
    return open_published(workspace, int(run), int(version) if version else None)


def open_published(workspace: Workspace, run: int, version: int | None) -> Published:
    """Return that version, or the newest. Its folder is there afterwards."""
    chosen = _choose(workspace, workspace.status(run), version)
    output = TrainOutput.model_validate_json(chosen.output)
    published = Published(ModelId(run, chosen.version), workspace.root / chosen.folder, output)
    if not published.folder.is_dir():
        _fetch(workspace, published)
    return published


def newest_output(workspace: Workspace, run: int) -> TrainOutput | None:
    """Return what was kept with the run's newest model, whatever an attempt has done since."""
    models = read_models(workspace.database, run)
    return TrainOutput.model_validate_json(models[-1].output) if models else None


def learning_curves(workspace: Workspace, run: int, newest: TrainOutput | None) -> Mapping[str, Sequence[float | None]]:
    """Return those that belong with the run's metrics, which are its newest model's."""
    kept = newest.curve if newest else {}
    curves = kept or read_curve(workspace.database, run)  # An earlier release kept them with the run alone.
    return {metric: values for metric, values in curves.items() if values}


def _choose(workspace: Workspace, status: RunStatus, wanted: int | None) -> ModelVersion:
    run = status.run
    models = {model.version: model for model in read_models(workspace.database, run)}
    if not models:
        # The first release forgot a run's model as soon as a restart began.
        if earlier := [*workspace.root.glob(f"models/run-{run}"), *workspace.root.glob(f"models/run-{run}-attempt-*")]:
            hint = f"To use the model that an earlier attempt left, give its folder: {earlier[-1]}"
            raise ShardwiseError(f"Run {run} is {status.state}, so its model may be outdated.", hint)
        raise ShardwiseError(f"Run {run} has no model: its state is {status.state}.", f"See `shardwise status {run}`.")
    if wanted is None:
        return models[max(models)]
    if wanted not in models:
        known = listing((f"{run}.{version}" for version in reversed(models)), 10)
        raise UsageError(f"There is no model {run}.{wanted}.", f"Run {run} has {known}.")
    return models[wanted]


def _fetch(workspace: Workspace, model: Published) -> None:
    """Write the folder of a model that was trained in another workspace, or whose folder has been removed."""
    store, files = workspace.store(), model.output.files
    if not files or not all(map(store.has, files.values())):
        message = f"The model {model.id} is neither in {workspace.root} nor in {store.place}."
        raise ShardwiseError(message, f"See `shardwise status {model.id.run}`.")
    workspace.create()
    with TemporaryDirectory(prefix=".", dir=workspace.root) as scratch:
        write_folder(store.with_scratch(Path(scratch)), model.folder, files)
