"""What a formula is given: some held-out rows, with what was true of them and what was predicted."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from shardwise.records import Record

Array = npt.NDArray[Any]

BLOCKS = 512
"""Rows are summed by block, and intervals resample the blocks. A group is never in two."""


class Definitions(Record):
    """The settings that are part of a metric's meaning."""

    levels: tuple[float, ...] = ()
    """Of the predicted quantiles, rising."""
    tweedie_power: float = 1.5
    gains: tuple[float, ...] = ()
    """Of each ranking label."""


@dataclass(frozen=True)
class Outcomes:
    labels: Array
    """Numbers, or each class's place."""
    weights: Array
    blocks: Array
    scores: Array
    """A number, the positive class's probability, or a column for each class's."""
    chosen: Array
    """The place of the predicted class."""
    quantiles: Array
    """A column for each level."""
    queries: Array
    """Equal for neighbours that are ranked together."""
    centre: float
    """Any one label, the same for all rows that are measured together. Squares are taken about it, to keep digits."""
    definitions: Definitions
    is_constant: bool = False
    """Whether these are the constant prediction's."""

    def total(self, amounts: Array | float, cells: Array | int = 0, width: int = 1) -> Array:
        """Return the weighted sums, with a row for each block and a column for each of `width` cells."""
        sums = np.bincount(self.blocks * width + cells, self.weights * amounts, BLOCKS * width)
        return sums.reshape(BLOCKS, width)

    @cached_property
    def weight(self) -> Array:
        return self.total(1)

    @cached_property
    def ranking(self) -> "Ranking":
        return Ranking(self)


class Ranking:
    """The rows of each query in the order of their scores. Rows with equal scores make a tie."""

    def __init__(self, rows: Outcomes) -> None:
        opens_query = _differs_from_previous(rows.queries)
        self._starts = np.flatnonzero(opens_query)
        self._query = np.cumsum(opens_query) - 1
        order = np.lexsort((-rows.scores, self._query))
        opens_tie = opens_query | _differs_from_previous(rows.scores[order])
        self._tie = np.cumsum(opens_tie) - 1
        self._tie_start = np.flatnonzero(opens_tie)[self._tie]
        self.labels = rows.labels[order].astype(np.intp)
        self.ranks = np.arange(len(order)) - self._starts[self._query] + 1
        self.place_in_tie = np.arange(len(order)) - self._tie_start
        self.tie_sizes = self.sum_in_tie(np.ones(len(order)))
        self.query_blocks = rows.blocks[self._starts]
        self.query_weights = self.sum_by_query(rows.weights) / np.bincount(self._query)

    def sum_by_query(self, amounts: Array) -> Array:
        return np.bincount(self._query, amounts)

    def sum_in_tie(self, amounts: Array) -> Array:
        sums: Array = np.bincount(self._tie, amounts)[self._tie]
        return sums

    def sum_above_tie(self, amounts: Array) -> Array:
        before = np.cumsum(amounts) - amounts
        above: Array = before[self._tie_start] - before[self._starts[self._query]]
        return above

    def best_first(self, amounts: Array) -> Array:
        ordered: Array = amounts[np.lexsort((-amounts, self._query))]
        return ordered


def _differs_from_previous(values: Array) -> Array:
    differs: Array = np.append(True, values[1:] != values[:-1])
    return differs
