"""Find the model that a user names: a run's, or a folder."""

from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

from shardwise.components.predict.folder import write_folder
from shardwise.components.predict.model import Model
from shardwise.errors import ShardwiseError
from shardwise.flows.stages.outputs import TrainOutput
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import read_attempts, read_output
from shardwise.reporting import RunStatus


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
    trained = read_output(workspace.database, run, "train", TrainOutput)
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
