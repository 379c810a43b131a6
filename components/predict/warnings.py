"""Gather, over all the rows of one request, the signs that they were not read as the training rows were."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from shardwise.errors import listing

_MANY = 0.2


@dataclass
class Warnings:
    rows: int = 0
    unseen: Counter[str] = field(default_factory=Counter)
    """By column, the rows whose category training never met."""
    unmatched: Counter[tuple[str, ...]] = field(default_factory=Counter)
    """By a join's keys, the rows that found no match."""
    _others: dict[tuple[str, str], str] = field(default_factory=dict)

    def add(self, kind: str, subject: str, message: str) -> None:
        """Keep the first message of each kind about a column or a file."""
        self._others.setdefault((kind, subject), message)

    def __iter__(self) -> Iterator[str]:
        yield from self._others.values()
        for name, count in self.unseen.items():
            if count > _MANY * self.rows:
                fact = f"In {count:,} of {self.rows:,} rows, {name!r} has a value that training never saw"
                yield f"{fact}, which counts as missing. Check its spelling, letter case and leading zeros."
        for keys, count in self.unmatched.items():
            if count > _MANY * self.rows:
                fact = f"The join on {listing(keys)} finds no match for {count:,} of {self.rows:,} rows"
                yield f"{fact}, so its columns are missing there. Check the keys, or train with a newer lookup table."
