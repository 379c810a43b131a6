"""Train: fit encoders, bin, boost in checkpointed stretches, evaluate, and write the model folder."""

from collections import Counter
from collections.abc import Sequence
from math import ceil

from shardwise.artifacts import Artifact
from shardwise.components.evaluate.scoring import Evaluation, measure_model, score_shard
from shardwise.components.split.assign import Portion
from shardwise.components.train.bins import Examples
from shardwise.components.train.categories import MAX_TARGET_CLASSES, Feature, Mode, fit_categories
from shardwise.components.train.parameters import part_parameters
from shardwise.components.train.selection import Selection
from shardwise.config.parameters import canonical
from shardwise.config.root import Config
from shardwise.config.sections.train import SampleConfig
from shardwise.errors import ShardwiseError
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import Divided, Sharded, Trained, Validated
from shardwise.flows.stages.shapes import category_mode, exact_shape
from shardwise.flows.stages.train.binning import bin_whole, share_edges
from shardwise.flows.stages.train.boosting import grow_forest, resume_warnings
from shardwise.flows.stages.train.publishing import publish
from shardwise.flows.units.unit import Unit

_MAX_ROWS = 2**31 - 1
_COLUMNS_A_UNIT = 4
_MOST_ENCODER_UNITS = 16


def train(job: Job) -> Trained:
    config, validated, divided = job.config, job.output(Validated), job.output(Divided)
    gains = _gains(config, validated)
    job.add_findings(resume_warnings(config))
    shape = exact_shape(job)
    fit = job.executor.fit(shape)
    if shape.sampled(fit.fraction).train_rows > _MAX_ROWS:
        message = f"LightGBM takes at most {_MAX_ROWS:,} rows, and there are {shape.train_rows:,.0f} to train on."
        raise ShardwiseError(message, "Set train.sample.", kind="limit")
    asked = config.train.sample
    sample = asked if isinstance(asked, SampleConfig) else SampleConfig(fraction=fit.fraction)
    shards = job.output(Sharded).shards
    portions = tuple(Portion(shard=s.artifact, assignment=a) for s, a in zip(shards, divided.assignments, strict=True))
    selection = Selection(
        target=validated.target, weight=config.columns.weight, query=config.columns.query, sample=sample
    )
    examples = Examples(portions=portions, selection=selection, features=_fit_features(job, portions, selection))

    sources = [*validated.features, *(f.column for f in examples.features for _ in f.outputs[1:])]
    binning, boosting = part_parameters(config.train.params, validated.target, len(validated.features), len(sources))
    prepared = (share_edges if job.executor.is_distributed else bin_whole)(job, examples, binning, shape, fit)
    job.count_rows(sampled_out=divided.splits["train"].rows - prepared.rows)
    forest, rounds = grow_forest(job, examples, prepared, binning, boosting)
    evaluation = _evaluate(job, examples, forest.artifact, prepared.prior, gains)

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
    return publish(job, examples, trained)


def _gains(config: Config, validated: Validated) -> list[float]:
    """Return the gain of each ranking label, or raise if a label has none."""
    if validated.target.task != "ranking":
        return []
    given = canonical(config.train.params).get("label_gain", [2**grade - 1 for grade in range(31)])
    gains = [float(gain) for gain in (given if isinstance(given, list) else str(given).split(","))]
    label = validated.target.label
    grades = [value for value in validated.labels or () if value not in ("true", "false")]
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
    fitted = {feature.column: feature for result in job.executor.run(units) for feature in result.features}
    return tuple(fitted.get(name) or Feature(column=name, type=types[name]) for name in names)


def _evaluate(job: Job, examples: Examples, model: Artifact, prior: list[float], gains: list[float]) -> Evaluation:
    selection = examples.selection.model_copy(update={"sample": SampleConfig()})  # Held-out rows all count.
    shared = {"selection": selection, "features": examples.features, "model": model, "prior": prior, "gains": gains}
    context = {"threads": max(1, job.executor.machines()[0].threads // len(examples.portions))}
    units = [
        Unit(
            f"scores {index}", score_shard, {"portion": portion} | shared, context, share=0.05 / len(examples.portions)
        )
        for index, portion in enumerate(examples.portions, start=1)
    ]
    return job.executor.run_one(
        Unit("metrics", measure_model, {"scored": list(job.executor.run(units)), "target": selection.target})
    )
