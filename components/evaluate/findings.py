"""Notice a model that is not worth its metrics, or metrics that are not worth believing."""

from collections.abc import Iterator, Mapping, Sequence
from math import ceil, sqrt
from typing import Any

from shardwise.components.evaluate.deciding import Decided
from shardwise.components.evaluate.measured import Judged, Measured
from shardwise.components.train.history import History
from shardwise.components.train.parameters import bags
from shardwise.config.parameters import canonical, is_on
from shardwise.config.sections.train import ThresholdGoal
from shardwise.errors import as_setting, counted, listing
from shardwise.figures import spell_figure, spell_like
from shardwise.metrics.table import metric
from shardwise.records import Finding, Task

Splits = Mapping[Judged, Measured]

_FEWEST_ROWS, _FEWEST_OF_A_CLASS, _FEWEST_GROUPS = 100, 25, 10
_FEWEST_SEGMENT_ROWS = 30
_FIRST_FEW_ROUNDS = 5
# Boosting is still improving if its last tenth brought this share of all that it gained.
_LATE_GAIN = 0.01
# A gap between valid and test must be this many times its own 95% margin, and this share of the gain over a constant.
_GAP_MARGINS, _GAP_SHARE = 1.5, 0.2


def uncalibrated(given: Mapping[str, Any], task: Task) -> Iterator[Finding]:
    params = canonical(given)
    shares = {float(params.get(f"{side}_bagging_fraction", 1)) for side in ("pos", "neg")}
    objective = str(params.get("objective", task))
    causes = {
        "scale_pos_weight": objective == "binary" and float(params.get("scale_pos_weight", 1)) != 1,
        "is_unbalance": is_on(params.get("is_unbalance")) and (objective == "binary" or "ov" in objective),
        "neg_bagging_fraction": bags(params) and len(shares) > 1,
    }
    if cause := next((name for name, is_set in causes.items() if is_set), None):
        fix = f"Set {as_setting('train.calibrate', True)}" if task == "binary" else "Remove it"
        message = (
            f"train.params.{cause} weighs the classes unequally, so the probabilities will be uncalibrated: they rank "
            f"the rows, but are not the chances that they seem. {fix} if they are to be read as such."
        )
        yield Finding(code="uncalibrated", message=message)


def few_test_rows(
    splits: Splits, rows_by_class: Mapping[str, int], groups: int | None, asked: Sequence[str]
) -> Iterator[Finding]:
    test = splits.get("test")
    if not test:
        return
    rarest = min(rows_by_class, key=rows_by_class.__getitem__, default=None)
    undefined = [name for name in asked if name not in test.metrics]
    if rarest is not None and rows_by_class[rarest] < _FEWEST_OF_A_CLASS:
        few = f"{counted(rows_by_class[rarest], 'row')} of the class {rarest!r}"
    elif groups is not None and groups < _FEWEST_GROUPS:
        few = counted(groups, "group")
    elif test.rows < _FEWEST_ROWS or undefined:
        few = counted(test.rows, "row")
    else:
        return
    lost = f" They do not define {listing(undefined)}." if undefined else ""
    fix = "Judge by the folds." if "folds" in splits else f"Set {as_setting('split.folds', 5)}, to judge by far more."
    yield Finding(code="few_test_rows", message=f"The test split has {few}: too few to judge by.{lost} {fix}")


def no_better_than_constant(splits: Splits, names: Sequence[str]) -> Iterator[Finding]:
    """It is clearly worse in one of the metrics, or clearly better in none. The valid rows do not count."""
    cases = [(split, name) for split in reversed(list(splits)) for name in names if name in splits[split].gains]
    worse = [(split, name) for split, name in cases if splits[split].is_clearly_worse_than_constant(name)]
    is_better = any(splits[split].is_clearly_better_than_constant(name) for split, name in cases)
    if not cases or (is_better and not worse):
        return
    split, name = (worse or cases)[0]
    fix = (
        "Check that the features bear on the label. If they do, look for overfitting, or for drift between the splits."
    )
    message = (
        f"The model is {'worse' if worse else 'not clearly better'} than a constant prediction: on the "
        f"{'test rows' if split == 'test' else 'folds'}, its {_beside_constant(splits[split], name)}. {fix}"
    )
    yield Finding(code="no_better_than_constant", message=message)


def valid_test_gap(splits: Splits, name: str, task: Task) -> Iterator[Finding]:
    valid, test = splits.get("valid"), splits.get("test")
    if not valid or not test or name not in valid.metrics or name not in test.intervals:
        return
    direction, (low, high) = metric(name, task).direction, test.intervals[name]
    gap = direction * (valid.metrics[name] - test.metrics[name])
    margin = (high - low) / 2 * sqrt(1 + test.rows / valid.rows)
    if gap > _GAP_MARGINS * margin and gap > _GAP_SHARE * abs(valid.metrics[name] - valid.baseline[name]):
        message = (
            f"The model is far better on the valid rows than on the test rows: {name} "
            f"{spell_like(valid.metrics[name], (low, high))} against {spell_figure(test.metrics[name], (low, high))}. "
            "Expect the test figure. Few valid rows flatter by chance, since they chose the round. "
            "If the test rows are later or from elsewhere, choose the valid rows likewise."
        )
        yield Finding(code="valid_test_gap", message=message)


def about_rounds(subject: str, history: History, kept: int, most: int) -> Iterator[Finding]:
    sign = 1 if history.higher_is_better else -1
    scores = [sign * value for value in history.watched(history.rounds) if value is not None]
    if len(scores) < 2:
        return
    before_last_tenth = max(scores[: -ceil(len(scores) / 10)])
    is_improving = max(scores) - before_last_tenth > _LATE_GAIN * (max(scores) - scores[0])
    if history.rounds == most and is_improving:
        message = (
            f"{subject} was still improving at its last round, {most:,}. "
            f"Set {as_setting('train.rounds', max(300, 3 * most))}, and boosting carries on from there."
        )
        yield Finding(code="still_improving", message=message)
    elif kept <= _FIRST_FEW_ROUNDS and kept < history.rounds:
        message = (
            f"{subject} keeps only {counted(kept, 'round')}: after that, {next(iter(history.metrics))} on the valid "
            "rows got no better. Either there is little to learn, the valid rows are too few or unlike the training "
            "rows, or the steps are too large: then lower train.params.learning_rate, and any scale_pos_weight."
        )
        yield Finding(code="stopped_early", message=message)


def weak_segments(
    segments: Mapping[str, Mapping[str, Measured]], splits: Splits, names: Sequence[str]
) -> Iterator[Finding]:
    """A metric in which the whole is worse than a constant says nothing about a part. Nor do rows of one class."""
    telling = [name for name in names if not any(each.is_clearly_worse_than_constant(name) for each in splits.values())]
    every_metric = {name for each in splits.values() for name in each.metrics}
    for column, by_value in segments.items():
        weak = []
        for value, measured in by_value.items():
            worse = [name for name in telling if measured.is_clearly_worse_than_constant(name)]
            has_one_class = "average_precision" in every_metric and "auc" not in measured.metrics
            if worse and measured.rows >= _FEWEST_SEGMENT_ROWS and not has_one_class:
                weak.append(
                    f"{value!r} ({counted(measured.rows, 'row')}), where its {_beside_constant(measured, worse[0])}"
                )
        if weak:
            others = f"; and for {len(weak) - 3} more" if len(weak) > 3 else ""
            message = (
                f"By {column!r}, the model is clearly worse than a constant prediction for {'; for '.join(weak[:3])}"
                f"{others}. Do not rely on it there, or give it features and training rows that cover those."
            )
            yield Finding(code="weak_segment", column=column, message=message)


def threshold_unmet(goal: object, decided: Decided, splits: Splits) -> Iterator[Finding]:
    if not isinstance(goal, ThresholdGoal):
        return
    if decided.meets_goal:
        yield from _threshold_not_carried_over(goal, splits.get("test"))
        return
    if goal.precision:
        message = (
            f"No threshold reaches a precision of {goal.precision:g}. The one chosen comes nearest, with a precision "
            f"of {decided.precision:.2f} and a recall of {decided.recall:.2f}. Lower train.threshold.precision."
        )
    else:
        message = "At these costs it is cheapest to flag no row, so the threshold is 1. Check train.threshold.cost."
    yield Finding(code="threshold_unmet", message=message)


def _threshold_not_carried_over(goal: ThresholdGoal, test: Measured | None) -> Iterator[Finding]:
    if not test or "recall" not in test.metrics:
        return
    name, wanted = ("recall", goal.recall) if goal.recall else ("precision", goal.precision or 0)
    value, span = test.metrics[name], test.intervals.get(name)
    if all(test.metrics[each] == test.baseline[each] for each in ("precision", "recall")):
        outcome = "it flags every one of them"
    elif (span[1] if span else value) < wanted:
        outcome = f"their {name} is {spell_figure(value, span)}"
    else:
        return
    message = (
        f"The threshold meets its goal on the rows that it was fitted on, but not on the test rows: {outcome}. "
        "Those rows are too few or unlike these, or the model's scores are unlike those of the folds' models."
    )
    yield Finding(code="threshold_unmet", message=message)


def _beside_constant(measured: Measured, name: str) -> str:
    span = measured.intervals.get(name)
    return (
        f"{name} is {spell_figure(measured.metrics[name], span)}, against {spell_like(measured.baseline[name], span)}"
    )
