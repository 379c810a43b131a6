"""Scale a sample's shape up to that of all the data, for the estimator."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

import pyarrow as pa

from shardwise.components.estimate import Shape
from shardwise.components.sources.files import Source
from shardwise.components.tables import plain, read_table
from shardwise.config.sections.transform import TransformConfig
from shardwise.config.training_plan import TableSize
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import IngestOutput, ShardOutput, ValidateOutput
from shardwise.flows.stages.shapes import plan_for, shape_of

_WIDER_PROVENANCE_BYTES = 4  # A row's line and ordinal take two bytes each in a sample, and four in a whole part.


def scaled_shape(job: Job, scale: float, sources: Sequence[Source]) -> Shape:
    """`job` has validated a sample, and the data is `scale` times that."""
    shards, fractions = job.output(ShardOutput).shards, job.config.split.fractions
    rows, weight = sum(shard.rows for shard in shards) * scale, sum(shard.weight for shard in shards) * scale
    target = job.output(ValidateOutput).target
    positive_share = float((target.encode(read_table(job.store, shards[0].artifact, [target.label])) == 1).mean())
    train_rows, valid_rows = rows * fractions.train, rows * fractions.valid
    plan = plan_for(job, TableSize(train_rows, valid_rows, groups=_groups(job, scale) or rows))
    shape = shape_of(job, plan, train_rows, valid_rows, positive_share)
    count = ceil(weight / job.config.shard.size)
    # A column whose values seldom repeat in the sample goes on finding new ones.
    growing = [c._replace(distinct=c.distinct * scale) if c.distinct > 0.05 * shape.rows else c for c in shape.features]
    # Parts serve as shards unless they are transformed, regrouped, or small enough to be packed together.
    is_rewritten = job.config.transform != TransformConfig() or job.config.columns.query or count < len(sources)
    pieces = job.output(IngestOutput).pieces
    written = [*pieces, *shards] if is_rewritten else pieces
    stored = scale * sum(each.artifact.size for each in written) + sum(s.size or 0 for s in sources if s.is_remote)
    if scale > 1:
        stored += scale * sum(each.rows for each in written) * _WIDER_PROVENANCE_BYTES
    if job.config.ingest.sql:  # Its rows are also kept as the database gave them.
        stored += scale * sum(piece.artifact.size for piece in job.output(IngestOutput).pieces)
    shape = replace(shape, rows=rows, features=growing, stored_bytes=stored)
    return replace(shape, parts=max(count, len(sources)), shards=count, shard_bytes=weight / count)


def _groups(job: Job, scale: float) -> float | None:
    """Count those outside the test split, where the sample is all of the data."""
    key = job.config.columns.group_key
    if not key or scale > 1:
        return None
    keys = (plain(read_table(job.store, shard.artifact, key)) for shard in job.output(ShardOutput).shards)
    return len(pa.concat_tables(keys).group_by(list(key)).aggregate([])) * (1 - job.config.split.fractions.test)
