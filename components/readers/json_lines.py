"""JSON Lines. Values come out as text, and are then typed like any other file's, but no notation changes a number."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.components import sql
from shardwise.components.readers.base.blocks import Block
from shardwise.components.readers.base.cells import Cells, Faults
from shardwise.components.readers.base.cutting import Start
from shardwise.components.readers.base.layout import Dialect, Layout
from shardwise.components.readers.base.text import TextReader
from shardwise.components.tables import Vector, vector
from shardwise.config.sections.base import MAX_COLUMNS
from shardwise.config.sections.ingest import IngestConfig
from shardwise.errors import ShardwiseError

MAX_DEPTH = 64
_START_OF_DOCUMENT = re.compile(rb"\s*(\[\s*(\{|$)|\{\s*[\r\n])")
_NUMBER_TYPES = ("BIGINT", "UBIGINT", "DOUBLE")
_KINDS = {"JSON": "object", "NULL": "null"} | dict.fromkeys(_NUMBER_TYPES, "number")

KeyPath = tuple[str, ...]


class JsonLinesReader(TextReader):
    title = "JSON Lines"
    lists_columns = False
    takes_query_file = False

    def detect(self, name: str, head: bytes, offset: int, settings: IngestConfig) -> Start:
        if _START_OF_DOCUMENT.match(head[offset : offset + 4096]):
            hint = "Write one object a line, as `jq -c '.[]'` does."
            raise ShardwiseError(f"{name} is one JSON document, not JSON Lines.", hint, kind="format")
        return Start(Dialect(format=self.format), offset)

    def split(self, layout: Layout, block: Block, records: Vector, faults: Faults) -> Cells:
        return _split(layout.file, block, records, faults)

    def phantom_columns(self, dialect: Dialect, names: Collection[str], left_out: Collection[str]) -> set[str]:
        """`"place": null` is no column if `place` is an object or a list in other rows."""
        objects = {name.rsplit(".", depth)[0] for name in names for depth in range(1, name.count(".") + 1)}
        return objects.union(left_out)


def _split(file: str, block: Block, records: Vector, faults: Faults) -> Cells:
    records = faults.sound(records)
    texts = block.records.take(records).cast(pa.large_string())
    faults.add(records[_too_deep(texts)], f"nested more than {MAX_DEPTH} levels deep")
    texts = texts.filter(faults.cause_of[records] < 0)
    records = faults.sound(records)
    # Rows share a few shapes, so only the distinct ones are walked.
    shapes = sql.apply("CASE WHEN json_valid(value) THEN json_structure(value)::VARCHAR END", texts).dictionary_encode()
    is_object = vector(pc.starts_with(shapes.dictionary, "{").take(shapes.indices), False)
    faults.add(records[vector(shapes.is_null())], "broken JSON")
    is_empty = vector(pc.match_substring_regex(texts, r"^\s*\{\s*\}\s*$"))
    faults.add(records[~(is_object | is_empty)], "JSON, but no object")
    texts = texts.filter(is_object | is_empty)

    kinds: dict[KeyPath, set[str]] = {}
    for shape in shapes.dictionary.to_pylist():
        for path, kind in _walk(json.loads(shape), ()):
            kinds.setdefault(path, set()).add(kind)
        if len(kinds) > MAX_COLUMNS:
            raise ShardwiseError(f"{file} has over {MAX_COLUMNS:,} different keys, which is the limit.", kind="limit")
    paths = [path for path, seen in kinds.items() if path and seen & {"value", "number", "null"}]
    records = faults.sound(records)
    columns: dict[str, pa.Array] = {}
    numbers: dict[str, Vector] = {}
    for path, values in zip(paths, _extract(texts, paths, kinds), strict=True):
        name = ".".join(path).strip()
        if "number" in kinds[path]:
            numbers[name] = _are_numbers(texts, path, kinds[path], values) | numbers.get(name, False)
        if name in columns:
            differ = vector(pc.not_equal(columns[name], values), False)
            faults.add(records[differ], "two keys give this column different values", name)
            values = pc.coalesce(columns[name], values)
        columns[name] = values
    lists = {".".join(path): "lists" for path, seen in kinds.items() if path and "list" in seen}
    return Cells(records, columns, lists, numbers)


def _walk(shape: Any, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(shape, dict):
        yield path, "object"
        for key, child in shape.items():
            yield from _walk(child, (*path, key))
    elif isinstance(shape, list):
        yield path, "list"
    else:
        yield path, _KINDS.get(shape, "value")


def _extract(texts: pa.Array, paths: list[KeyPath], kinds: dict[KeyPath, set[str]]) -> Iterator[pa.Array]:
    if not paths:
        return
    pointers = list(map(_pointer, paths))
    cells = sql.apply(f"json_extract_string(value, [{', '.join(pointers)}])", texts).flatten()
    for index, (path, pointer) in enumerate(zip(paths, pointers, strict=True)):
        values = cells.take(np.arange(index, len(cells), len(paths)))
        if kinds[path] & {"object", "list"}:
            is_nested = sql.apply(f"json_type(value, {pointer}) IN ('OBJECT', 'ARRAY')", texts)
            values = pc.if_else(is_nested, None, values)
        yield values


def _are_numbers(texts: pa.Array, path: KeyPath, kinds: set[str], values: pa.Array) -> Vector:
    if "value" not in kinds:
        return vector(values.is_valid())
    return vector(sql.apply(f"json_type(value, {_pointer(path)}) IN {_NUMBER_TYPES}", texts), False)


def _pointer(path: KeyPath) -> str:
    """Return the path as a JSON pointer, quoted for SQL."""
    return sql.literal("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path))


def _too_deep(texts: pa.Array) -> Vector:
    brackets = vector(pc.count_substring(texts, "{")) + vector(pc.count_substring(texts, "["))
    deep: Vector = brackets > MAX_DEPTH
    for index in np.flatnonzero(deep):
        marks = np.frombuffer(
            re.sub(rb'"(?:[^"\\]++|\\.)*+"|[^"\[\]{}]+', b"", texts[index].as_py().encode()), np.uint8
        )
        depth = np.cumsum(np.isin(marks, list(b"[{")).astype(np.int32) - np.isin(marks, list(b"]}")))
        deep[index] = depth.max(initial=0) > MAX_DEPTH
    return deep
