"""`gc`: free the disk of what no run needs."""

import json
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from shardwise.artifacts import Artifact, artifacts_in
from shardwise.errors import ShardwiseError
from shardwise.flows.stages.outputs import TrainOutput
from shardwise.flows.workspace import Workspace
from shardwise.metadata.aliases import ModelId, read_aliases
from shardwise.metadata.checkpoints import artifacts_of, forget_work
from shardwise.metadata.database import Database
from shardwise.metadata.reports import list_runs, read_attempts, read_models
from shardwise.records import Record


class Freed(Record):
    kept_runs: list[int]
    files: int
    bytes: int
    dry_run: bool


def collect_garbage(workspace: Workspace, keep: int, *, dry_run: bool) -> Freed:
    """Keep the work of the newest `keep` runs of each name, of live ones and of aliases. Model folders stay."""
    try:
        return _collect(workspace, keep, dry_run=dry_run)
    except ShardwiseError as error:
        if error.kind != "disk_full":
            raise
    workspace.close()
    with replace(workspace, is_exclusive=True) as alone:
        return _collect(alone, keep, dry_run=dry_run)


def _collect(workspace: Workspace, keep: int, *, dry_run: bool) -> Freed:
    database, store, began = workspace.database, workspace.artifacts, time.time()
    runs = list_runs(database)
    live = {run.run for run in runs if run.state == "running"}
    newest_first = defaultdict(list)
    for run in runs:
        newest_first[run.name].append(run.run)
    in_service = _in_service(database)
    kept = live.union(*(numbers[:keep] for numbers in newest_first.values()), (model.run for model in in_service))
    needed = {artifact.name for run in kept for artifact in artifacts_of(database, run)}
    for number, version in in_service:  # It need not be its run's newest.
        [output] = [model.output for model in read_models(database, number) if model.version == version]
        needed |= {artifact.name for artifact in artifacts_in(json.loads(output))}
    if workspace.artifacts_url:  # The workspace that has a model's folder may be gone.
        outputs = [model.output for run in runs for model in read_models(database, run.run)]
        needed |= {file.name for output in outputs for file in TrainOutput.model_validate_json(output).files.values()}
    # A live run publishes an artifact before it records it, so anything as young as its attempt may be its own.
    young = min([began, *(read_attempts(database, run)[-1].started.timestamp() for run in live)]) - 1e-2
    unneeded: list[Artifact] = [a for a, written in store.inventory() if a.name not in needed and written < young]
    drafts = list(_abandoned(workspace.root / "scratch", live)) + list(_abandoned(workspace.root / "downloads", kept))
    sizes = [artifact.size for artifact in unneeded]
    sizes += [path.lstat().st_size for _, folder in drafts for path in folder.rglob("*") if not path.is_dir()]
    if not dry_run:
        for artifact in unneeded:
            store.discard(artifact)
        for number, folder in drafts:
            if workspace.status(number).state != "running":  # It may have been restarted meanwhile.
                shutil.rmtree(folder, ignore_errors=True)
        # Last, since it needs room. A checkpoint whose artifacts are gone is not reused.
        forget_work(database, [run.run for run in runs if run.run not in kept])
    return Freed(kept_runs=sorted(kept), files=len(sizes), bytes=sum(sizes), dry_run=dry_run)


def _in_service(database: Database) -> set[ModelId]:
    """Return what the aliases name, what they named last, and what a rollback would restore."""
    aliases = read_aliases(database)
    latest = {move.model for alias in aliases for move in alias.history[-2:]}
    return latest | {alias.before for alias in aliases if alias.before}


def _abandoned(parent: Path, spared: set[int]) -> Iterator[tuple[int, Path]]:
    if parent.is_symlink():
        return
    for folder in parent.glob("run-*"):
        match = re.fullmatch(r"run-([1-9]\d*)", folder.name)
        if match and int(match[1]) not in spared and folder.is_dir() and not folder.is_symlink():
            yield int(match[1]), folder
