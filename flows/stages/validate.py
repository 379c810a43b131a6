"""Validate: check and summarize each shard, settle the task, and review the columns."""

from collections.abc import Iterator, Mapping, Sequence

from shardwise.components.bad_rows import SHOWN, describe_bad_rows, enforce_budget, first_bad_rows
from shardwise.components.columns import features_of, may_drop_feature, split_conditions
from shardwise.components.evaluate.findings import uncalibrated
from shardwise.components.train.no_effect import without_effect
from shardwise.components.train.parameters import check_lengths, check_monotone
from shardwise.components.validate.checks import Checked, Roles, check_shard, sample_rate
from shardwise.components.validate.findings import Expectations, Reviewed, review_columns
from shardwise.components.validate.profiles import Profiles
from shardwise.components.validate.target import Target, choose_target, merge_labels
from shardwise.config.metrics import asked_by_name
from shardwise.config.parameters import check_parameters
from shardwise.config.space import check_space
from shardwise.config.tasks import check_task, declared_task
from shardwise.errors import Problem, ShardwiseError, listing
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import IngestOutput, ShardOutput, ValidateOutput
from shardwise.flows.units.unit import Unit


def validate(job: Job) -> ValidateOutput:
    config, types = job.config, job.output(ShardOutput).columns
    checked = _check_shards(job)
    label, labels = config.columns.label, merge_labels(each.labels for each in checked)
    task, positive = declared_task(config), config.columns.positive
    target = choose_target(label, types[label], labels, task, positive, is_sample=job.is_sample)
    features, params = features_of(config, list(types)), config.train.params
    categories = [name for name in features if types[name] == "text" or name in config.columns.categorical]
    if not job.is_sample:
        problems = [*check_task(config, target.task), *check_parameters(params, target.task)]
        problems += check_space(config.train, target.task)
        problems += [*check_lengths(params, features), *check_monotone(config.train.monotone, features, categories)]
        config.origin.reject(problems)
    row_names = [name for name in job.output(IngestOutput).row_names if may_drop_feature(config, name)]
    features = _leave_out(job, features, row_names, "names the rows")
    reviewed = _review(job, checked, target, labels or {}, features)
    features = _leave_out(job, features, reviewed.split_markers, "marks the split")
    config.origin.reject(_check_label_range(job, reviewed))

    classes = f", positive class {target.classes[-1]!r}" if target.task == "binary" else ""
    job.listener.note(f"The task is {target.task}: {label!r}{classes}, from {listing(features, 8)}")
    job.add_findings([*reviewed.findings, *without_effect(params, target.task, features, categories)])
    job.add_findings(() if config.train.calibrate else uncalibrated(params, target.task))
    return ValidateOutput(
        target=target,
        features=features,
        distinct=reviewed.distinct,
        density=reviewed.density,
        profiles=reviewed.profiles,
        masks=[each.bad.artifact if each.bad else None for each in checked],
        samples=[each.sample for each in checked],
        labels=sorted(labels) if labels else None,
        class_rows={name: labels[name] for name in target.classes} if labels else {},
    )


def _check_shards(job: Job) -> list[Checked]:
    config, ingested, sharded = job.config, job.output(IngestOutput), job.output(ShardOutput)
    rows = sum(shard.rows for shard in sharded.shards)
    shared = {
        "roles": Roles(**dict(config.columns)),
        "rules": config.validation.rules,
        "sample_rate": sample_rate(rows, len(sharded.columns)),
    }
    units = [
        Unit(f"shard {index}", check_shard, {"shard": shard} | shared, share=0.9 * shard.rows / rows, rows=shard.rows)
        for index, shard in enumerate(sharded.shards, start=1)
    ]
    checked = list(job.executor.run(units))
    found = [each.bad for each in checked if each.bad]
    job.listener.bad_rows_found(job.stage, found)
    job.count_rows(bad=sum(batch.count for batch in (*ingested.bad, *found)))
    if not job.is_sample:
        enforce_budget(job.store, [*ingested.bad, *found], config.ingest.bad_rows, ingested.rows_read)
    if not any(each.rows for each in checked):
        first = describe_bad_rows(first_bad_rows(job.store, [*found, *ingested.bad], SHOWN))
        raise ShardwiseError("\n".join(["No row passes validation. The first are:", *first]), kind="no_rows")
    if job.rows.bad:
        job.listener.note(
            f"{job.rows.bad:,} of {ingested.rows_read:,} rows are bad and were set aside: see `shardwise bad-rows`"
        )
    return checked


def _review(
    job: Job, checked: Sequence[Checked], target: Target, labels: Mapping[str, int], features: Sequence[str]
) -> Reviewed:
    config, types = job.config, job.output(ShardOutput).columns
    conditions = split_conditions(config, list(types))
    arguments = {
        "summaries": [each.summaries for each in checked],
        "samples": [each.sample for each in checked],
        "schema": types,
        "target": target,
        "labels": dict(labels) if target.classes else {},
        "expected": Expectations(
            features=tuple(name for name in features if not job.output(IngestOutput).holds_entries(name)),
            categorical=config.columns.categorical,
            declared=tuple(config.ingest.types),
            grouped=bool(config.columns.group_key) or config.split.method in ("time", "given"),
            keeps_top_categories=config.train.categories == "top",
            task_is_set=declared_task(config) is not None,
            positive_is_set=config.columns.positive is not None,
            split_conditions={n: conditions[n] for n in features if conditions[n] and may_drop_feature(config, n)},
        ),
    }
    return job.executor.run_one(Unit("review", review_columns, arguments, share=0.1))


def _check_label_range(job: Job, reviewed: Reviewed) -> Iterator[Problem]:
    label = job.config.columns.label
    for key, name in asked_by_name(job.config):
        if name.endswith("_deviance"):
            profiles = Profiles.model_validate_json(job.store.read_text(reviewed.profiles)).columns
            least = next(profile.minimum for profile in profiles if profile.name == label) or 0
            if least < 0 or (least == 0 and name == "gamma_deviance"):
                needs = "above 0" if name == "gamma_deviance" else "of 0 or more"
                yield Problem(key, f"{name} needs labels {needs}, but {label!r} goes down to {least:g}.")


def _leave_out(job: Job, features: Sequence[str], names: Sequence[str], why: str) -> list[str]:
    """Return the features without those named, unless none would be left."""
    kept = [name for name in features if name not in names] or list(features)
    for name in sorted(set(features) - set(kept)):
        job.listener.note(f"{name!r} only {why}, so it is no feature. To use it, list it in columns.features")
    return kept
