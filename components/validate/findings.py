"""Notice what would make a model or its metrics misleading. Thresholds are high: healthy data must stay quiet."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.artifacts import Artifact, Store
from shardwise.components.tables import TEXT, Schema, Vector, as_floats, codes_of, counts_of, read_table, vector, whole
from shardwise.components.validate.checks import random_rows
from shardwise.components.validate.profiles import Profile, Profiles, merge_summaries
from shardwise.components.validate.target import Target
from shardwise.fingerprints import versioned
from shardwise.records import Finding, FindingCode, Record

_LEAK = 0.97
_ENTITY = 0.5
_ENOUGH_ROWS = 100
_MOST_OF_A_KIND = 10
_LOOKS_NUMERIC = r"^[(+\-\x{2212}]?\p{Sc}?[\p{Nd}\p{Zs}.,'\x{ff0e}]*\p{Nd}(?:[eE][+-]?\d+)?\p{Zs}?[%\p{Sc})-]?$"


class Expectations(Record):
    """What the config makes of the columns."""

    features: tuple[str, ...]
    categorical: tuple[str, ...]
    declared: tuple[str, ...]
    grouped: bool
    keeps_top_categories: bool


class Reviewed(Record):
    profiles: Artifact
    distinct: dict[str, int]
    density: dict[str, float]
    findings: list[Finding]


@versioned(1)
def review_columns(
    store: Store,
    summaries: Sequence[Artifact],
    samples: Sequence[Artifact],
    schema: Schema,
    target: Target,
    labels: Mapping[str, int],
    expected: Expectations,
) -> Reviewed:
    profiles = merge_summaries((read_table(store, summary) for summary in summaries), schema)
    sample = _Sample(random_rows(pa.concat_tables(read_table(store, sample) for sample in samples)), target)
    features = set(expected.features)
    findings = [f for profile in profiles if profile.name in features for f in _of_feature(profile, sample, expected)]
    if not expected.grouped:
        leaks = {finding.column for finding in findings if finding.code == "leak"}
        findings += _ungrouped([p for p in profiles if p.name != target.label and p.name not in leaks], sample)
    findings += _imbalance(target, labels)
    return Reviewed(
        profiles=store.write_text(".json", Profiles(columns=profiles).model_dump_json()),
        distinct={profile.name: profile.distinct for profile in profiles},
        density={profile.name: profile.density for profile in profiles},
        findings=abridged(findings),
    )


def abridged(findings: Sequence[Finding]) -> list[Finding]:
    """Keep the first few of each code, and count the rest."""
    kept: list[Finding] = []
    for code in dict.fromkeys(finding.code for finding in findings):
        alike = [finding for finding in findings if finding.code == code]
        kept += alike[:_MOST_OF_A_KIND]
        if rest := alike[_MOST_OF_A_KIND:]:
            kept.append(Finding(code=code, message=f"There are {len(rest):,} more findings like these."))
    return kept


def _of_feature(profile: Profile, sample: "_Sample", expected: Expectations) -> Iterator[Finding]:
    name, present = profile.name, profile.rows - profile.missing

    def finding(code: FindingCode, message: str) -> Finding:
        return Finding(code=code, column=name, message=f"{name!r} {message}")

    if profile.distinct == 0 or (profile.distinct == 1 and not profile.missing):
        fact = f"is {profile.commonest[0][0]!r}" if profile.distinct else "is missing"
        yield finding(
            "constant", f"{fact} in all {profile.rows:,} rows. Check its source, or add it to columns.ignore."
        )
        return
    if present < 0.05 * profile.rows:
        fact = f"has a value in only {present:,} of {profile.rows:,} rows."
        yield finding("mostly_missing", f"{fact} Check its source or its join, or add it to columns.ignore.")
    share = sample.explained_by(name)
    if share >= _LEAK:
        fact = f"all but determines the label: alone, it explains {share:.1%} of it."
        yield finding("leak", f"{fact} Unless it is known at prediction time, add it to columns.ignore.")
    is_category = profile.type == "text" or name in expected.categorical
    if profile.type == "text" and name not in (*expected.declared, *expected.categorical):
        share, stray = sample.numeric_share(name)
        if share >= 0.5:
            fact = f"is read as text, though {share:.0%} of it looks like numbers" + (
                f" (but see {stray!r})." if stray else "."
            )
            fix = "Settle it in ingest.types; ingest.null_values and ingest.thousands may help."
            yield finding("numeric_as_text", f"{fact} {fix}")
            return
    if present >= _ENOUGH_ROWS and profile.distinct >= 0.93 * present and _could_be_an_id(profile):
        fact = f"has about {profile.distinct:,} values in {present:,} rows, like an id."
        yield finding("id_feature", f"{fact} A model can only memorize it: add it to columns.ignore.")
    elif is_category and expected.keeps_top_categories:
        share = sample.top_share(name)
        if share < 0.5:
            fact = f"has about {profile.distinct:,} values, and the 254 that are kept cover {share:.0%} of its rows."
            yield finding("high_cardinality", f"{fact} `train.categories: target` uses the others too.")


def _could_be_an_id(profile: Profile) -> bool:
    if profile.type != "integer":
        return profile.type == "text"
    is_dense = (profile.maximum or 0) - (profile.minimum or 0) < 2 * profile.rows
    return is_dense or re.search(r"(^|[\W_])(?i:id|key)$|[a-z]I[dD]$", profile.name) is not None


def _ungrouped(profiles: Sequence[Profile], sample: "_Sample") -> Iterator[Finding]:
    candidates = [p for p in profiles if p.type in ("text", "integer") and 20 <= p.distinct <= p.rows / 2]
    shares = {profile.name: sample.shared_within(profile.name) for profile in candidates}
    best = max(candidates, key=lambda profile: shares[profile.name], default=None)
    if best and shares[best.name] >= _ENTITY:
        message = (
            f"{best.name!r} looks like an entity: it has about {best.distinct:,} values, and rows that share one share "
            f"{shares[best.name]:.0%} of the label's variation. With its rows in several splits, the metrics flatter "
            "the model. If new ones are to be scored, set columns.group to it."
        )
        yield Finding(code="ungrouped", column=best.name, message=message)


def _imbalance(target: Target, labels: Mapping[str, int]) -> Iterator[Finding]:
    if target.classes:
        rarest, total = min(labels, key=labels.__getitem__), sum(labels.values())
        if labels[rarest] < 0.02 * total / len(labels):
            fix = "Judge by AUC and log loss" if target.task == "binary" else "Merge rare classes, or judge by log loss"
            message = f"The class {rarest!r} has {labels[rarest]:,} of {total:,} rows. {fix}: accuracy will hide it."
            yield Finding(code="imbalance", column=target.label, message=message)


@dataclass(frozen=True)
class _Sample:
    """Random rows in random order. Sorted by a column that tells the label, neighbours have like labels."""

    rows: pa.Table
    target: Target

    def explained_by(self, name: str) -> float:
        order, same = self._neighbours(name)
        if len(order) < _ENOUGH_ROWS or not self._by_chance or not self._enough_of_each_class:
            return 0
        unlike = self._unlike(order)
        if self.rows[name].type == TEXT:
            unlike = np.where(same, unlike, self._by_chance)  # Different categories are no neighbours.
        elif self.target.classes and np.count_nonzero(unlike) < len(self.target.classes):
            return 1  # Thresholds part the classes perfectly.
        return float(1 - unlike.mean() / self._by_chance)

    def shared_within(self, name: str) -> float:
        """Return how alike the labels are of rows with the same value, unless near values tell as much."""
        order, same = self._neighbours(name)
        present = vector(self.rows[name].is_valid())[order][1:]
        if np.count_nonzero(same & present) < _ENOUGH_ROWS or not self._by_chance:
            return 0
        unlike = self._unlike(order)
        within, across = (unlike[pairs & present] for pairs in (same, ~same))
        if not len(across) or (
            self.rows[name].type != TEXT and across.mean() < 2 * within.mean() + self._by_chance / 4
        ):
            return 0
        return float(1 - within.mean() / self._by_chance)

    def numeric_share(self, name: str) -> tuple[float, str | None]:
        text = whole(self.rows[name])
        counts, numeric = counts_of(text), vector(pc.match_substring_regex(text.dictionary, _LOOKS_NUMERIC))
        strays = np.where(numeric, 0, counts)
        example = text.dictionary[int(strays.argmax())].as_py()[:40] if strays.any() else None
        return counts[numeric].sum() / max(1, counts.sum()), example

    def top_share(self, name: str) -> float:
        counts = np.sort(pc.value_counts(self.rows[name].drop_null()).field("counts").to_numpy())
        return float(counts[-254:].sum() / counts.sum()) if len(counts) else 1.0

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
