"""Each stage is a function that plans units, has a `Job` run them, and merges their results."""

from collections.abc import Callable

from shardwise.flows.job import Job
from shardwise.flows.stages import ingest, shard, split, train, validate
from shardwise.records import Record, Stage

PLANS: dict[Stage, Callable[[Job], Record]] = {
    "ingest": ingest.ingest,
    "shard": shard.shard,
    "validate": validate.validate,
    "split": split.split,
    "train": train.train,
}
