"""Describe the data to the planner of training, and to the estimator of memory and disk."""

from collections.abc import Mapping
from math import inf

from shardwise.components.estimate import Column, Shape, SparseSize
from shardwise.components.split.assign import TEST
from shardwise.components.split.proof import Proof
from shardwise.components.train.across_ranks import needs_common_start
from shardwise.components.train.categories import TOP_VALUES, Mode
from shardwise.config.parameters import canonical
from shardwise.config.root import Config
from shardwise.config.sections.train import SampleConfig
from shardwise.config.training_plan import TableSize, TrainingPlan, plan_training
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import IngestOutput, ShardOutput, SplitSummary, ValidateOutput
from shardwise.records import Split, Task

# Words are spread so unevenly that 6 to 16 times fewer of them are common than could be.
_UNEVENNESS = 10


def category_mode(config: Config, task: Task) -> Mode:
    """Target encoding multiplies a multiclass model's features, and a mean label says little in ranking."""
    return "top" if config.train.categories == "auto" and task in ("multiclass", "ranking") else config.train.categories


def categories_of(job: Job) -> list[str]:
    types, named = job.output(ShardOutput).columns, job.config.columns.categorical
    return [name for name in _plain_features(job) if types[name] == "text" or name in named]


def _plain_features(job: Job) -> list[str]:
    return [name for name in job.output(ValidateOutput).features if not job.output(IngestOutput).holds_entries(name)]


def has_entries(job: Job) -> bool:
    """Whether wide sparse entries are among the features."""
    return any(map(job.output(IngestOutput).holds_entries, job.output(ValidateOutput).features))


def least_rows_an_index(config: Config) -> int:
    """A rarer index could not fill a leaf. Presets and searches have no say, since their trials share the features."""
    return max(1, int(canonical(config.train.params).get("min_data_in_leaf", 20)))


def _sparse_size(job: Job, rows: float) -> SparseSize:
    """How many indices will be common enough is not known yet."""
    ingested = job.output(IngestOutput)
    if ingested.entries is None or not has_entries(job):
        return SparseSize()
    values_a_row = ingested.entries.values / ingested.rows_read
    limit = min(job.config.train.indices, ingested.entries.largest_index + 1)
    if_evenly_spread = rows * values_a_row / least_rows_an_index(job.config)
    return SparseSize(min(limit, if_evenly_spread), values_a_row, min(limit, if_evenly_spread / _UNEVENNESS))


def size_of(splits: Mapping[Split, SplitSummary], proof: Proof | None) -> TableSize:
    train_rows, valid_rows = splits["train"].rows, splits["valid"].rows
    return TableSize(train_rows, valid_rows, sum(proof.groups[:TEST]) if proof else train_rows + valid_rows)


def plan_for(job: Job, size: TableSize) -> TrainingPlan:
    task = job.output(ValidateOutput).target.task
    return plan_training(job.config, task, size, has_categories=bool(categories_of(job)))


def folds_share_bins(job: Job) -> bool:
    """Folds may take their encoders and bins from all of the train and valid rows if no label shapes those.

    A backtest may not, since it is to know nothing of the future.
    """
    config, validated = job.config, job.output(ValidateOutput)
    most_values = {"top": inf, "auto": TOP_VALUES, "target": -1}[category_mode(config, validated.target.task)]
    encodes_labels = any(validated.distinct[name] > most_values for name in categories_of(job))
    samples_by_label = isinstance(config.train.sample, SampleConfig) and config.train.sample.negatives < 1
    return not (encodes_labels or samples_by_label or config.split.method == "time")


def shape_of(job: Job, plan: TrainingPlan, train_rows: float, valid_rows: float, positive_share: float) -> Shape:
    """Of the plan's largest fit."""
    config, sharded, validated = job.config, job.output(ShardOutput), job.output(ValidateOutput)
    sample = config.train.sample if isinstance(config.train.sample, SampleConfig) else SampleConfig()
    kept = sample.fraction * (positive_share + (1 - positive_share) * sample.negatives)
    if plan.final == "refit":
        train_rows, valid_rows = train_rows + valid_rows, 0
    stored = {shard.artifact for shard in (*job.output(IngestOutput).pieces, *sharded.shards)}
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
            for name in _plain_features(job)
        ],
        classes=len(validated.target.classes) if validated.target.task == "multiclass" else 1,
        weighted=bool(config.columns.weight or config.columns.exposure) or sample.negatives < 1,
        target_encoded=category_mode(config, validated.target.task) != "top",
        shards=len(sharded.shards),
        shard_bytes=max(shard.weight for shard in sharded.shards),
        stored_bytes=sum(artifact.size for artifact in stored),
        params=plan.largest_params,
        rounds=plan.rounds,
        counts_categories=plan.counts_categories,
        parts=len(job.output(IngestOutput).pieces),
        needs_common_start=needs_common_start(plan.largest_params, validated.target.task),
        folds_share_bins=plan.folds > 0 and folds_share_bins(job),
        is_ranking=validated.target.task == "ranking",
        plan=plan,
        sparse=_sparse_size(job, train_rows * kept),
    )
