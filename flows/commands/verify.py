"""`verify`: check a run's artifacts against their checksums."""

from shardwise.artifacts import DamagedArtifact
from shardwise.flows.workspace import Workspace
from shardwise.metadata.checkpoints import artifacts_of, has_work
from shardwise.records import Record


class Damage(Record):
    stage: str
    unit: str
    message: str


class Verified(Record):
    run: int
    artifacts: int
    bytes: int
    damaged: list[Damage]
    collected: bool
    """Whether `gc` has removed the run's work, and nothing else is amiss."""


def verify_run(workspace: Workspace, run: int | None) -> Verified:
    """Read every artifact. A damaged one is removed, so that the next `restart` or `run` rebuilds it."""
    run, store, damaged = workspace.status(run).run, workspace.store(), []
    uses = artifacts_of(workspace.database, run)
    collected = bool(uses) and not has_work(workspace.database, run)
    for artifact, use in uses.items():
        try:
            store.fetch(artifact)
        except DamagedArtifact as damage:
            collected = collected and not store.has(artifact)
            store.discard(artifact)
            damaged.append(Damage(stage=use.stage, unit=use.unit, message=damage.message))
    size = sum(artifact.size for artifact in uses)
    return Verified(run=run, artifacts=len(uses), bytes=size, damaged=damaged, collected=collected)
