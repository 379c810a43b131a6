"""Scale a sample's shape up to that of all the data, for the estimator."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

from shardwise.components.estimate import Shape
from shardwise.components.sources.files import Source
from shardwise.components.tables import read_table
from shardwise.config.sections.transform import TransformConfig
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import IngestOutput, ShardOutput, ValidateOutput
from shardwise.flows.stages.shapes import shape_of
from shardwise.flows.stages.train.trials import trials_of


def scaled_shape(job: Job, scale: float, sources: Sequence[Source]) -> Shape:
    """`job` has validated a sample, and the data is `scale` times that."""
    shards, fractions = job.output(ShardOutput).shards, job.config.split.fractions
    rows, weight = sum(shard.rows for shard in shards) * scale, sum(shard.weight for shard in shards) * scale
    target = job.output(ValidateOutput).target
    positive_share = float((target.encode(read_table(job.store, shards[0].artifact, [target.label])) == 1).mean())
    trial = trials_of(job.config, target.task, job.output(ValidateOutput).features, rows * fractions.train)[-1]
    shape = shape_of(job, trial, rows * fractions.train, rows * fractions.valid, positive_share)
    count = ceil(weight / job.config.shard.size)
    # A column whose values seldom repeat in the sample goes on finding new ones.
    growing = [c._replace(distinct=c.distinct * scale) if c.distinct > 0.05 * shape.rows else c for c in shape.features]
    # Parts serve as shards unless they are transformed, regrouped, or small enough to be packed together.
    is_rewritten = job.config.transform != TransformConfig() or job.config.columns.query or count < len(sources)
    written = [*job.output(IngestOutput).pieces, *(shards if is_rewritten else ())]
    stored = scale * sum(each.artifact.size for each in written) + sum(s.size or 0 for s in sources if s.is_remote)
    shape = replace(shape, rows=rows, features=growing, stored_bytes=stored)
    return replace(shape, parts=max(count, len(sources)), shards=count, shard_bytes=weight / count)
