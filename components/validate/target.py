"""What is to be predicted: the task and, for classes, which they are."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.components.tables import ARROW_TYPES, NUMBER, Vector, as_floats, as_text, per_row, vector
from shardwise.components.validate.checks import MAX_CLASSES
from shardwise.errors import ShardwiseError, listing, suggest
from shardwise.records import ColumnType, Record, Task

# Without `train.task`, an integer label with at most this many values is taken for classes.
_FEW_CLASSES = 20


class Target(Record):
    label: str
    type: ColumnType
    task: Task
    classes: tuple[str, ...] = ()
    """In canonical text. For a binary task the positive class is last."""

    def encode(self, table: pa.Table) -> Vector:
        """Return the labels as LightGBM takes them: numbers, or each class's place."""
        if not self.classes:
            return as_floats(table[self.label])
        text = as_text(table[self.label])
        places = pc.index_in(text.dictionary, pa.array(self.classes))
        return per_row(text, vector(places, -1).astype(np.float64), np.nan)

    def decode(self, places: Vector) -> pa.Array:
        return pa.array(self.classes).cast(pa.string() if self.type == "text" else ARROW_TYPES[self.type]).take(places)


def merge_labels(shards: Iterable[Mapping[str, int] | None]) -> Counter[str] | None:
    merged: Counter[str] = Counter()
    for labels in shards:
        merged.update(labels)
        if labels is None or len(merged) > MAX_CLASSES:
            return None
    return merged


def choose_target(
    label: str, kind: ColumnType, counts: Counter[str] | None, task: Task | None, positive: object, *, is_sample: bool
) -> Target:
    """Settle the task, or raise if the label cannot serve it. `counts` is None for a label of very many values."""
    numeric = kind in ("integer", "float")
    values = sorted(counts or (), key=float if numeric else str)
    if is_sample and len(values) == 1:  # The file may be sorted by its label.
        return Target(label=label, type=kind, task=task or "binary", classes=tuple(values))
    if len(values) == 1:
        hint = "There is nothing to learn. Check columns.label and transform.filter."
        raise ShardwiseError(
            f"The label {label!r} has a single value, {values[0]!r}, in every row.", hint, kind="label"
        )
    if task is None and kind == "text" and counts:
        _require_plain_classes(label, counts)
    task = task or _usual_task(kind, len(values))
    if task in ("regression", "ranking"):
        if not numeric and kind != "boolean":
            hint = f"Declare `ingest.types: {{{label}: float}}` to see which rows are not, or derive a number from it."
            raise ShardwiseError(f"{task.capitalize()} needs numbers, but {label!r} is {kind}.", hint, kind="label")
        return Target(label=label, type=kind, task=task)
    if counts is None:
        hint = f"If it should be a number, declare `ingest.types: {{{label}: float}}` and set train.task to regression."
        raise ShardwiseError(f"The label {label!r} has over {MAX_CLASSES:,} classes, the limit.", hint, kind="label")
    if task == "binary" and len(values) > 2:
        shown = listing((f"{value!r} ({count:,})" for value, count in counts.most_common()), 6)
        hint = "Set train.task to multiclass, or merge spellings of the same class with transform.derive."
        raise ShardwiseError(f"A binary label has two values, but {label!r} has: {shown}.", hint, kind="label")
    if task == "binary" and positive is not None:
        wanted = as_text(pa.array([positive]))[0].as_py()
        spellings = {"true": "1", "1": "true", "false": "0", "0": "false"}
        chosen = next((v for v in (wanted, wanted.lower(), spellings.get(wanted)) if v in values), None)
        if chosen is None:
            message = f"columns.positive is {wanted!r}, but the label {label!r} has no such value."
            raise ShardwiseError(message, suggest(wanted, values), kind="label")
        values.sort(key=lambda value: value == chosen)
    return Target(label=label, type=kind, task=task, classes=tuple(values))


def _require_plain_classes(label: str, counts: Counter[str]) -> None:
    """Text is taken for classes, unless it looks like dirty numbers or like one class spelled twice."""
    escape = "If these are the classes, set train.task to multiclass."
    words = [value for value, _ in counts.most_common() if not re.fullmatch(NUMBER, value)]
    with_digits = sum(bool(re.fullmatch(r"\W*\d[\d\W]*", value)) for value in counts)
    if with_digits > max(_FEW_CLASSES, len(counts) / 2) and words:
        hint = f"Clean it with ingest.null_values or transform.derive, or declare it in ingest.types. {escape}"
        raise ShardwiseError(f"The label {label!r} looks like numbers, but holds {words[0]!r}.", hint, kind="label")
    spellings: dict[str, str] = {}
    for value in counts:
        other = spellings.setdefault(value.casefold(), value)
        if other != value:
            hint = f"Merge them in transform.derive, with lower(). {escape}"
            raise ShardwiseError(f"The label {label!r} has both {other!r} and {value!r}.", hint, kind="label")


def _usual_task(kind: ColumnType, values: int) -> Task:
    if values == 2:
        return "binary"
    return "multiclass" if kind == "text" or (kind == "integer" and 0 < values <= _FEW_CLASSES) else "regression"
