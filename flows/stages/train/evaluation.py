"""Measure the fitted trials: each fold, the valid and test rows, and their segments."""

from collections.abc import Mapping, Sequence
from statistics import stdev
from typing import NamedTuple

from shardwise.components.evaluate.deciding import Decided, fit_decision
from shardwise.components.evaluate.decision import Decision
from shardwise.components.evaluate.held_out import HeldOut, ScoredShard
from shardwise.components.evaluate.measured import Evaluation, Judged, Measured, mean_of_folds
from shardwise.components.evaluate.measuring import Yardstick, measure_rows
from shardwise.components.evaluate.segments import measure_segments
from shardwise.config.metrics import headline_of
from shardwise.errors import ShardwiseError
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import ShardOutput, ValidateOutput
from shardwise.flows.stages.train.fitting import FittedTrial
from shardwise.flows.units.unit import Unit
from shardwise.records import ColumnType, Split
from shardwise.reporting import Figures, FoldFigures, Results, Whole

_TEXT: ColumnType = "text"
# Measuring so few rows takes less time than starting a second worker does.
_FEW_ROWS = 200_000


class Models(NamedTuple):
    """The trials that predict together, from the same training rows."""

    main: FittedTrial
    quantiles: Sequence[FittedTrial]

    @classmethod
    def of(cls, fitted: Sequence[FittedTrial]) -> "Models":
        return cls(fitted[-1], [each for each in fitted if each.trial.quantile])

    def held_out(self, split: Split, decision: Decision | None = None) -> HeldOut:
        shards = tuple(
            ScoredShard(
                shard=assigned.shard,
                scores=self.main.scored[place].rows[split],
                quantiles=tuple(each.scored[place].rows[split] for each in self.quantiles),
            )
            for place, assigned in enumerate(self.main.examples.assigned_shards)
            if split in self.main.scored[place].rows
        )
        return HeldOut(shards=shards, baseline=self.main.census.baseline, decision=decision or Decision())


class Evaluated(NamedTuple):
    evaluation: Evaluation
    decided: Decided
    segments: Mapping[str, Mapping[str, Measured]]


def evaluate(job: Job, final: Models, folds: Sequence[Models], yardstick: Yardstick, origin: Results) -> Evaluated:
    """`origin` tells how the model came about, and is completed here."""
    out_of_fold = [models.held_out("test") for models in folds]
    decided = _decide(job, "decision", out_of_fold or [final.held_out("valid")])
    if not decided.is_fitted:
        message = "The rows on which the threshold or the calibration is to be fitted lack a class."
        hint = "`split.method: balanced` spreads the classes, and split.folds lets every row take part."
        raise ShardwiseError(message, hint, kind="split")
    units = [fold_unit(job, models, folds, yardstick) for models in folds]
    by_fold = list(job.executor.run(units))
    # A fold that has no fitted threshold would count in its segments as if that were 0.5.
    folds_rows = [unit.arguments["held_out"] for unit in units if unit.arguments["yardstick"] == yardstick]
    valid, test = (final.held_out(split, decided.decision) for split in ("valid", "test"))

    splits: dict[Judged, Measured] = {"folds": mean_of_folds(by_fold, yardstick.task)} if folds else {}
    splits |= _measure_splits(job, valid, test, yardstick)
    for models, measured in [*zip(folds, by_fold, strict=True), (final, splits.get("valid"))]:
        models.main.listener.measured(measured.metrics if measured else {})
    segments = _measure_segments(job, [test] if test.shards else folds_rows or [valid], yardstick)
    intervals = {split: measured.intervals for split, measured in splits.items() if measured.intervals}
    results = Results(
        **origin.model_dump(exclude_none=True),
        headline=headline_of(job.config, yardstick.task),
        intervals=intervals or None,
        resampled=_resampled(job, splits),
        folds=[fold_figures(*pair) for pair in zip(folds, by_fold, strict=True)] or None,
        fold_spread=_spread(by_fold) or None,
        classes=_classes(job, splits),
        segments={c: {name: each.figures for name, each in found.items()} for c, found in segments.items()} or None,
        threshold=decided.decision.threshold,
    )
    return Evaluated(Evaluation(splits=splits, results=results), decided, segments)


def fold_unit(job: Job, models: Models, folds: Sequence[Models], yardstick: Yardstick) -> Unit[Measured]:
    """A fold is judged with the decision that the other `folds` give, and a backtest with that of the earlier ones."""
    fold = models.main.trial.fold or 0
    others = folds[:fold] if job.config.split.method == "time" else [*folds[:fold], *folds[fold + 1 :]]
    decided = _decide(job, f"fold {fold}: decision", [each.held_out("test") for each in others])
    if job.config.train.fits_threshold and not decided.is_fitted:
        yardstick = yardstick.without_threshold()
    arguments = {"held_out": models.held_out("test", decided.decision), "yardstick": yardstick}
    return Unit(f"fold {fold}: metrics", measure_rows, arguments | {"seed": 1 + fold, "charted": False})


def _decide(job: Job, name: str, held_out: Sequence[HeldOut]) -> Decided:
    settings = job.config.train
    if not settings.fits_decision or not any(each.shards for each in held_out):
        return Decided.as_given(settings.threshold, is_fitted=not settings.fits_decision)
    arguments = {"held_out": held_out, "calibrate": settings.calibrate, "threshold": settings.threshold}
    return job.executor.run_one(Unit(name, fit_decision, arguments))


def fold_figures(models: Models, measured: Measured) -> FoldFigures:
    return FoldFigures(**dict(measured.figures), fold=models.main.trial.fold or 0, rounds=models.main.rounds)


def _measure_splits(job: Job, valid: HeldOut, test: HeldOut, yardstick: Yardstick) -> dict[Judged, Measured]:
    """The valid rows chose the round, so an interval would promise too much of them."""
    wanted: dict[Judged, tuple[HeldOut, int | None]] = {"valid": (valid, None), "test": (test, 0)}
    is_tiny = job.rows.valid + job.rows.test < _FEW_ROWS
    units: dict[Judged, Unit[Measured]] = {}
    for split, (rows, seed) in wanted.items():
        if rows.shards:
            arguments = {"held_out": rows, "yardstick": yardstick, "seed": seed, "charted": True}
            units[split] = Unit(f"{split} metrics", measure_rows, arguments, is_tiny=is_tiny)
    return dict(zip(units, job.executor.run(list(units.values())), strict=True))


def _measure_segments(job: Job, held_out: Sequence[HeldOut], yardstick: Yardstick) -> dict[str, dict[str, Measured]]:
    types = job.output(ShardOutput).columns | dict.fromkeys(["_file", *job.config.columns.categorical], _TEXT)
    columns = list(dict.fromkeys(job.config.evaluate.segments)) if held_out[0].shards else []
    shared = {"held_out": held_out, "yardstick": yardstick}
    units = [
        Unit(f"segments of {column}", measure_segments, shared | {"column": column, "kind": types[column]})
        for column in columns
    ]
    return {column: found.segments for column, found in zip(columns, job.executor.run(units), strict=True)}


def _resampled(job: Job, splits: Mapping[Judged, Measured]) -> Whole | None:
    drawn, columns = [measured.resampled for measured in splits.values() if measured.resampled], job.config.columns
    if not drawn:
        return None
    if drawn[-1].by_time:
        return "spans of time"
    if columns.group:
        return "groups"
    return "queries" if columns.query else "rows"


def _spread(folds: Sequence[Measured]) -> dict[str, float]:
    names = dict.fromkeys(name for fold in folds for name in fold.metrics)
    values = {name: [fold.metrics[name] for fold in folds if name in fold.metrics] for name in names}
    return {name: stdev(some) for name, some in values.items() if len(some) > 1}


def _classes(job: Job, splits: Mapping[Judged, Measured]) -> dict[str, Figures] | None:
    target, measured = job.output(ValidateOutput).target, splits.get("test") or splits.get("valid")
    if target.task != "multiclass" or not measured or not measured.charts:
        return None
    return {
        name: Figures(rows=point["rows"], metrics={figure: point[figure] for figure in ("precision", "recall", "f1")})
        for name, point in zip(target.classes, measured.charts["classes"], strict=True)
    }
