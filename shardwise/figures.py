"""A model's results as tables of text, for the terminal, the model card and the dashboard alike."""

import json
from collections.abc import Iterator, Mapping, Sequence
from math import floor, log10
from typing import NamedTuple

from shardwise.errors import counted, listing, spell_number, spell_seconds
from shardwise.metrics.table import direction_of
from shardwise.reporting import Blend, Figures, Interval, Release, Results, SearchTrial, StageStatus, Tuning

BySplit = Mapping[str, Mapping[str, float]]

_MOST_CLASSES = 20
_METRICS_ACROSS = 4
_LONGEST_NAME = 48


class Table(NamedTuple):
    title: str
    rows: Sequence[Sequence[str]]
    """The first holds the columns' names."""
    note: str = ""


def spell_like(value: float | None, interval: Interval | None) -> str:
    """Give a number the digits that the interval supports: those of one or two figures of its margin."""
    if value is None or interval is None or interval[0] == interval[1]:
        return spell_number(value)
    margin = (interval[1] - interval[0]) / 2
    decimals = -floor(log10(margin / 3))
    if abs(value) <= 1:  # Or 0.6 would read as a perfect 1.
        decimals = max(1, decimals)
    if decimals > 9 or abs(value) > 1e15:
        return spell_number(value)
    return f"{round(value, decimals) + 0:,.{max(0, decimals)}f}"  # Adding zero turns -0.0 into 0.0.


def spell_figure(value: float | None, interval: Interval | None) -> str:
    if value is None or interval is None:
        return spell_number(value)
    return "{} ({} to {})".format(*(spell_like(number, interval) for number in (value, *interval)))


def spell_limit(metric: str, limit: float) -> str:
    return f"at {'least' if direction_of(metric) > 0 else 'most'} {limit:g}"


def spell_units(stage: StageStatus) -> str:
    """A stage makes its units as it goes, so a total would say nothing of what is left."""
    return f"{counted(stage.done, 'unit')} done" + (f" ({stage.reused:,} reused)" if stage.reused else "")


def headline_first(names: Sequence[str], results: Results) -> list[str]:
    return sorted(names, key=lambda name: name != results.headline)


def result_tables(metrics: BySplit, baseline: BySplit, results: Results) -> Iterator[Table]:
    if metrics:
        yield _by_split(metrics, baseline, results)
    if results.folds:
        yield _by_fold(metrics.get("folds", {}), results)
    if results.classes:
        yield _by_class(results.classes, "test" if "test" in metrics else "valid")
    judged = next((split for split in ("test", "folds") if split in metrics), "valid")
    for column, segments in (results.segments or {}).items():
        yield _by_segment(f"By {_shortened(column)} ({judged})", segments, results)


def describe_tuning(tuning: Tuning) -> Iterator[str]:
    progress, best = f"Tuning: {tuning.done:,} of {counted(tuning.trials, 'trial')} done.", tuning.best
    if not best:
        yield progress
        return
    where = "the folds" if tuning.judged_on == "folds" else "the valid rows"
    score = f"{tuning.metric} {spell_number(best.score)} on {where}"
    yield f"{progress} The best is trial {best.number}, with {score}. To train it alone, with no search:"
    yield "  train:"
    for key, value in best.settings.items():
        yield f"    {key.removeprefix('train.')}: {value if isinstance(value, str) else on_one_line(value)}"


def describe_blend(blend: Blend) -> str:
    if blend.models == 1:
        return "Blend: none was better than the best trial's model alone."
    weights = listing((f"{number} ({weight:.0%})" for number, weight in blend.weights.items()), len(blend.weights))
    trials = f", of the trials {weights}" if len(blend.weights) > 1 else ""
    cost = f"Scoring takes about {blend.slower:g} times as long as with one"
    return f"Blend: {counted(blend.models, 'model')} in one{trials}. {cost}."


def describe_release(name: str, release: Release) -> str:
    return f"{'promoted' if release.promoted else 'not promoted'} to {name}@{release.alias}. {release.reason}"


def trials_table(trials: Sequence[SearchTrial], tuning: Tuning) -> Table:
    names = list(trials[0].params)
    rows = [["trial", "state", tuning.metric, "rounds", "time", *names]]
    for trial in trials:
        is_best = tuning.best is not None and tuning.best.number == trial.number
        cells = ["best" if is_best else trial.state, spell_number(trial.score), f"{trial.rounds or ''}"]
        values = [on_one_line(trial.params[name]) for name in names]
        rows.append([str(trial.number), *cells, spell_seconds(trial.seconds), *values])
    return Table("Trials", rows)


def on_one_line(value: object) -> str:
    """As YAML. LightGBM's names need no quotes."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {json.dumps(each)}" for name, each in value.items()) + "}"
    return json.dumps(value)


def _by_split(metrics: BySplit, baseline: BySplit, results: Results) -> Table:
    intervals = results.intervals or {}
    judged = next(split for split in ("test", "folds", "valid") if split in metrics)
    splits = [f"{split} (flattering)" if split in (results.flattered or ()) else split for split in metrics]
    rows = [["", *splits, f"constant prediction ({judged})"]]
    for name in headline_first(list(dict.fromkeys(n for each in metrics.values() for n in each)), results):
        span = intervals.get(judged, {}).get(name)
        own = {split: intervals.get(split, {}).get(name) for split in metrics}
        cells = [
            spell_figure(values.get(name), own[split]) if own[split] else spell_like(values.get(name), span)
            for split, values in metrics.items()
        ]
        rows.append([name, *cells, spell_like(baseline[judged].get(name), span)])
    notes = []
    if results.resampled:
        whole = "" if results.resampled == "rows" else "whole "
        notes.append(f"In brackets: 95% intervals, from resampling {whole}{results.resampled}.")
    if results.threshold is not None:
        notes.append(f"A row is positive from a probability of {results.threshold:.4g}.")
    if results.flattered:
        notes.append("The flattering figures chose among the trials: expect new rows to do a little worse.")
    if results.refit_from:
        notes.append("The valid figures are of the model before it was refitted on those rows too.")
    return Table("Metrics", rows, " ".join(notes))


def _by_fold(mean: Mapping[str, float], results: Results) -> Table:
    folds = results.folds or []
    names = headline_first(list(dict.fromkeys(name for fold in folds for name in fold.metrics)), results)
    names = names[:_METRICS_ACROSS]
    spans = {name: next((fold.intervals[name] for fold in folds if name in fold.intervals), None) for name in names}

    def cells(values: Mapping[str, float]) -> list[str]:
        return [spell_like(values.get(name), spans[name]) for name in names]

    rows = [["fold", "rows", "rounds", *names]]
    rows += [[str(fold.fold), f"{fold.rows:,}", f"{fold.rounds:,}", *cells(fold.metrics)] for fold in folds]
    if results.fold_spread:
        rows += [["mean", "", "", *cells(mean)], ["standard deviation", "", "", *cells(results.fold_spread)]]
    return Table("Folds", rows)


def _by_class(classes: Mapping[str, Figures], split: str) -> Table:
    shown = sorted(classes, key=lambda name: -classes[name].rows)[:_MOST_CLASSES]
    rows = [["class", "rows", *classes[shown[0]].metrics]]
    for name in shown:
        figures = (f"{value:.2f}" for value in classes[name].metrics.values())
        rows.append([_shortened(name), f"{classes[name].rows:,}", *figures])
    note = f"These are the commonest of {len(classes):,} classes." if len(classes) > len(shown) else ""
    return Table(f"By class ({split})", rows, note)


def _by_segment(title: str, segments: Mapping[str, Figures], results: Results) -> Table:
    name = results.headline or ""
    rows = [["segment", "rows", name, "constant prediction"]]
    for value, figures in segments.items():
        span = figures.intervals.get(name)
        figure = spell_figure(figures.metrics.get(name), span)
        if figure and span is None:
            figure += " (no interval)"
        constant = spell_like(figures.baseline.get(name), span)
        rows.append([_shortened(value), f"{figures.rows:,}", figure or "not defined", constant])
    return Table(title, rows)


def _shortened(name: str) -> str:
    line = " ".join(name.splitlines())
    return line if len(line) <= _LONGEST_NAME else f"{line[: _LONGEST_NAME - 3]}..."
