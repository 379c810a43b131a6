"""Score one row of plain Python values without making a table of it, which takes fifty times as long.

It takes only values that reading would leave as they are. Any other, and any fault, is left to the `Scorer`.
"""

import re
from collections.abc import Mapping
from datetime import MAXYEAR, MINYEAR, UTC, date, datetime, timedelta
from math import inf, nan
from typing import Any

import numpy as np
import pyarrow as pa

from shardwise.components import sql
from shardwise.components.ingest.looks import EXACT_IN_FLOAT
from shardwise.components.predict.needs import needs_of
from shardwise.components.predict.trained import Trained
from shardwise.components.predict.warnings import Warnings
from shardwise.components.shard.transform import Lookup
from shardwise.components.tables import NUMBER, PROVENANCE, Vector, key_text, plain, schema_of
from shardwise.components.train.categories import Feature
from shardwise.records import ColumnType

Row = dict[str, Any]

_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d:\d\d(?:\.\d{1,6})?(?:Z|[+-]\d\d:\d\d)?)?", re.ASCII)
_SQL_TYPES: dict[ColumnType, str] = {
    "text": "VARCHAR",
    "integer": "BIGINT",
    "float": "DOUBLE",
    "boolean": "BOOLEAN",
    "timestamp": "TIMESTAMP",
}
_OF_SQL_TYPE: dict[str, ColumnType] = {name: kind for kind, name in _SQL_TYPES.items()}
_OF_SQL_TYPE |= {"INTEGER": "integer", "SMALLINT": "integer", "TINYINT": "integer", "DATE": "timestamp"}


class NotPlain(Exception):
    """The row needs more than this module does."""


class OneRow:
    """Nothing in it changes once it is made, so threads may share it."""

    def __init__(self, trained: Trained) -> None:
        spec, encoder = trained.spec, trained.encoder
        if encoder.is_sparse:
            raise NotPlain
        self._trained, self._needs = trained, needs_of(spec, trained.inputs, ())
        transforms = self._needs.transforms
        self._reader = _Reader(trained)
        self._joins = [_Join(lookup, trained.tables[lookup.table]) for lookup in transforms.lookups]
        columns = [*spec.source_columns, *(name for join in self._joins for name in join.types), *PROVENANCE]
        columns += dict(transforms.derive)
        self._derive = [(name, text, sql.columns_read(text, columns)) for name, text in transforms.derive]
        self._numbers = [(place, f.column) for place, f in enumerate(spec.features) if f.encoding == "number"]
        self._categories = [
            _Category(trained, feature, encoder.places[place])
            for place, feature in enumerate(spec.features)
            if feature.encoding != "number"
        ]
        self._classes = (
            spec.target.decode(np.arange(len(spec.target.classes))).to_pylist() if spec.target.classes else []
        )

    def predict(self, given: Mapping[str, Any], warnings: Warnings) -> Row:
        row, trained = self._transformed(given, warnings), self._trained
        matrix = np.empty((1, len(trained.encoder.sources)))
        for place, name in self._numbers:
            matrix[0, place] = _as_number(row.get(name))
        for category in self._categories:
            category.encode(row, matrix[0], warnings)
        outputs = trained.outputs(matrix, trained.scores(matrix, threads=1), threads=1)
        result = {name: values.item() for name, values in outputs.items()}
        if self._classes:
            result["prediction"] = self._classes[result["prediction"]]
        if trained.spec.exposure:
            exposure = _as_number(row[trained.spec.exposure])
            if not 0 <= exposure < inf:
                raise NotPlain
            result["prediction"] *= exposure
        return result

    def _transformed(self, given: Mapping[str, Any], warnings: Warnings) -> Row:
        types = dict(self._needs.types)
        if self._needs.transforms.hook or not types.keys() <= given.keys():
            raise NotPlain
        row = {name: self._reader.read(name, kind, given[name]) for name, kind in types.items()}
        for join in self._joins:
            row |= join.find(row, warnings)
            types |= join.types
        for name, expression, columns in self._derive:
            if not row.keys() >= set(columns):
                raise NotPlain
            types[name], row[name] = _evaluate(expression, {each: (types[each], row[each]) for each in columns})
        return row


class _Reader:
    def __init__(self, trained: Trained) -> None:
        settings = trained.spec.ingest
        markers = [marker.strip().lower() for marker in settings.get("null_values", ())]
        self._missing_words = {"", *markers, *(word.lower() for word in trained.spec.notation.text_nulls)}
        self._missing_numbers = {float(marker) for marker in markers if re.fullmatch(NUMBER, marker)}
        self._doubtful = {name: set(each.typed.to_pylist()) for name, each in trained.spellings.items()}
        for name, padding in trained.paddings.items():
            self._doubtful[name].update(padding.trimmed.to_pylist())
        self._takes_iso_times = "timestamp_format" not in settings and not markers

    def read(self, name: str, kind: ColumnType, value: Any) -> Any:
        if value is None or (isinstance(value, float) and value != value):
            return None
        if kind == "text" and isinstance(value, str) and self._is_plain_text(name, value):
            return value
        if kind == "boolean" and isinstance(value, bool):
            return value
        if kind == "timestamp":
            return self._read_time(value)
        is_number = type(value) is int or (kind == "float" and isinstance(value, float))
        if kind in ("integer", "float") and is_number and self._is_plain_number(value):
            return float(value) if kind == "float" else value
        raise NotPlain

    def _is_plain_text(self, name: str, text: str) -> bool:
        is_trimmed = text.isprintable() and text == text.strip()
        return is_trimmed and text.lower() not in self._missing_words and text not in self._doubtful.get(name, ())

    def _is_plain_number(self, number: float) -> bool:
        return abs(number) < EXACT_IN_FLOAT and number not in self._missing_numbers

    def _read_time(self, value: Any) -> datetime:
        if isinstance(value, str) and self._takes_iso_times and _ISO_TIME.fullmatch(value):
            try:
                value = datetime.fromisoformat(value)
            except ValueError:
                raise NotPlain from None
        return _in_utc(value)


class _Join:
    def __init__(self, lookup: Lookup, table: pa.Table) -> None:
        self.types = schema_of(table.select(lookup.columns))
        self._keys, self._columns = lookup.keys, plain(table.select(lookup.columns))
        self._places = {key: place for place, key in enumerate(key_text(table, lookup.keys).to_pylist())}

    def find(self, row: Row, warnings: Warnings) -> Row:
        keys = [row[name] for name in self._keys]
        place = None if None in keys else self._places.get("\x1f".join(map(_as_text, keys)))
        if place is None:
            warnings.unmatched[self._keys] += 1
            return dict.fromkeys(self.types)
        found: Row = self._columns.slice(place, 1).to_pylist()[0]
        return found


class _Category:
    def __init__(self, trained: Trained, feature: Feature, places: list[int]) -> None:
        encoder = trained.encoder
        self._name, self._places, self._warns = feature.column, np.array(places), encoder.knows_all_values(feature)
        self._slots = {value: slot for slot, value in enumerate(encoder.known_values(feature).to_pylist())}
        self._outputs = np.column_stack(encoder.by_slot(feature))

    def encode(self, row: Row, encoded: Vector, warnings: Warnings) -> None:
        value, missing, other = row.get(self._name), -2, -1
        slot = missing if value is None else self._slots.get(_as_text(value), other)
        if slot == other and self._warns:
            warnings.unseen[self._name] += 1
        encoded[self._places] = self._outputs[slot]


def _evaluate(expression: str, row: Mapping[str, tuple[ColumnType, Any]]) -> tuple[ColumnType, Any]:
    typed = {name: (_SQL_TYPES[kind], value) for name, (kind, value) in row.items()}
    sql_type, value = sql.evaluate_on_values(expression, typed) or (None, None)
    if sql_type not in _OF_SQL_TYPE or value != value:
        raise NotPlain
    kind = _OF_SQL_TYPE[sql_type]
    return kind, _in_utc(value) if kind == "timestamp" and value is not None else value


def _in_utc(value: Any) -> datetime:
    if type(value) is date:
        return datetime(value.year, value.month, value.day)
    if type(value) is not datetime or not MINYEAR < value.year < MAXYEAR:
        raise NotPlain
    return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value


def _as_number(value: Any) -> float:
    if isinstance(value, datetime):
        return (value - _EPOCH) // _MICROSECOND / 1e6
    return nan if value is None else float(value)


def _as_text(value: Any) -> str:
    """As `as_text` spells it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int):
        return str(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < EXACT_IN_FLOAT:
        return str(int(value))
    raise NotPlain
