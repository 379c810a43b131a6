"""Validate: check and summarize each shard, settle the task, and review the columns."""

from importlib.metadata import version

from shardwise.components.bad_rows import enforce_budget
from shardwise.components.columns import features_of
from shardwise.components.train.parameters import check_lengths
from shardwise.components.validate.checks import Roles, check_shard, sample_rate
from shardwise.components.validate.findings import Expectations, review_columns
from shardwise.components.validate.target import choose_target, merge_labels
from shardwise.config.loading import check_task, declared_task
from shardwise.config.parameters import check_parameters
from shardwise.errors import ShardwiseError, listing
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import IngestOutput, ShardOutput, ValidateOutput
from shardwise.flows.units.unit import Unit


def validate(job: Job) -> ValidateOutput:
    config, ingested, sharded = job.config, job.output(IngestOutput), job.output(ShardOutput)
    rows, label = sum(shard.rows for shard in sharded.shards), config.columns.label
    shared = {
        "roles": Roles(**dict(config.columns)),
        "rules": config.validation.rules,
        "sample_rate": sample_rate(rows, len(sharded.columns)),
        "duckdb_version": version("duckdb"),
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
        raise ShardwiseError("No row passes validation.", "`shardwise bad-rows` lists them.", kind="no_rows")
    if job.rows.bad:
        job.listener.note(
            f"{job.rows.bad:,} of {ingested.rows_read:,} rows are bad and were set aside: see `shardwise bad-rows`"
        )

    labels = merge_labels(each.labels for each in checked)
    task, positive = declared_task(config), config.columns.positive
    target = choose_target(label, sharded.columns[label], labels, task, positive, is_sample=job.is_sample)
    features, params = features_of(config, list(sharded.columns)), config.train.params
    if not job.is_sample:
        config.origin.reject(
            [*check_task(config, target.task), *check_parameters(params, target.task), *check_lengths(params, features)]
        )
    classes = f", positive class {target.classes[-1]!r}" if target.task == "binary" else ""
    job.listener.note(f"The task is {target.task}: {label!r}{classes}, from {listing(features, 8)}")

    arguments = {
        "summaries": [each.summaries for each in checked],
        "samples": [each.sample for each in checked],
        "schema": sharded.columns,
        "target": target,
        "labels": dict(labels or {}) if target.classes else {},
        "expected": Expectations(
            features=tuple(features),
            categorical=config.columns.categorical,
            declared=tuple(config.ingest.types),
            grouped=bool(config.columns.group_key) or config.split.method in ("time", "given"),
            keeps_top_categories=config.train.categories == "top",
        ),
    }
    reviewed = job.executor.run_one(Unit("review", review_columns, arguments, share=0.1))
    job.add_findings(reviewed.findings)
    return ValidateOutput(
        target=target,
        features=features,
        distinct=reviewed.distinct,
        density=reviewed.density,
        profiles=reviewed.profiles,
        masks=[each.bad.artifact if each.bad else None for each in checked],
        samples=[each.sample for each in checked],
        labels=sorted(labels) if labels else None,
    )
