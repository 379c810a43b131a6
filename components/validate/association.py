"""How much a column tells of the label, judged on a sample and with no model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from shardwise.components.tables import TEXT, Vector, as_floats, codes_of, vector, whole
from shardwise.components.validate.target import Target

ENOUGH_ROWS = 100
_ENOUGH_OF_A_CLASS = 30


@dataclass(frozen=True)
class LabelledSample:
    """Random rows in random order. Sorted by a column that tells the label, neighbours have like labels."""

    rows: pa.Table
    target: Target

    def explained_by(self, name: str) -> float:
        order, same = self._neighbours(name)
        if len(order) < ENOUGH_ROWS or not self._by_chance or not self._enough_of_each_class:
            return 0
        unlike = self._unlike(order)
        if self.rows[name].type == TEXT:
            unlike = np.where(same, unlike, self._by_chance)  # Different categories are no neighbours.
        elif self.target.classes and np.count_nonzero(unlike) < len(self.target.classes):
            return 1  # Thresholds part the classes perfectly.
        return float(1 - unlike.mean() / self._by_chance)

    def best_explained_class(self, name: str) -> tuple[str, float]:
        """Return the class that the column best tells from all the others, and how well."""
        order, same = self._neighbours(name)
        labels, classes = self._labels[order].astype(np.intp), self.target.classes
        counts = np.bincount(labels, minlength=len(classes))
        is_judged = np.minimum(counts, len(labels) - counts) >= _ENOUGH_OF_A_CLASS
        if len(labels) < ENOUGH_ROWS or not is_judged.any():
            return classes[0], 0
        by_chance = 2 * counts / len(labels) * (1 - counts / len(labels))
        are_neighbours = same if self.rows[name].type == TEXT else np.ones(len(same), bool)
        differ = are_neighbours & (labels[1:] != labels[:-1])
        unlike = np.bincount(np.append(labels[1:][differ], labels[:-1][differ]), minlength=len(classes))
        mean_unlike = (unlike + by_chance * np.count_nonzero(~are_neighbours)) / len(same)
        shares = np.where(is_judged, 1 - mean_unlike / np.where(is_judged, by_chance, 1), 0)
        return classes[shares.argmax()], float(shares.max())

    def shared_within(self, name: str) -> float:
        """Return how alike the labels are of rows with the same value, unless near values tell as much."""
        order, same = self._neighbours(name)
        present = vector(self.rows[name].is_valid())[order][1:]
        if np.count_nonzero(same & present) < ENOUGH_ROWS or not self._by_chance:
            return 0
        unlike = self._unlike(order)
        within, across = (unlike[pairs & present] for pairs in (same, ~same))
        if not len(across) or (
            self.rows[name].type != TEXT and across.mean() < 2 * within.mean() + self._by_chance / 4
        ):
            return 0
        return float(1 - within.mean() / self._by_chance)

    def _neighbours(self, name: str) -> tuple[Vector, Vector]:
        column = whole(self.rows[name])
        values = codes_of(column) if column.type == TEXT else np.nan_to_num(as_floats(column), nan=-np.inf)
        order = np.argsort(values, kind="stable")
        return order, values[order][1:] == values[order][:-1]

    def _unlike(self, order: Vector) -> Vector:
        steps = np.diff(self._labels[order])
        return (steps != 0).astype(np.float64) if self.target.classes else steps**2

    @cached_property
    def _labels(self) -> Vector:
        labels = self.target.encode(self.rows)
        # Ranks keep a few extreme labels from deciding.
        return labels if self.target.classes else np.searchsorted(np.sort(labels), labels).astype(np.float64)

    @cached_property
    def _by_chance(self) -> float:
        if not self.target.classes:
            return float(2 * self._labels.var()) if len(self._labels) else 0
        return float(1 - ((np.bincount(self._labels.astype(int)) / max(1, len(self._labels))) ** 2).sum())

    @cached_property
    def _enough_of_each_class(self) -> bool:
        return len(self._labels) - int(np.unique(self._labels, return_counts=True)[1].max()) >= 10
