"""What the labels of a sample cannot tell, since it is taken from the start of the data."""

import numpy as np

from shardwise.components.tables import read_table, run_starts
from shardwise.config.tasks import declared_task
from shardwise.errors import counted
from shardwise.flows.preview.sample import SampleJob
from shardwise.flows.stages.outputs import IngestOutput, ShardOutput, ValidateOutput


def may_hide_classes(job: SampleJob) -> bool:
    """Whether more rows follow, and each class comes in one stretch of each file, as where the label is sorted."""
    target = job.output(ValidateOutput).target
    if not target.classes or declared_task(job.config) == "binary" or job.scale == 1:
        return False
    tables = (read_table(job.store, shard.artifact, [target.label]) for shard in job.output(ShardOutput).shards)
    places = np.concatenate([target.encode(table) for table in tables])
    stretches = len(run_starts(places[~np.isnan(places)]))
    return stretches <= len(target.classes) * len(job.output(IngestOutput).pieces)


def describe_hidden_classes(job: SampleJob) -> str:
    target = job.output(ValidateOutput).target
    seen = len(target.classes)
    return (
        f"The start of the data shows {counted(seen, 'value')} of {target.label!r}, and others may follow, "
        "as they do in sorted rows. "
        f"With more than {max(2, seen)} classes, training takes more time and memory than is estimated here."
    )
