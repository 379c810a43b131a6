"""A model's results as tables of text, for the terminal, the model card and the dashboard alike."""

from collections.abc import Iterator, Mapping, Sequence
from math import floor, log10
from typing import NamedTuple

from shardwise.errors import spell_number
from shardwise.reporting import Figures, Interval, Results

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
    if decimals > 9 or abs(value) > 1e15:
        return spell_number(value)
    return f"{round(value, decimals) + 0:,.{max(0, decimals)}f}"  # Adding zero turns -0.0 into 0.0.


def spell_figure(value: float | None, interval: Interval | None) -> str:
    if value is None or interval is None:
        return spell_number(value)
    return "{} ({} to {})".format(*(spell_like(number, interval) for number in (value, *interval)))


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


def _by_split(metrics: BySplit, baseline: BySplit, results: Results) -> Table:
    intervals = results.intervals or {}
    judged = next(split for split in ("test", "folds", "valid") if split in metrics)
    rows = [["", *metrics, f"constant prediction ({judged})"]]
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
        cells = (
            spell_figure(figures.metrics.get(name), span) or "not defined",
            spell_like(figures.baseline.get(name), span),
        )
        rows.append([_shortened(value), f"{figures.rows:,}", *cells])
    return Table(title, rows)


def _shortened(name: str) -> str:
    line = " ".join(name.splitlines())
    return line if len(line) <= _LONGEST_NAME else f"{line[: _LONGEST_NAME - 3]}..."
