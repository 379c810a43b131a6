"""Find the model that a user names: a run's newest, one of its versions, or a folder."""

import re
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

from shardwise.components.predict.folder import write_folder
from shardwise.components.predict.model import Model
from shardwise.errors import ShardwiseError, UsageError, listing
from shardwise.flows.stages.outputs import TrainOutput
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import ModelVersion, read_models
from shardwise.reporting import RunStatus


def load_model(model: int | str | PathLike[str]) -> Model:
    if isinstance(model, float):
        raise UsageError(f"Give a version as text, such as '{model}': as a number, 1.10 would be 1.1.")
    name = str(model) if isinstance(model, int) else model
    numbers = re.fullmatch(r"(-?\d+)(?:\.(\d+))?", name) if isinstance(name, str) else None
    if numbers is None or (numbers[2] and Path(name).is_dir()):  # A folder may be called 2.1.
        return Model(Path(name))
    with Workspace.current() as workspace:
        status = workspace.status(int(numbers[1]))
        chosen = _choose(workspace, status, int(numbers[2]) if numbers[2] else None)
        folder = workspace.root / chosen.folder
        if not folder.is_dir():
            _fetch(workspace, status.run, chosen)
        return Model(folder)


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


def _fetch(workspace: Workspace, run: int, model: ModelVersion) -> None:
    """Write the folder of a model that was trained in another workspace, or whose folder has been removed."""
    store, files = workspace.store(), TrainOutput.model_validate_json(model.output).files
    if not files or not all(map(store.has, files.values())):
        message = f"The model {run}.{model.version} is neither in {workspace.root} nor in {store.place}."
        raise ShardwiseError(message, f"See `shardwise status {run}`.")
    workspace.create()
    with TemporaryDirectory(prefix=".", dir=workspace.root) as scratch:
        write_folder(store.with_scratch(Path(scratch)), workspace.root / model.folder, files)
