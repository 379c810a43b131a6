"""The user's transforms. Training and prediction both go through `apply_transforms`."""

import linecache
import sys
import traceback
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardwise.artifacts import Artifact
from shardwise.components import sql
from shardwise.components.tables import PROVENANCE, TEXT, key_text, normalize, plain, whole
from shardwise.errors import ShardwiseError, suggest
from shardwise.fingerprints import fingerprint
from shardwise.records import Record

LoadTable = Callable[[Artifact], pa.Table]


class Lookup(Record):
    table: Artifact
    keys: tuple[str, ...]
    columns: tuple[str, ...]


class Hook(Record):
    file: str
    function: str
    source: str
    """What runs is this text, so that it cannot differ from what was fingerprinted."""

    @classmethod
    def read(cls, setting: str, folder: Path) -> "Hook":
        file, _, function = setting.rpartition(":")
        try:
            source = (folder / file).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            raise ShardwiseError(f"{file} cannot be read: {cause}.", kind="hook") from None
        return cls(file=Path(file).name, function=function, source=source)


class Transforms(Record):
    lookups: tuple[Lookup, ...] = ()
    derive: tuple[tuple[str, str], ...] = ()
    hook: Hook | None = None


def apply_transforms(table: pa.Table, transforms: Transforms, load: LoadTable) -> tuple[pa.Table, list[int]]:
    """Return the transformed rows, in the same order, and how many of them each lookup did not match."""
    unmatched = []
    for lookup in transforms.lookups:
        table, misses = _join(table, load(lookup.table), lookup)
        unmatched.append(misses)
    for name, expression in transforms.derive:
        setting = f"transform.derive.{name}"
        values = _supported(sql.evaluate(expression, table, setting=setting), setting)
        index = table.schema.get_field_index(name)
        table = table.set_column(index, name, values) if index >= 0 else table.append_column(name, values)
    return _call_hook(table, transforms.hook) if transforms.hook else table, unmatched


def describe_rows(table: pa.Table) -> str:
    first, last = (f"{table['_file'][row]} line {table['_line'][row]}" for row in (0, -1))
    return f"the rows from {first} to {last}"


def _join(table: pa.Table, lookup_table: pa.Table, lookup: Lookup) -> tuple[pa.Table, int]:
    keys = key_text(table, lookup.keys)
    known = key_text(lookup_table, lookup.keys).dictionary_decode()
    places = pc.index_in(keys.dictionary, known, skip_nulls=True).take(keys.indices)
    for name in lookup.columns:
        table = table.append_column(name, whole(lookup_table[name]).take(places))
    return table, places.null_count


def _call_hook(table: pa.Table, hook: Hook) -> pa.Table:
    name = f"{hook.file}:{hook.function}"
    try:
        result = _load(hook)(plain(table))
    except (ShardwiseError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
        lines = [frame.lineno for frame in frames if frame.filename == hook.file]
        message = f"{name} raised {type(error).__name__}{f' at line {lines[-1]}' if lines else ''}: {error}"
        details = "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)])
        hint = f"It was given {describe_rows(table)}."
        if isinstance(error, ImportError | SyntaxError):
            hint = "A hook is one file of Python. It may import installed packages, but not the files beside it."
        raise ShardwiseError(message, hint, kind="hook", details=details) from None
    if not isinstance(result, pa.Table):
        hint = "`pyarrow.table(frame)` converts a pandas or polars frame."
        raise ShardwiseError(f"{name} returned {type(result).__name__}, not an Arrow table.", hint, kind="hook")
    if len(set(result.column_names)) < result.num_columns:
        hint = "To replace a column, use `set_column`, not `append_column`."
        raise ShardwiseError(f"{name} returned two columns of the same name.", hint, kind="hook")
    _require_same_rows(name, table, result)
    kept = (column for column in result.column_names if column not in PROVENANCE)
    columns = {column: _supported(result[column], f"{name}, in column {column!r},") for column in kept}
    return pa.table(columns | {column: table[column] for column in PROVENANCE})


def _require_same_rows(name: str, given: pa.Table, returned: pa.Table) -> None:
    hint = "A hook keeps its rows, their order, and the columns _file and _line. To drop rows, use transform.filter."
    if len(returned) != len(given):
        raise ShardwiseError(f"{name} was given {len(given):,} rows and returned {len(returned):,}.", hint, kind="hook")
    for column in ("_file", "_line"):
        if column not in returned.column_names:
            raise ShardwiseError(f"{name} dropped {column}, which shows that rows kept their order.", hint, kind="hook")
        if not returned[column].cast(pa.string()).equals(given[column].cast(pa.string())):
            raise ShardwiseError(f"{name} changed the order of {describe_rows(given)}.", hint, kind="hook")


@cache
def _load(hook: Hook) -> Callable[[pa.Table], Any]:
    module = ModuleType(f"shardwise_hook_{fingerprint(hook)}")
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    linecache.cache[hook.file] = (len(hook.source), None, hook.source.splitlines(keepends=True), hook.file)
    exec(compile(hook.source, hook.file, "exec"), vars(module))
    functions: dict[str, Callable[[pa.Table], Any]] = {k: v for k, v in vars(module).items() if callable(v)}
    if hook.function not in functions:
        message = f"{hook.file} has no function {hook.function!r}."
        raise ShardwiseError(message, suggest(hook.function, functions) if functions else None, kind="hook")
    return functions[hook.function]


def _supported(values: pa.Array | pa.ChunkedArray, source: str) -> pa.Array:
    array = normalize(values)
    if array is None:
        message = f"{source} gives {values.type}, which is not text, a number, a boolean or a timestamp."
        raise ShardwiseError(message, kind="expression")
    if array.type == TEXT and (pa.types.is_integer(values.type) or pa.types.is_decimal(values.type)):
        raise ShardwiseError(
            f"{source} gives integers beyond 64 bits.", "Cast them to text or to a float.", kind="expression"
        )
    return array.cast(pa.float64()) if pa.types.is_null(array.type) else array


def unique_keys(table: pa.Table, keys: Sequence[str]) -> None:
    """Raise unless the lookup table has each key at most once."""
    text = key_text(table, keys)
    counts = pc.value_counts(text.indices.drop_null())
    repeated = counts.filter(pc.greater(counts.field("counts"), 1))
    if len(repeated):
        rows = table.filter(pc.equal(text.indices, repeated[0]["values"])).slice(0, 2).to_pylist()
        key = ", ".join(f"{name} = {rows[0][name]}" for name in keys)
        places = " and ".join(f"{row['_file']} line {row['_line']}" for row in rows)
        message = f"The lookup table has {key} more than once ({places}), so a join would multiply rows."
        raise ShardwiseError(
            message, "Remove the repeats, or add the column that tells them apart to `keys`.", kind="join"
        )
