"""Gather what the stages learned into the model folder's files."""

import json
from collections import defaultdict
from functools import partial

from shardwise.artifacts import Store
from shardwise.components.columns import training_only
from shardwise.components.evaluate.decision import Decision
from shardwise.components.predict.card import model_card
from shardwise.components.predict.folder import ModelSpec, folder_files
from shardwise.components.predict.probe import probe_hook
from shardwise.components.tables import read_table
from shardwise.components.train.encoder import Encoder
from shardwise.components.train.examples import Examples
from shardwise.config.changes import storable
from shardwise.config.sections.ingest import LAYOUT_SETTINGS, VALUE_SETTINGS
from shardwise.flows.stages.inputs import library_versions
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import IngestOutput, ShardOutput, TrainOutput, ValidateOutput
from shardwise.flows.stages.train.evaluation import Evaluated, Models
from shardwise.flows.stages.train.fitting import FittedTrial
from shardwise.flows.stages.train.profiling import profile_of
from shardwise.flows.stages.train.yardstick import judging_for
from shardwise.flows.units.unit import Unit

_MOST_INDICES_SHOWN = 1_000


def publish(job: Job, final: Models, evaluated: Evaluated) -> TrainOutput:
    trained = TrainOutput(
        model=final.main.forest.artifact,
        rounds=final.main.rounds,
        classes=job.output(ValidateOutput).target.classes,
        importance=_importance(job.store, final.main),
        evaluation=evaluated.evaluation,
        shards=final.main.examples.assigned_shards,
        curve=final.main.history.metrics,
        findings=tuple(finding for found in job.findings.values() for finding in found),
        config=storable(job.config),
    )
    decision = evaluated.decided.decision
    for_new_rows = {
        "profile": profile_of(job, final.main, trained.importance, decision),
        "judging": judging_for(job.config, job.output(ValidateOutput).target.task, final.main.census.baseline),
    }
    spec = _model_spec(job, final.main.examples, decision).model_copy(update=for_new_rows)
    forests = [each.forest.artifact for each in (final.main, *final.quantiles)]
    return trained.model_copy(update={"files": folder_files(job.store, spec, forests, _texts(job, spec, trained))})


def _importance(store: Store, fitted: FittedTrial) -> dict[str, float]:
    """Return each feature's share of the total gain, the largest first. Of sparse indices, only those with the most."""
    encoder, gains = Encoder(fitted.examples.features, partial(read_table, store)), fitted.forest.gain
    total, shares = sum(gains) or 1, defaultdict[str, float](float)
    for name, gain in zip(encoder.subjects, gains, strict=True):
        shares[name] += gain / total
    ranked = sorted(shares.items(), key=lambda pair: -pair[1])
    return dict([pair for pair in ranked[:_MOST_INDICES_SHOWN] if pair[1]] if encoder.is_sparse else ranked)


def _model_spec(job: Job, examples: Examples, decision: Decision) -> ModelSpec:
    config, ingested, sharded = job.config, job.output(IngestOutput), job.output(ShardOutput)
    inputs = [*job.output(ValidateOutput).features, *filter(None, [config.columns.exposure])]
    spare = [n for n in training_only(config, [*ingested.columns, *sharded.columns], inputs) if n in ingested.columns]
    if sharded.transforms.hook and spare:
        arguments = {"piece": ingested.pieces[0], "schema": ingested.columns, "transforms": sharded.transforms}
        probe = Unit("hook probe", probe_hook, arguments | {"candidates": spare, "features": inputs})
        spare = list(job.executor.run_one(probe).columns)
    return ModelSpec(
        ingest=config.ingest.model_dump(include=LAYOUT_SETTINGS | VALUE_SETTINGS, exclude_defaults=True),
        notation=ingested.notation.model_copy(update={"text_nulls": ()} if ingested.has_types else {"trim": True}),
        source_columns=ingested.columns,
        training_only=tuple(spare),
        transforms=sharded.transforms,
        features=examples.features,
        target=examples.selection.target,
        decision=decision,
        exposure=config.columns.exposure,
        quantiles=config.train.quantiles,
    )


def _texts(job: Job, spec: ModelSpec, trained: TrainOutput) -> dict[str, str]:
    config, ingested = job.config, job.output(IngestOutput)
    evaluation = trained.evaluation
    metrics = {"metrics": evaluation.metrics, "baseline": evaluation.baseline}
    metrics |= evaluation.results.model_dump(exclude_none=True)
    card = model_card(
        config, spec, ingested.files, job.rows, trained.rounds, trained.evaluation, trained.findings, library_versions()
    )
    return {"metrics.json": json.dumps(metrics, indent=1), "README.md": card}
