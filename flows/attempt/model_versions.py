"""Publish a run's model as a version, in a folder that is never written again.

A kill between any two steps leaves the earlier model in use, and the next attempt carries on with the same version.
"""

import shutil
from itertools import count

from shardwise.artifacts import Store, replace_durably
from shardwise.components.predict.folder import folder_holds, write_folder
from shardwise.flows.stages.outputs import TrainOutput
from shardwise.flows.workspace import Workspace
from shardwise.metadata.lease import Lease
from shardwise.metadata.reports import read_models


def publish_version(workspace: Workspace, lease: Lease, store: Store, trained: TrainOutput, fresh_since: int) -> int:
    """Return the version. A model equal to the last is no new one, unless training was redone on request."""
    run = lease.run_id
    _keep_unversioned_model(workspace, lease, store)
    first_choice = 1
    if models := read_models(workspace.database, run):
        last = models[-1]
        is_same = last.attempt_id >= fresh_since and TrainOutput.model_validate_json(last.output).files == trained.files
        first_choice = last.version if is_same else last.version + 1
    for version in count(first_choice):
        folder = workspace.model_folder(run, version)
        if not folder.exists():
            write_folder(store, folder, trained.files)
        if folder_holds(folder, trained.files):
            break
    metrics = [
        (split, name, value, measured.baseline[name])
        for split, measured in trained.evaluation.splits.items()
        for name, value in measured.metrics.items()
    ]
    lease.record_model(version, str(folder.relative_to(workspace.root)), trained, metrics, trained.evaluation.results)
    newest = workspace.newest_model_folder(run)
    if newest and not folder_holds(newest, trained.files):
        write_folder(store, newest, trained.files)
    return version


def _keep_unversioned_model(workspace: Workspace, lease: Lease, store: Store) -> None:
    """The first release left a run's only model where the copy of the newest now goes."""
    newest, first = workspace.newest_model_folder(lease.run_id), workspace.model_folder(lease.run_id, 1)
    folders = [workspace.root / model.folder for model in read_models(workspace.database, lease.run_id)]
    if newest is None or not newest.is_dir() or folders not in ([], [newest]):
        return
    if not first.exists():
        replace_durably(shutil.copytree(newest, store.scratch_file()), first)
    lease.move_model(1, str(first.relative_to(workspace.root)))
