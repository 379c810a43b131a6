"""The two kinds of formula. Each adds up over shards, and can be taken again on any resampling of the blocks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from shardwise.metrics.outcomes import BLOCKS, Array, Outcomes

TINY = float(np.finfo(np.float64).eps)


class Sums(NamedTuple):
    """A metric that follows from a few sums over the rows."""

    by_block: Callable[[Outcomes], Array]
    value: Callable[[Array], Array]
    """Takes the sums along its last axis."""


class Steps(NamedTuple):
    """A threshold falls from score to score, along the last axis. All are weights of rows."""

    hits: Array
    """The positive rows that this step flags."""
    alarms: Array
    """The negative ones."""
    hits_so_far: Array
    alarms_so_far: Array
    positives: Array
    negatives: Array

    @classmethod
    def of(cls, hits: Array, alarms: Array) -> "Steps":
        """Make a whole curve."""
        totals = hits.sum(-1, keepdims=True), alarms.sum(-1, keepdims=True)
        return cls(hits, alarms, hits.cumsum(-1), alarms.cumsum(-1), *totals)

    @property
    def recall(self) -> Array:
        return self.hits_so_far / self.positives

    @property
    def false_positive_rate(self) -> Array:
        return self.alarms_so_far / self.negatives

    @property
    def precision(self) -> Array:
        return share(self.hits_so_far, self.hits_so_far + self.alarms_so_far)


class Area(NamedTuple):
    """A metric that needs the rows in the order of their scores."""

    by_step: Callable[[Steps], Array]


def mean_of(term: Callable[[Outcomes], Array]) -> Sums:
    return Sums(lambda rows: np.hstack([rows.total(term(rows)), rows.weight]), ratio)


def mean_over_queries(term: Callable[[Outcomes], Array]) -> Sums:
    """A query's weight is the mean of its rows'."""

    def by_block(rows: Outcomes) -> Array:
        blocks, weights = rows.ranking.query_blocks, rows.ranking.query_weights
        return np.column_stack([np.bincount(blocks, weights * each, BLOCKS) for each in (term(rows), 1)])

    return Sums(by_block, ratio)


def ratio(sums: Array) -> Array:
    return sums[..., 0] / sums[..., 1]


def share(part: Array, whole: Array, *, of_nothing: float = 0) -> Array:
    shares: Array = np.divide(part, whole, out=np.full(np.shape(part), float(of_nothing)), where=whole > 0)
    return shares
