"""The rule by which finished work is reused."""

from typing import Any

from shardwise.artifacts import Store
from shardwise.flows.units.unit import Unit
from shardwise.metadata.checkpoints import Found, find_checkpoint
from shardwise.metadata.database import Database


def finished(database: Database, store: Store, unit: Unit[Any], fresh_since: int) -> tuple[Found | None, bool]:
    """Return the unit's checkpoint, and whether it lets the unit be skipped. This is the whole rule of reuse."""
    found = find_checkpoint(database, unit.fingerprint)
    return found, found is not None and found.attempt_id >= fresh_since and all(map(store.has, found.artifacts))
