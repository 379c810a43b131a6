"""Tell which columns of new rows have moved from the training rows: by more than chance, and by enough to matter."""

from collections.abc import Iterator, Sequence
from math import floor, inf, log10, nextafter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwise.components.evaluate.profile import Profile, Spread, as_profiled
from shardwise.components.tables import Vector
from shardwise.records import Finding

_FEWEST_ROWS = 30
_ROWS_A_BATCH = 2_000
"""A larger batch is sampled."""
_FALSE_ALARMS = 1e-3
"""The chance that any column of like rows is named."""
_LEAST_DISTANCE = 0.1
_LEAST_WEIGHED = 0.02
"""Of the distance times the importance, where that of an average feature is 1."""
_MOST_NAMED = 10
_SCORES = " scores"


class _Moved(NamedTuple):
    distance: float
    """The share of the rows that would have to change bins."""
    description: str


class Drift:
    def __init__(self, profile: Profile, classes: Sequence[str], condition: str | None) -> None:
        """`condition` is the filter that the training rows passed."""
        self._profile, self._classes = profile, classes
        self._advice = "Check its source, or retrain."
        if condition:
            self._advice += f" Training kept only the rows where {condition}."
        self._spreads = profile.columns | ({_SCORES: profile.scores} if profile.scores else {})
        self._counts = {name: np.zeros(len(spread.bins)) for name, spread in self._spreads.items()}
        self._rows = self._sampled = 0

    def add(self, table: pa.Table, scores: Vector) -> None:
        if not len(table) or not self._spreads:
            return
        rows = np.random.default_rng(self._rows).choice(len(table), min(len(table), _ROWS_A_BATCH), replace=False)
        sample = table.select(list(self._profile.columns)).take(rows)
        for name, spread in self._spreads.items():
            column = as_profiled(scores[rows], self._classes) if name == _SCORES else sample[name]
            counts = np.bincount(spread.bins.place(column), minlength=len(spread.bins))
            self._counts[name] += counts * len(table) / len(rows)
        self._rows += len(table)
        self._sampled += len(rows)

    def __iter__(self) -> Iterator[Finding]:
        """The one that matters most comes first."""
        if self._rows < _FEWEST_ROWS:
            return
        importance = self._profile.importance
        moved = {name: found for name in self._spreads if (found := self._moved(name))}
        weighed = {name: each.distance * importance.get(name, 0) * len(importance) for name, each in moved.items()}
        named = sorted((name for name in moved if weighed[name] >= _LEAST_WEIGHED), key=lambda name: -weighed[name])
        for name in named[:_MOST_NAMED]:
            weight = f"It has {importance[name]:.0%} of the model's gain"
            message = f"{name!r} has moved: {moved[name].description} in training. {weight}. {self._advice}"
            yield Finding(code="drift", column=name, message=message)
        if _SCORES in moved:
            message = f"The model's scores have moved: {moved[_SCORES].description} of its held-out rows."
            yield Finding(code="drift", message=message)

    def _moved(self, name: str) -> _Moved | None:
        spread = self._spreads[name]
        now, then = self._counts[name] / self._rows, np.array(spread.shares)
        distance = float(np.abs(now - then).sum() / 2)
        if distance < _LEAST_DISTANCE:
            return None
        # New rows may be a few whole groups, which tell less than as many rows at random.
        group_rows = min(self._profile.group_rows, self._rows)
        rows = min(self._sampled, self._rows / (1 + (group_rows - 1) * spread.likeness))
        if _chance_of(np.array([now * rows, then * spread.rows])) > _FALSE_ALARMS / len(self._spreads):
            return None
        return _Moved(distance, _describe(spread, now, then))


def _chance_of(counts: Vector) -> float:
    """The G-test: how likely two rows of counts are to differ so much, if they have the same source."""
    from scipy.special import chdtrc, rel_entr

    counts = counts[:, counts.sum(0) > 0]
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    return float(chdtrc(counts.shape[1] - 1, 2 * rel_entr(counts, expected).sum()))


def _describe(spread: Spread, now: Vector, then: Vector) -> str:
    """Give the one statement about the rows whose share has risen most."""
    bins, both = spread.bins, np.column_stack([now, then])
    statements = {"are missing": both[-1], "have a value": 1 - both[-1]}
    if bins.values is None:
        for place, edge in enumerate(bins.edges):
            higher, lower, value = "above", "at most", edge
            if nextafter(edge, inf) in bins.edges:  # It lies just below a common value.
                higher, lower, value = "at least", "below", bins.edges[place + 1]
            spelled = _spell_edge(value, bins.edges)
            statements[f"are {higher} {spelled}"] = both[place + 1 : -1].sum(0)
            statements[f"are {lower} {spelled}"] = both[: place + 1].sum(0)
    elif bins.values:
        statements |= {f"are {value!r}": shares for value, shares in zip(bins.values, both, strict=False)}
        statements["have a rare or new value"] = both[-2]
    statement, (new, old) = max(statements.items(), key=lambda pair: pair[1][0] - pair[1][1])
    return f"{new:.0%} of the rows {statement}, against {old:.0%}"


def _spell_edge(value: float, edges: Sequence[float]) -> str:
    """Keep three digits of the distance to the nearest other edge: a date such as 20240131 needs all of its own."""
    others = [abs(edge - value) for edge in edges if edge not in (value, nextafter(value, -inf))]
    distance = min([*others, abs(value) or 1])
    rounded = value if value.is_integer() else round(value, 2 - floor(log10(distance)))
    return f"{rounded + 0.0:.15g}"  # Adding zero turns -0.0 into 0.0.
