"""Load the model that a user names. A folder needs no workspace, so none is imported for it."""

import re
from os import PathLike
from pathlib import Path

from shardwise.components.predict.model import Model
from shardwise.errors import UsageError

ModelName = int | str | PathLike[str]


def load_model(model: ModelName) -> Model:
    return Model(folder_of(model))


def folder_of(model: ModelName) -> Path:
    if not isinstance(model, int) and not is_of_workspace(model):
        return Path(model)
    from shardwise.flows.published import find_published
    from shardwise.flows.workspace import Workspace

    with Workspace.current() as workspace:
        return find_published(workspace, str(model)).folder


def is_of_workspace(model: ModelName) -> bool:
    """A folder may be called 2.1, or have an @ in its path."""
    if isinstance(model, float):
        raise UsageError(f"Give a version as text, such as '{model}': as a number, 1.10 would be 1.1.")
    if not isinstance(model, str):
        return isinstance(model, int)
    if re.fullmatch(r"-?\d+", model):
        return True
    return re.fullmatch(r"-?\d+\.\d+|.+@[\w-]+", model) is not None and not Path(model).is_dir()
