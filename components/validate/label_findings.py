"""Notice a label that may not mean to LightGBM what it means to the user."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from shardwise.components import sql
from shardwise.components.ingest.looks import BOOLEANS
from shardwise.components.tables import MARKER, as_text, plain
from shardwise.components.validate.profiles import Profile
from shardwise.components.validate.target import Target
from shardwise.errors import as_setting, listing
from shardwise.records import Finding

Counts = Mapping[str, int]
"""Rows by class."""

_MOST_PLAIN_CLASSES = 7
_ENOUGH_ROWS_OF_A_FILE = 20


def imbalance(target: Target, counts: Counts) -> Iterator[Finding]:
    rarest, total = min(counts, key=counts.__getitem__), sum(counts.values())
    if counts[rarest] < 0.02 * total / len(counts):
        fix = "Judge by AUC and log loss" if target.task == "binary" else "Merge rare classes, or judge by log loss"
        message = f"The class {rarest!r} has {counts[rarest]:,} of {total:,} rows. {fix}: accuracy will hide it."
        yield Finding(code="imbalance", column=target.label, message=message)


def guessed_task(target: Target, counts: Counts) -> Iterator[Finding]:
    """Whole numbers are more likely amounts than classes if they are many, or thin out from 0 as counts do."""
    if target.task != "multiclass" or target.type != "integer":
        return
    lowest, highest = target.classes[0], target.classes[-1]
    thins_out = len(counts) > 3 and lowest == "0" and counts[highest] < 0.1 * max(counts.values())
    if len(counts) > _MOST_PLAIN_CLASSES or thins_out:
        message = (
            f"The label {target.label!r} holds whole numbers from {lowest} to {highest}, and they are taken for "
            f"{len(counts)} unordered classes. If they are counts or amounts, set "
            f"{as_setting('train.task', 'regression')}; if not, set it to multiclass."
        )
        yield Finding(code="guessed_task", column=target.label, message=message)


def guessed_positive(target: Target, counts: Counts) -> Iterator[Finding]:
    if target.task != "binary" or len(target.classes) != 2:
        return
    negative, positive = target.classes
    share = counts[positive] / sum(counts.values())
    says_so = BOOLEANS.get(positive.lower()) or positive.lower() in ("positive", "pos")
    if share > 0.6 and not says_so:
        message = (
            f"`probability` will be that of {positive!r}, which is last in the alphabet and has {share:.0%} of the "
            f"rows. If you are looking for {negative!r}, set {as_setting('columns.positive', negative)}; "
            f"if not, set it to {positive!r}."
        )
        yield Finding(code="guessed_positive", column=target.label, message=message)


def missing_as_class(target: Target) -> Iterator[Finding]:
    for name in target.classes:
        if re.fullmatch(MARKER, name) and name.lower() not in ("none", "nil", "-") and len(target.classes) > 2:
            dropping = as_setting("transform.filter", f"{sql.identifier(target.label)} != {sql.literal(name)}")
            message = (
                f"The label {target.label!r} has {name!r}, which is taken for a class. If it means that the label is "
                f"missing, set {dropping}, or list it in ingest.null_values; if not, set train.task to multiclass."
            )
            yield Finding(code="label_spelling", column=target.label, message=message)


def misspelt_classes(target: Target, sample: pa.Table) -> Iterator[Finding]:
    label = target.label
    if dotted := [name for name in target.classes if name.endswith(".") and name.rstrip(".") in target.classes]:
        merging = as_setting("transform.derive", {label: f"rtrim({sql.identifier(label)}, '.')"})
        twice = f"The label {label!r} has both {dotted[0]!r} and {dotted[0].rstrip('.')!r}."
        fix = f"{twice} If they are one class, set {merging}."
    else:
        fix = "If they spell the same classes differently, merge those in transform.derive."
    apart = _files_without_common_class(label, sample)
    if apart or dotted:
        yield Finding(code="label_spelling", column=label, message=f"{apart} {fix}" if apart else fix)


def _files_without_common_class(label: str, sample: pa.Table) -> str | None:
    """A file for each class is a usual layout, so only files with several classes count."""
    rows = plain(pa.table({"file": sample["_file"], "label": as_text(sample[label])}))
    files = rows.group_by("file", use_threads=False).aggregate([("label", "distinct"), ("label", "count")])
    classes = {
        file["file"]: sorted(file["label_distinct"])
        for file in files.sort_by([("label_count", "descending"), ("file", "ascending")]).to_pylist()
        if len(file["label_distinct"]) > 1 and file["label_count"] >= _ENOUGH_ROWS_OF_A_FILE
    }
    largest = next(iter(classes), None)
    for file, names in classes.items():
        if largest and set(names).isdisjoint(classes[largest]):
            one, other = (listing(map(repr, classes[each]), 3) for each in (largest, file))
            return f"{largest} and {file} share no class: one has {one}, and the other {other}."
    return None


def lost_precision(profile: Profile) -> Iterator[Finding]:
    """LightGBM holds labels as 32-bit floats."""
    if not profile.quantiles or profile.minimum is None or profile.maximum is None:
        return
    low, high = profile.quantiles[0], profile.quantiles[-1]
    if low == high:
        low, high = profile.minimum, profile.maximum
    size = max(abs(low), abs(high))
    step = 2.0 ** (np.frexp(size)[1] - 24)
    if step > (high - low) / 200:
        name, offset = profile.name, f"{low:.15g}"
        shift = f"- {offset}" if low > 0 else f"+ {-low:.15g}"
        shifting = as_setting("transform.derive", {name: f"{sql.identifier(name)} {shift}"})
        message = (
            f"The label {name!r} lies between {offset} and {high:.15g}, where LightGBM's 32-bit floats move in steps "
            f"of {step:g}, so the model cannot learn it. Set {shifting}, and add {offset} to the predictions."
        )
        yield Finding(code="label_precision", column=name, message=message)
