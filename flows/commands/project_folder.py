"""Find a stored run's files, though its project may have been copied or moved since."""

from pathlib import Path

from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import Setup


def config_path_now(workspace: Workspace, setup: Setup) -> Path:
    """Return where the run's config is as seen from this workspace. Its relative paths start there."""
    stored = setup.config_path
    for project in stored.parents:
        if workspace.is_copy_of(project / workspace.root.name):
            return workspace.root.parent / stored.relative_to(project)
    return stored if stored.parent.is_dir() else Path.cwd() / stored.name


def input_files(workspace: Workspace, setup: Setup) -> list[Path]:
    folders = {setup.config_path.parent, config_path_now(workspace, setup).parent}
    return [folder / name for folder in folders for names in setup.inputs.values() for name in names]
