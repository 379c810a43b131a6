"""Train: fit encoders, bin, boost in checkpointed stretches, evaluate, and write the model folder."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from math import ceil, inf
from pathlib import Path

from shardwise.artifacts import Artifact
from shardwise.components.columns import training_only
from shardwise.components.predict.card import model_card
from shardwise.components.predict.folder import ModelSpec, write_folder
from shardwise.components.predict.probe import probe_hook
from shardwise.components.split.assign import Portion
from shardwise.components.train.bins import Binned, Examples, bin_examples
from shardwise.components.train.boost import boost, resume_round, trees_of
from shardwise.components.train.categories import MAX_TARGET_CLASSES, Feature, Mode, fit_categories
from shardwise.components.train.evaluate import Evaluation, measure_model, score_shard
from shardwise.components.train.history import History, Stopping, Stretch
from shardwise.components.train.parameters import Parameters, part_parameters
from shardwise.components.train.selection import Selection
from shardwise.components.train.trees import Forest, assemble_model
from shardwise.config.models import LAYOUT_SETTINGS, VALUE_SETTINGS, Config, SampleConfig
from shardwise.config.parameters import canonical, inexact_mode
from shardwise.errors import ShardwiseError, counted
from shardwise.flows.inputs import library_versions
from shardwise.flows.job import Job, Unit
from shardwise.flows.machine import cores
from shardwise.flows.outputs import Divided, Ingested, Sharded, Trained, Validated
from shardwise.flows.shapes import category_mode, exact_shape
from shardwise.records import Finding, fingerprint

_MAX_ROWS = 2**31 - 1
_COLUMNS_A_UNIT = 4
_MOST_ENCODER_UNITS = 16
# They change how fast boosting goes and how much memory it takes, but not what it means.
_MACHINE_PARAMS = ("num_threads", "force_col_wise", "force_row_wise", "histogram_pool_size", "verbosity")


def train(job: Job) -> Trained:
    config, validated, divided = job.config, job.output(Validated), job.output(Divided)
    gains = _gains(config, validated)
    job.find(resume_warnings(config))
    shape = exact_shape(job)
    fit = job.fit(shape)
    sample = (
        config.train.sample if isinstance(config.train.sample, SampleConfig) else SampleConfig(fraction=fit.fraction)
    )
    if divided.splits["train"].rows * sample.fraction * sample.negatives > _MAX_ROWS:
        message = (
            f"LightGBM takes at most {_MAX_ROWS:,} rows, and there are {divided.splits['train'].rows:,} to train on."
        )
        raise ShardwiseError(message, "Set train.sample.", kind="limit")
    shards = job.output(Sharded).shards
    portions = tuple(Portion(shard=s.artifact, assignment=a) for s, a in zip(shards, divided.assignments, strict=True))
    selection = Selection(
        target=validated.target, weight=config.columns.weight, query=config.columns.query, sample=sample
    )
    examples = Examples(portions=portions, selection=selection, features=_fit_features(job, portions, selection))

    sources = [*validated.features, *(f.column for f in examples.features for _ in f.outputs[1:])]
    binning, boosting = part_parameters(config.train.params, validated.target, len(validated.features), len(sources))
    arguments = {"examples": examples, "params": binning, "lightgbm_version": version("lightgbm")}
    bins = Unit("bins", bin_examples, arguments, share=0.1)
    job.make_room(0 if job.is_done(bins) else shape.sampled(fit.fraction).binned_bytes)
    binned = job.one(bins)
    job.count(sampled_out=divided.splits["train"].rows - binned.rows)
    forest, rounds = _boost(job, examples, binned, boosting, fit.column_wise)
    evaluation = _evaluate(job, examples, forest.artifact, binned, gains)

    importance = Counter[str]()
    for column, gain in zip(sources, forest.gain, strict=True):
        importance.update({column: gain / (sum(forest.gain) or 1)})
    trained = Trained(
        model=forest.artifact,
        rounds=rounds,
        classes=validated.target.classes,
        importance=dict(importance.most_common()),
        evaluation=evaluation,
    )
    spec = _model_spec(job, examples)
    job.publish_model(lambda folder: _write_model(job, folder, spec, trained))
    return trained


def resume_warnings(config: Config) -> Iterator[Finding]:
    if mode := inexact_mode(canonical(config.train.params)):
        message = (
            f"With {mode}, boosting cannot be resumed to the same model, so it has no checkpoints: "
            "if interrupted it starts again from the binned data."
        )
        yield Finding(code="no_resume", message=message)


def _gains(config: Config, validated: Validated) -> list[float]:
    """Return the gain of each ranking label, or raise if a label has none."""
    if validated.target.task != "ranking":
        return []
    given = canonical(config.train.params).get("label_gain", [2**grade - 1 for grade in range(31)])
    gains = [float(gain) for gain in (given if isinstance(given, list) else str(given).split(","))]
    label, grades = (
        validated.target.label,
        [value for value in validated.labels or () if value not in ("true", "false")],
    )
    if validated.labels is None or not all(grade.isdecimal() for grade in grades):
        found = next((f"the value {grade}" for grade in grades if not grade.isdecimal()), "too many values")
        hint = "Turn it into grades with transform.derive."
        raise ShardwiseError(f"Ranking labels are whole numbers from 0, but {label!r} has {found}.", hint, kind="label")
    if (highest := max(map(int, grades), default=1)) >= len(gains):
        message = f"The ranking label {label!r} reaches {highest}, but label_gain covers only 0 to {len(gains) - 1}."
        hint = f"Give train.params.label_gain {highest + 1} values, or use transform.derive to make fewer grades."
        raise ShardwiseError(message, hint, kind="label", fix={"train.params.label_gain": list(range(highest + 1))})
    return gains


def _fit_features(job: Job, portions: Sequence[Portion], selection: Selection) -> tuple[Feature, ...]:
    config, types, names = job.config, job.output(Sharded).columns, job.output(Validated).features
    categories = [name for name in names if types[name] == "text" or name in config.columns.categorical]
    mode: Mode = category_mode(config, selection.target.task)
    if categories and mode == "target" and len(selection.target.classes) > MAX_TARGET_CLASSES:
        message = f"Target encoding makes a feature for each class, and takes at most {MAX_TARGET_CLASSES} classes."
        raise ShardwiseError(message, "Set train.categories to top.", kind="limit", fix={"train.categories": "top"})
    count = min(_MOST_ENCODER_UNITS, ceil(len(categories) / _COLUMNS_A_UNIT))
    shared = {"portions": portions, "selection": selection, "mode": mode}
    units = [
        Unit(
            f"encoders {n + 1}",
            fit_categories,
            {"columns": {c: types[c] for c in categories[n::count]}} | shared,
            share=0.05 / count,
        )
        for n in range(count)
    ]
    fitted = {feature.column: feature for result in job.run(units) for feature in result.features}
    return tuple(fitted.get(name) or Feature(column=name, type=types[name]) for name in names)


def _boost(job: Job, examples: Examples, binned: Binned, params: Parameters, column_wise: bool) -> tuple[Forest, int]:
    settings = job.config.train
    machine_params = {"num_threads": cores()} | {name: params.pop(name) for name in _MACHINE_PARAMS if name in params}
    machine_params |= {"force_col_wise": column_wise, "force_row_wise": not column_wise}
    # DART rescales earlier trees, so the model of an earlier round no longer exists.
    patience = settings.early_stopping if str(params.get("boosting")).lower() != "dart" else 0
    stopping = Stopping(rounds=settings.rounds, patience=patience, min_gain=params.pop("early_stopping_min_delta", 0))
    resumable = not inexact_mode(params)
    context = {"examples": examples, "stopping": stopping, "machine_params": machine_params}
    context |= {"seconds": settings.checkpoint_seconds if resumable else inf}
    stretches: list[Stretch] = []
    resumed_from = None
    history, after = History(), "" if resumable else fingerprint(stopping)
    while (rounds := history.outcome(stopping)) is None:
        if stretches and stretches[-1].exhausted:
            job.note(f"After round {history.rounds}, no leaf can be split any further")
            rounds = history.outcome(stopping.model_copy(update={"rounds": history.rounds}))
            break
        arguments = {"binned": binned, "params": params, "after": after}
        unit = Unit(f"boosting from round {history.rounds}", boost, arguments, context | {"earlier": tuple(stretches)})
        if resumed_from is None and not job.is_done(unit):
            resumed_from = resume_round(history.rounds, params)
            job.note(
                f"Boosting resumes from round {resumed_from:,}" if resumed_from else f"Boosting on {binned.rows:,} rows"
            )
            job.boosted(history, 0.8 / settings.rounds, resumed_from=resumed_from)
        stretches.append(job.one(unit))
        history.extend(stretches[-1])
        after = fingerprint(after, stretches[-1])
        if resumed_from is not None:
            job.boosted(history, 0.8 / settings.rounds, resumed_from=resumed_from)
    assert rounds is not None
    history.rounds = min(history.rounds, settings.rounds)
    resumed_from = history.rounds if resumed_from is None else resumed_from
    job.boosted(history, 0.8 / settings.rounds, resumed_from=resumed_from, best_round=rounds)
    job.note(f"The model keeps {counted(rounds, 'round')} of {history.rounds:,}")
    pieces = trees_of([stretch for stretch in stretches if stretch.first < rounds])
    return job.one(Unit("model", assemble_model, {"pieces": pieces, "rounds": rounds})), rounds


def _evaluate(job: Job, examples: Examples, model: Artifact, binned: Binned, gains: Sequence[float]) -> Evaluation:
    selection = examples.selection.model_copy(update={"sample": SampleConfig()})  # Held-out rows all count.
    shared = {
        "selection": selection,
        "features": examples.features,
        "model": model,
        "prior": binned.prior,
        "gains": gains,
    }
    context = {"threads": max(1, cores() // len(examples.portions))}
    units = [
        Unit(
            f"scores {index}", score_shard, {"portion": portion} | shared, context, share=0.05 / len(examples.portions)
        )
        for index, portion in enumerate(examples.portions, start=1)
    ]
    return job.one(Unit("metrics", measure_model, {"scored": list(job.run(units)), "target": selection.target}))


def _model_spec(job: Job, examples: Examples) -> ModelSpec:
    config, ingested, sharded = job.config, job.output(Ingested), job.output(Sharded)
    features = job.output(Validated).features
    spare = [n for n in training_only(config, [*ingested.columns, *sharded.columns], features) if n in ingested.columns]
    if sharded.transforms.hook and spare:
        arguments = {"piece": ingested.pieces[0], "schema": ingested.columns, "transforms": sharded.transforms}
        spare = list(
            job.one(Unit("hook probe", probe_hook, arguments | {"candidates": spare, "features": features})).columns
        )
    return ModelSpec(
        ingest=config.ingest.model_dump(include=LAYOUT_SETTINGS | VALUE_SETTINGS, exclude_defaults=True),
        notation=ingested.notation.model_copy(update={"trim": ingested.layout != "parquet"}),
        source_columns=ingested.columns,
        training_only=tuple(spare),
        transforms=sharded.transforms,
        features=examples.features,
        target=examples.selection.target,
    )


def _write_model(job: Job, folder: Path, spec: ModelSpec, trained: Trained) -> None:
    config, ingested = job.config, job.output(Ingested)
    findings = [finding for found in job.findings.values() for finding in found]
    splits = trained.evaluation.splits
    metrics = {kind: {name: getattr(each, kind) for name, each in splits.items()} for kind in ("metrics", "baseline")}
    card = model_card(
        config, spec, ingested.files, job.rows, trained.rounds, trained.evaluation, findings, library_versions()
    )
    write_folder(
        job.store, folder, spec, trained.model, {"metrics.json": json.dumps(metrics, indent=1), "README.md": card}
    )
