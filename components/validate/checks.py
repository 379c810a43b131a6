"""One pass over a shard: find its bad rows, summarize the others, and draw a sample of them."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.artifacts import Artifact, Store
from shardwise.components import bad_rows, sql
from shardwise.components.bad_rows import BadRows, keep_bad_rows
from shardwise.components.hashing import mix, quick_hashes, unit_interval
from shardwise.components.shard.build import Shard
from shardwise.components.tables import (
    TEXT,
    Vector,
    as_floats,
    as_text,
    codes_of,
    compact,
    counts_of,
    first_break_within,
    key_text,
    read_table,
    schema_of,
    vector,
    whole,
    write_rows,
)
from shardwise.components.validate.profiles import summaries_table, summarize
from shardwise.errors import ShardwiseError
from shardwise.fingerprints import versioned
from shardwise.records import Record

MAX_CLASSES = 1_000
# A sample's own columns. The spaces keep them apart from a user's, whose names are trimmed.
POSITION, LUCK, CONTENT = " position", " luck", " content"
_LONGEST_TEXT_BYTES, _KEPT_CHARACTERS = 48, 20

Fault = tuple[Vector, str | None, str]
"""The rows that have it, the column to blame, and the reason."""


class Roles(Record):
    label: str
    weight: str | None
    group: tuple[str, ...]
    query: str | None
    time: str | None
    exposure: str | None = None


class Checked(Record):
    rows: int
    bad: BadRows | None
    """With each row's `position` in the shard: the mask that later stages apply."""
    summaries: Artifact
    sample: Artifact
    labels: dict[str, int] | None
    """Rows by label, unless there are too many values for classes."""


@versioned(3, libraries=("duckdb",))
def check_shard(store: Store, shard: Shard, roles: Roles, rules: Sequence[str], sample_rate: float) -> Checked:
    table = read_table(store, shard.artifact)
    good, bad = separate_bad_rows(table, roles, rules)
    if len(bad):
        table = table.filter(good)
    if roles.query and roles.group:
        _require_one_group_a_query(table, roles.query, roles.group)
    summaries, content = [], np.zeros(len(table), np.uint64)
    for name in schema_of(table):
        summary, hashes = summarize(name, table[name])
        summaries.append(summary)
        content *= np.uint64(0x100000001B3)
        content += hashes
    labels = as_text(table[roles.label])
    counts = counts_of(labels)
    present = np.flatnonzero(counts)[: MAX_CLASSES + 1]
    classes = dict(zip(labels.dictionary.take(present).to_pylist(), counts[present].tolist(), strict=True))
    spared = ["_file", roles.label] if len(classes) <= MAX_CLASSES else ["_file"]
    sample = _draw_sample(table, np.flatnonzero(good), mix(content), sample_rate, spared)
    return Checked(
        rows=len(table),
        bad=keep_bad_rows(store, bad),
        summaries=write_rows(store, summaries_table(summaries)),
        sample=write_rows(store, sample),
        labels=classes if len(classes) <= MAX_CLASSES else None,
    )


def sample_rate(rows: int, columns: int) -> float:
    """Aim at 25,000 to 50,000 rows, or fewer of a wide table. A power of two changes seldom as data is added."""
    wanted = min(50_000, max(2_000, 2_000_000 // columns))
    return float(min(1.0, 2.0 ** np.floor(np.log2(wanted / max(1, rows)))))


def separate_bad_rows(table: pa.Table, roles: Roles, rules: Sequence[str], *others: Fault) -> tuple[Vector, pa.Table]:
    good = np.ones(len(table), bool)
    found = [bad_rows.SCHEMA.append(pa.field("position", pa.int64())).empty_table()]
    for failing, column, reason in chain(_faults(table, roles, rules), others):
        positions = np.flatnonzero(failing & good)
        if len(positions):
            good[positions] = False
            files, lines = table["_file"].take(positions).cast(pa.string()), table["_line"].take(positions)
            cells = [pa.repeat(pa.scalar(text, pa.string()), len(positions)) for text in (column, reason)]
            values = bad_rows.spell_values(table, positions, [column])
            arrays = [files, lines, pa.nulls(len(positions), pa.int64()), *cells, values, positions]
            found.append(pa.table(arrays, schema=found[0].schema))
    return good, pa.concat_tables(found).sort_by("position")


def _faults(table: pa.Table, roles: Roles, rules: Sequence[str]) -> Iterator[Fault]:
    needed = [("label", roles.label), ("weight", roles.weight), ("query", roles.query), ("time", roles.time)]
    for role, name in [*needed, ("exposure", roles.exposure), *(("group", name) for name in roles.group)]:
        if name is not None:
            yield vector(table[name].is_null(nan_is_null=True)), name, f"missing {role}"
            if pa.types.is_floating(table[name].type):
                yield np.isinf(as_floats(table[name])), name, f"infinite {role}"
    if roles.weight:
        yield as_floats(table[roles.weight]) < 0, roles.weight, "negative weight"
    if roles.exposure:
        yield as_floats(table[roles.exposure]) <= 0, roles.exposure, "exposure of 0 or less"
    for rule in rules:
        columns = sql.columns_read(rule, table.column_names)
        holds = sql.holds(rule, table, setting="validate.rules", when_null=True)
        yield ~holds, columns[0] if len(columns) == 1 else None, f"breaks the rule {rule}"


def _require_one_group_a_query(table: pa.Table, query: str, group: Sequence[str]) -> None:
    torn = first_break_within(codes_of(as_text(table[query])), codes_of(key_text(table, group)))
    if torn is not None:
        rows = table.slice(torn, 2).to_pylist()
        places = [f"{', '.join(str(row[name]) for name in group)} ({row['_file']} line {row['_line']})" for row in rows]
        message = f"The query {rows[0][query]!r} is in two groups: {places[0]} and {places[1]}."
        hint = "A split by group would tear it. If ids repeat across groups, derive a query column that joins both."
        raise ShardwiseError(message, hint, kind="torn_query")


def _draw_sample(table: pa.Table, positions: Vector, content: Vector, rate: float, spared: Sequence[str]) -> pa.Table:
    """Take rows at random, to be profiled, and rows by their content, so that copies are taken together.

    Long texts are shortened, except in the `spared` columns.
    """
    luck = mix(quick_hashes(table["_file"]) + vector(table["_ordinal"]).astype(np.uint64))
    at_random, by_content = unit_interval(luck) < rate, unit_interval(content) < rate
    by_content &= np.cumsum(by_content) <= 10 * rate * len(table) + 100  # One row may have millions of copies.
    taken = np.flatnonzero(at_random | by_content)
    sample = compact(table.select([*schema_of(table), "_file"]).take(taken))
    columns = {name: sample[name] if name in spared else _shortened(sample[name]) for name in sample.column_names}
    return (
        pa.table(columns)
        .append_column(POSITION, pa.array(positions[taken]))
        .append_column(LUCK, pa.array(luck[taken], mask=~at_random[taken]))
        .append_column(CONTENT, pa.array(content[taken], mask=~by_content[taken]))
    )


def _shortened(column: pa.ChunkedArray) -> pa.Array:
    """Replace each long text with its start and its hash, so that equal values stay equal, and others apart."""
    array = whole(column)
    if array.type != TEXT:
        return array
    values = array.dictionary
    is_long = vector(pc.binary_length(values)) > _LONGEST_TEXT_BYTES
    if not is_long.any():
        return array
    hashes = pa.array(quick_hashes(values)).cast(pa.string())
    short = pc.binary_join_element_wise(pc.utf8_slice_codeunits(values, 0, _KEPT_CHARACTERS), hashes, "... ")
    return pa.DictionaryArray.from_arrays(array.indices, pc.if_else(is_long, short, values))


def random_rows(sample: pa.Table) -> pa.Table:
    """Return the rows of a sample that were taken at random, in random order."""
    by_luck = pc.sort_indices(sample[LUCK])  # Those that have none come last.
    return sample.take(by_luck[: len(sample) - sample[LUCK].null_count]).combine_chunks()
