"""Small immutable values that cross processes and are stored as JSON."""

import json
from collections.abc import Callable
from typing import Any, Literal, TypeVar, get_args

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_jsonable_python
from xxhash import xxh3_128_hexdigest

Stage = Literal["ingest", "shard", "validate", "split", "train"]
STAGES: tuple[Stage, ...] = get_args(Stage)

Split = Literal["train", "valid", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)

Task = Literal["binary", "multiclass", "regression", "ranking"]
ColumnType = Literal["text", "integer", "float", "boolean", "timestamp"]

FindingCode = Literal[
    "missing_column",
    "left_out_column",
    "skipped_lines",
    "empty_file",
    "unmatched_join",
    "leak",
    "id_feature",
    "ungrouped",
    "numeric_as_text",
    "high_cardinality",
    "constant",
    "mostly_missing",
    "imbalance",
    "duplicates",
    "drift",
    "unseen_class",
    "group_overlap",
    "uneven_split",
    "no_resume",
]

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Record(BaseModel):
    # Building validators on first use keeps the commands that need few of them quick.
    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="constants")


class Finding(Record):
    """Something that may make the model or its metrics misleading: the numbers, then the fix."""

    code: FindingCode
    column: str | None = None
    message: str


def fingerprint(*values: object) -> str:
    """Return a digest of the values' JSON form. The order of a mapping's keys counts."""
    return xxh3_128_hexdigest(json.dumps(to_jsonable_python(values)).encode())


def versioned(version: int) -> Callable[[_Function], _Function]:
    """Mark a function that runs as a unit. Raise its version whenever its output may change."""

    def mark(function: _Function) -> _Function:
        function.__dict__["version"] = version
        return function

    return mark
