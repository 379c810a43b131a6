"""`promote`: have an alias name a model."""

from shardwise.components.predict.folder import read_folder
from shardwise.config.sections.release import ALIAS_RULE, is_alias
from shardwise.errors import UsageError
from shardwise.flows.commands.load_model import is_of_workspace
from shardwise.flows.published import find_published
from shardwise.flows.workspace import Workspace
from shardwise.metadata.aliases import Alias, promote


def require_alias(alias: str) -> None:
    if not is_alias(alias):
        raise UsageError(f"The alias {alias!r} {ALIAS_RULE}.", "The name before the @ is that of the run's config.")


def promote_model(model: int | str, alias: str) -> Alias:
    require_alias(alias)
    if not is_of_workspace(model):
        raise UsageError(f"{model} is no model of this workspace.", "Give a run's number, RUN.VERSION or NAME@ALIAS.")
    with Workspace.current() as workspace:
        published = find_published(workspace, str(model))
        read_folder(published.folder)  # A damaged model is not to be put in service.
        return promote(workspace.database, published.id, alias)
