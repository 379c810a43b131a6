"""Notice what would make a model or its metrics misleading. Thresholds are high: healthy data must stay quiet."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.artifacts import Artifact, Store
from shardwise.components.tables import Schema, read_table
from shardwise.components.validate import label_findings
from shardwise.components.validate.association import ENOUGH_ROWS, LabelledSample
from shardwise.components.validate.checks import random_rows
from shardwise.components.validate.profiles import Profile, Profiles, merge_summaries
from shardwise.components.validate.target import Target
from shardwise.components.validate.text_findings import mistyped, padded
from shardwise.fingerprints import versioned
from shardwise.records import Finding, FindingCode, Record

_LEAK = 0.97
_ENTITY = 0.5
# A few values of many rows each are more often kinds than individuals, so it takes more to call them entities.
_FEW_VALUES, _MANY_ROWS_EACH, _ENTITY_AMONG_FEW = 100, 50, 0.85
_MOST_OF_A_KIND = 10
_SPLIT_VALUES = r"(?i)train(ing)?|val(id|idation)?|dev|eval|(public|private)?_?test(ing)?|hold_?out"
_SPLIT_COLUMNS = r"(?i)(\w*_)?(k?fold|split)(_\w*)?"


class Expectations(Record):
    """What the config makes of the columns."""

    features: tuple[str, ...]
    categorical: tuple[str, ...]
    declared: tuple[str, ...]
    grouped: bool
    keeps_top_categories: bool
    task_is_set: bool
    positive_is_set: bool
    split_conditions: dict[str, int]
    """For each feature that the user did not choose, how many of the split's conditions read it alone."""


class Reviewed(Record):
    profiles: Artifact
    distinct: dict[str, int]
    density: dict[str, float]
    findings: list[Finding]
    split_markers: list[str]
    """The features that only say which split a row is in."""


@versioned(4)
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
    sample = LabelledSample(random_rows(pa.concat_tables(read_table(store, sample) for sample in samples)), target)
    conditions = expected.split_conditions
    markers = [p.name for p in profiles if p.name in conditions and _marks_the_split(p, conditions[p.name])]
    features = set(expected.features).difference(markers)
    findings = [f for profile in profiles if profile.name in features for f in _of_feature(profile, sample, expected)]
    if not expected.grouped:
        leaks = {finding.column for finding in findings if finding.code == "leak"}
        findings += _ungrouped([p for p in profiles if p.name != target.label and p.name not in leaks], sample)
    findings += _of_label(next(p for p in profiles if p.name == target.label), labels, sample, expected)
    return Reviewed(
        profiles=store.write_text(".json", Profiles(columns=profiles).model_dump_json()),
        distinct={profile.name: profile.distinct for profile in profiles},
        density={profile.name: profile.density for profile in profiles},
        findings=abridged(findings),
        split_markers=markers,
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


def _marks_the_split(profile: Profile, conditions: int) -> bool:
    values = profile.distinct + 1 if profile.missing else profile.distinct
    is_constant_in_training = values <= conditions + 1
    holds_split_names = all(re.fullmatch(_SPLIT_VALUES, value) for value, _ in profile.commonest)
    return is_constant_in_training or holds_split_names or bool(re.fullmatch(_SPLIT_COLUMNS, profile.name))


def _of_label(
    profile: Profile, counts: Mapping[str, int], sample: LabelledSample, expected: Expectations
) -> Iterator[Finding]:
    target = sample.target
    if target.task == "regression":
        yield from label_findings.lost_precision(profile)
    if not target.classes:
        return
    yield from label_findings.imbalance(target, counts)
    yield from label_findings.misspelt_classes(target, sample.rows)
    if not expected.task_is_set:
        yield from label_findings.guessed_task(target, counts)
        yield from label_findings.missing_as_class(target)
    if not expected.positive_is_set:
        yield from label_findings.guessed_positive(target, counts)


def _of_feature(profile: Profile, sample: LabelledSample, expected: Expectations) -> Iterator[Finding]:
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
    if leak := _leak(name, sample):
        yield finding("leak", f"{leak} Unless it is known at prediction time, add it to columns.ignore.")
    if profile.type == "text" and (padding := padded(name, sample.rows[name])):
        yield padding
    is_category = profile.type == "text" or name in expected.categorical
    is_text_by_guess = profile.type == "text" and name not in (*expected.declared, *expected.categorical)
    wrong_type = mistyped(name, sample.rows[name]) if is_text_by_guess else None
    if wrong_type:
        yield wrong_type
    elif present >= ENOUGH_ROWS and profile.distinct >= 0.93 * present and _could_be_an_id(profile):
        fact = f"has about {profile.distinct:,} values in {present:,} rows, like an id."
        yield finding("id_feature", f"{fact} A model can only memorize it: add it to columns.ignore.")
    elif is_category and expected.keeps_top_categories:
        share = _top_share(sample.rows[name])
        if share < 0.5:
            fact = f"has about {profile.distinct:,} values, and the 254 that are kept cover {share:.0%} of its rows."
            yield finding("high_cardinality", f"{fact} `train.categories: target` uses the others too.")


def _leak(name: str, sample: LabelledSample) -> str | None:
    share = sample.explained_by(name)
    if share >= _LEAK:
        return f"all but determines the label: alone, it explains {share:.1%} of it."
    if sample.target.task == "multiclass":
        revealed, share = sample.best_explained_class(name)
        if share >= _LEAK:
            return f"gives away the class {revealed!r}: alone, it explains {share:.1%} of which rows have it."
    return None


def _top_share(column: pa.ChunkedArray) -> float:
    counts = np.sort(pc.value_counts(column.drop_null()).field("counts").to_numpy())
    return float(counts[-254:].sum() / counts.sum()) if len(counts) else 1.0


def _could_be_an_id(profile: Profile) -> bool:
    if profile.type != "integer":
        return profile.type == "text"
    is_dense = (profile.maximum or 0) - (profile.minimum or 0) < 2 * profile.rows
    return is_dense or re.search(r"(^|[\W_])(?i:id|key)$|[a-z]I[dD]$", profile.name) is not None


def _ungrouped(profiles: Sequence[Profile], sample: LabelledSample) -> Iterator[Finding]:
    candidates = [p for p in profiles if p.type in ("text", "integer") and 20 <= p.distinct <= p.rows / 2]
    shares = {profile.name: sample.shared_within(profile.name) for profile in candidates}
    entities = [profile for profile in candidates if shares[profile.name] >= _least_share_of_entity(profile)]
    best = max(entities, key=lambda profile: shares[profile.name], default=None)
    if best:
        message = (
            f"{best.name!r} looks like an entity: it has about {best.distinct:,} values, and rows that share one share "
            f"{shares[best.name]:.0%} of the label's variation. With its rows in several splits, the metrics flatter "
            "the model. If new ones are to be scored, set columns.group to it."
        )
        yield Finding(code="ungrouped", column=best.name, message=message)


def _least_share_of_entity(profile: Profile) -> float:
    is_like_a_category = profile.distinct < _FEW_VALUES and profile.rows >= _MANY_ROWS_EACH * profile.distinct
    return _ENTITY_AMONG_FEW if is_like_a_category else _ENTITY
