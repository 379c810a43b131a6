"""Gather, over all the rows of one request, the signs that they are not like the training rows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import sqrt

from shardwise.components.evaluate.profile import Profile
from shardwise.errors import listing
from shardwise.records import Finding, ScoringCode

_MANY = 0.2


@dataclass
class Warnings:
    profile: Profile
    rows: int = 0
    unseen: Counter[str] = field(default_factory=Counter)
    """By column, the rows whose category training never met."""
    unmatched: Counter[tuple[str, ...]] = field(default_factory=Counter)
    """By a join's keys, the rows that found no match."""
    _others: dict[tuple[str, str | None], Finding] = field(default_factory=dict)

    def add(self, code: ScoringCode, message: str, *, column: str | None = None, file: str | None = None) -> None:
        """Keep the first message of each code about a column or a file."""
        self._others.setdefault((code, column or file), Finding(code=code, column=column, message=message))

    def __iter__(self) -> Iterator[Finding]:
        yield from self._others.values()
        for name, count in self.unseen.items():
            if count > _MANY * self.rows:
                fact = f"In {count:,} of {self.rows:,} rows, {name!r} has a value that training never saw"
                message = f"{fact}, which counts as missing. Check its spelling, letter case and leading zeros."
                yield Finding(code="unseen_category", column=name, message=message)
        for keys, count in self.unmatched.items():
            usual = self.profile.unmatched.get(listing(keys, len(keys)), 0)
            by_chance = 3 * sqrt(self.rows * usual * (1 - usual))
            if count > (usual + _MANY * (1 - usual)) * self.rows + by_chance:
                fact = f"The join on {listing(keys)} finds no match for {count:,} of {self.rows:,} rows"
                if usual:
                    fact += f", against {usual:.0%} in training"
                advice = "Check the keys, or train with a newer lookup table."
                message = f"{fact}, so its columns are missing there. {advice}"
                yield Finding(code="unmatched_join", column=keys[0], message=message)
