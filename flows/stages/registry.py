"""The function of each stage."""

from collections.abc import Callable

from shardwise.flows.stages.ingest import ingest
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.shard import shard
from shardwise.flows.stages.split import split
from shardwise.flows.stages.train.stage import train
from shardwise.flows.stages.validate import validate
from shardwise.records import Record, Stage

STAGE_FUNCTIONS: dict[Stage, Callable[[Job], Record]] = {
    "ingest": ingest,
    "shard": shard,
    "validate": validate,
    "split": split,
    "train": train,
}
