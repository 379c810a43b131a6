"""Rows that were set aside, and the budget for them."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc

from shardwise.artifacts import Artifact, Store
from shardwise.components.tables import Vector, as_text, read_table, schema_of, write_table
from shardwise.config.sections.ingest import BadRowsConfig
from shardwise.errors import ShardwiseError, counted
from shardwise.records import Record

SCHEMA = pa.schema(
    {
        "file": pa.string(),
        "line": pa.int64(),
        "byte_offset": pa.int64(),
        "column": pa.string(),
        "reason": pa.string(),
        "text": pa.string(),
    }
)
SHOWN = 5
KEPT_BYTES = 10_000
_QUOTED_COLUMNS, _QUOTED_CHARACTERS = 20, 50

_HINTS = {
    "not valid UTF-8": "If the file is in another encoding, set ingest.encoding, such as cp1252.",
    "not a": "If the column is text, say so in ingest.types; if the value means missing, add it to ingest.null_values.",
    "expected": "If the fields are split wrongly, set ingest.delimiter, ingest.quote or ingest.skip_rows.",
    "a backslash": "Set ingest.escape to backslash.",
    "a second header": "The rows below it would be misread. Split the file there: files are matched by column name.",
    "the header again": "Files seem to have been joined with their headers.",
    "the label is absent": "Every line starts with a label; to predict, 0 will do. A weight needs an index of its own.",
    "missing": "To leave such rows out on purpose, use transform.filter.",
}
_NOT_TO_BE_DROPPED = "a second header"


class BadRows(Record):
    """The bad rows of one part or shard."""

    count: int
    artifact: Artifact
    causes: tuple[tuple[str, str | None, int], ...]
    """Each is a reason, a column and a count."""
    shift: int = 0
    """Add it to their byte offsets. These count from the part's start, so that a part may move and be reused."""


def keep_bad_rows(store: Store, rows: pa.Table) -> BadRows | None:
    if not len(rows):
        return None
    counts = rows.group_by(["reason", "column"], use_threads=False).aggregate([([], "count_all")])
    causes = tuple((cause["reason"], cause["column"], cause["count_all"]) for cause in counts.to_pylist())
    return BadRows(count=len(rows), artifact=write_table(store, rows), causes=causes)


def spell_values(table: pa.Table, positions: Vector, blamed: Iterable[str | None]) -> pa.Array:
    """A row with no text of its own is quoted by its first values, the blamed ones before all."""
    names = list(dict.fromkeys([*filter(None, blamed), *schema_of(table)]))[:_QUOTED_COLUMNS]
    pairs = []
    for name in names:
        values = as_text(table[name].take(positions)).dictionary_decode().fill_null("")
        pairs.append(pc.binary_join_element_wise(name, pc.utf8_slice_codeunits(values, 0, _QUOTED_CHARACTERS), "="))
    return pc.binary_join_element_wise(*pairs, ", ")


def count_causes(batches: Sequence[BadRows]) -> Counter[tuple[str, str | None]]:
    counts: Counter[tuple[str, str | None]] = Counter()
    for batch in batches:
        counts.update({(reason, column): count for reason, column, count in batch.causes})
    return counts


def read_bad_rows(store: Store, batches: Sequence[BadRows]) -> Iterator[pa.Table]:
    for batch in batches:
        rows = read_table(store, batch.artifact, SCHEMA.names)
        yield rows.set_column(2, "byte_offset", pc.add(rows["byte_offset"], batch.shift))


def first_bad_rows(store: Store, batches: Sequence[BadRows], most: int) -> pa.Table:
    needed = bisect_left(list(accumulate(batch.count for batch in batches)), most) + 1
    return pa.concat_tables([SCHEMA.empty_table(), *read_bad_rows(store, batches[:needed])]).slice(0, most)


def enforce_budget(
    store: Store, batches: Sequence[BadRows], budget: BadRowsConfig, rows_read: int, *, gave_up: bool = False
) -> None:
    """Raise if there are more bad rows than the budget allows, showing the first few."""
    count, allowed = sum(batch.count for batch in batches), budget.allowed(rows_read)
    if count <= allowed:
        return
    first = first_bad_rows(store, batches, SHOWN)
    fix: dict[str, int]
    if gave_up:
        headline = f"{count:,} of the first {rows_read:,} rows are bad, so the rest were not read:"
        remedy, fix = "", {}
    elif count == rows_read:
        headline, remedy, fix = f"All {count:,} rows are bad:", "", {}
    else:
        headline = f"{counted(count, 'bad row')} in {rows_read:,}, where ingest.bad_rows allows {allowed:,}:"
        remedy = f"To go on without {'it' if count == 1 else 'them'}, set ingest.bad_rows.max to {count}."
        fix = {"ingest.bad_rows.max": count}
    if any(reason.startswith(_NOT_TO_BE_DROPPED) for reason, _ in count_causes(batches)):
        remedy, fix = "", {}
    more = [f"  and {count - len(first):,} more, which `shardwise bad-rows` lists"] if count > len(first) else []
    message = "\n".join([headline, *describe_bad_rows(first), *more])
    hint = " ".join([*hints_for(first), remedy]).strip() or "Check ingest.format."
    raise ShardwiseError(message, hint, kind="bad_rows", fix=fix)


def describe_bad_rows(rows: pa.Table) -> Iterator[str]:
    for row in rows.to_pylist():
        column = f", column {row['column']!r}" if row["column"] else ""
        yield f"  {row['file']}, line {row['line']}{column}: {row['reason']}"
        if row["text"]:
            shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in row["text"][:100])
            yield f"      {shown}{'...' if len(row['text']) > 100 else ''}"


def hints_for(rows: pa.Table) -> list[str]:
    reasons = rows["reason"].to_pylist()
    return [hint for start, hint in _HINTS.items() if any(reason.startswith(start) for reason in reasons)]
