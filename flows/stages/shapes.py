"""Describe the data to the estimator: exactly, before training, or scaled up from a sample, before anything."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

from shardwise.components.estimate import Column, Shape
from shardwise.components.sources.files import Source
from shardwise.components.tables import read_table
from shardwise.components.train.categories import Mode
from shardwise.config.models import Config, SampleConfig, TransformConfig
from shardwise.config.parameters import canonical
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import Divided, Ingested, Sharded, Validated
from shardwise.records import Task


def category_mode(config: Config, task: Task) -> Mode:
    """Target encoding multiplies a multiclass model's features, and a mean label says little in ranking."""
    return "top" if config.train.categories == "auto" and task in ("multiclass", "ranking") else config.train.categories


def exact_shape(job: Job) -> Shape:
    splits, classes = job.output(Divided).splits, job.output(Validated).target.classes
    positive = splits["train"].labels.get(classes[-1], 0) if classes else 1
    return _shape(job, splits["train"].rows, splits["valid"].rows, positive)


def scaled_shape(job: Job, scale: float, sources: Sequence[Source]) -> Shape:
    """`job` has validated a sample, and the data is `scale` times that."""
    shards, fractions = job.output(Sharded).shards, job.config.split.fractions
    rows, weight = sum(shard.rows for shard in shards) * scale, sum(shard.weight for shard in shards) * scale
    target = job.output(Validated).target
    positive_share = float((target.encode(read_table(job.store, shards[0].artifact, [target.label])) == 1).mean())
    shape = _shape(job, rows * fractions.train, rows * fractions.valid, positive_share)
    count = ceil(weight / job.config.shard.size)
    # A column whose values seldom repeat in the sample goes on finding new ones.
    growing = [c._replace(distinct=c.distinct * scale) if c.distinct > 0.05 * shape.rows else c for c in shape.features]
    # Parts serve as shards unless they are transformed, regrouped, or small enough to be packed together.
    is_rewritten = job.config.transform != TransformConfig() or job.config.columns.query or count < len(sources)
    written = [*job.output(Ingested).pieces, *(shards if is_rewritten else ())]
    stored = scale * sum(each.artifact.size for each in written) + sum(s.size or 0 for s in sources if s.is_remote)
    return replace(shape, rows=rows, features=growing, shards=count, shard_bytes=weight / count, stored_bytes=stored)


def _shape(job: Job, train_rows: float, valid_rows: float, positive_share: float) -> Shape:
    config, sharded, validated = job.config, job.output(Sharded), job.output(Validated)
    sample = config.train.sample if isinstance(config.train.sample, SampleConfig) else SampleConfig()
    kept = sample.fraction * (positive_share + (1 - positive_share) * sample.negatives)
    stored = {shard.artifact for shard in (*job.output(Ingested).pieces, *sharded.shards)}
    return Shape(
        rows=sum(shard.rows for shard in sharded.shards),
        train_rows=train_rows * kept,
        valid_rows=valid_rows * kept,
        columns=len(sharded.columns),
        features=[
            Column(
                distinct=validated.distinct[name],
                is_category=sharded.columns[name] == "text" or name in config.columns.categorical,
                density=validated.density[name],
            )
            for name in validated.features
        ],
        classes=len(validated.target.classes) if validated.target.task == "multiclass" else 1,
        weighted=bool(config.columns.weight) or sample.negatives < 1,
        target_encoded=category_mode(config, validated.target.task) != "top",
        shards=len(sharded.shards),
        shard_bytes=max(shard.weight for shard in sharded.shards),
        stored_bytes=sum(artifact.size for artifact in stored),
        params=canonical(config.train.params),
    )
