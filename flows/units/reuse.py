"""The rule by which finished work is reused."""

from shardwise.artifacts import Store
from shardwise.metadata.checkpoints import Found


def reusable(checkpoint: Found, store: Store, fresh_since: int) -> bool:
    """Tell whether a checkpoint with a unit's fingerprint lets the unit be skipped. This is the whole rule.

    `fresh_since` is the attempt that was last asked to redo the stage.
    """
    return checkpoint.attempt_id >= fresh_since and all(map(store.has, checkpoint.artifacts))
