"""DuckDB, set up to give the same answers everywhere and to reach nothing outside."""

import glob
import json
import re
import threading
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any
from uuid import uuid4

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from shardwise.artifacts import Artifact, Store
from shardwise.components.tables import Vector, vector, whole
from shardwise.errors import ShardwiseError

# What a query over all shards may hold before it spills to disk.
SPILL_BYTES = 200_000_000

_SETTINGS: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
_KEYWORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
_NOT_OF_THE_ROW = _KEYWORDS | {"random", "now", "today", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "unnest"}
_NOT_OF_THE_ROW |= {"get_current_timestamp", "get_current_time", "transaction_timestamp", "nextval", "setseed"}
# The first release let these through. They are refused in a config, but a model folder that has one must still score.
_ALSO_NOT_OF_THE_ROW = {
    *("ago", "current_localtime", "current_localtimestamp", "txid_current", "currval", "setval", "sleep_ms"),
    *("pg_postmaster_start_time", "pg_conf_load_time", "write_log"),
    *("current_connection_id", "current_query", "current_query_id", "current_transaction_id", "stats"),
    *("current_setting", "getenv", "getvariable", "version", "vector_type"),
}
_local = threading.local()


def connect(**settings: Any) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config=_SETTINGS | settings)
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def spilling(store: Store) -> duckdb.DuckDBPyConnection:
    """Return a connection for queries over more rows than memory holds."""
    return spilling_database(store.scratch).cursor()


@lru_cache(maxsize=1)
def spilling_database(scratch: Path) -> duckdb.DuckDBPyConnection:
    """Starting one takes longer than a query on a small table does. It removes its own files."""
    scratch.mkdir(parents=True, exist_ok=True)
    return connect(memory_limit=f"{SPILL_BYTES}B", temp_directory=str(scratch / uuid4().hex))


@contextmanager
def spooled(store: Store, tables: Iterator[pa.Table]) -> Iterator[str]:
    """Write the tables to one scratch file, one at a time, and yield it as `read_parquet` takes it."""
    path, first = store.scratch_file(".parquet"), next(tables)
    try:
        with pq.ParquetWriter(path, first.schema, compression="lz4", use_dictionary=False) as writer:
            for table in chain([first], tables):
                writer.write_table(table)
        yield glob.escape(str(path))
    finally:
        path.unlink(missing_ok=True)


def paths(store: Store, artifacts: Sequence[Artifact]) -> list[str]:
    """Return the artifacts as `read_parquet` takes them. It would read brackets in a folder's name as a pattern."""
    return [glob.escape(str(store.fetch(artifact))) for artifact in artifacts]


def file_reader() -> duckdb.DuckDBPyConnection:
    """Return a cheap connection that may read local files. Users' SQL never runs on one."""
    return _shared_database().cursor()


@cache
def _shared_database() -> duckdb.DuckDBPyConnection:
    return connect()


def select(expressions: str, rows: pa.Table) -> pa.Table:
    """Evaluate expressions, with commas between them, for each row of a table in memory."""
    return _own_connection().from_arrow(rows).project(expressions).to_arrow_table()


def _own_connection() -> duckdb.DuckDBPyConnection:
    if not hasattr(_local, "connection"):
        _local.connection = connect(enable_external_access=False)
    connection: duckdb.DuckDBPyConnection = _local.connection
    return connection


def evaluate_on_values(expression: str, row: Mapping[str, tuple[str, object]]) -> tuple[str, Any] | None:
    """Evaluate a user's expression for one row of SQL types and values, and give the same. None if it fails."""
    cells = ", ".join(f"?::{kind} AS {_quoted(name)}" for name, (kind, _) in row.items()) or "1"
    try:
        result = _own_connection().execute(
            f"SELECT ({expression}\n) FROM (SELECT {cells})", [value for _, value in row.values()]
        )
        return str(result.description[0][1]), result.fetchall()[0][0]
    except duckdb.Error:
        return None


def apply(expression: str, values: pa.Array) -> pa.Array:
    """Evaluate one of our own expressions for each `value`."""
    return whole(select(expression, pa.table({"value": values})).column(0))


def evaluate(expression: str, table: pa.Table, *, setting: str) -> pa.Array:
    """Evaluate a user's expression for each row."""
    inputs = table.select(list(dict.fromkeys(["_line", *columns_read(expression, table.column_names)])))
    if len({name.lower() for name in inputs.column_names}) < inputs.num_columns:
        message = f"{setting} ({expression}) reads two columns whose names differ only in letter case, as SQL cannot."
        raise ShardwiseError(message, "Rename one, with ingest.names or in the files.", kind="expression")
    try:
        return _select(expression, inputs)
    except duckdb.Error as error:
        raise _failure(expression, table, inputs, setting, error) from None


def _select(expression: str, rows: pa.Table) -> pa.Array:
    # Selecting `_line` too makes DuckDB refuse an aggregate. The new line ends any trailing comment.
    return whole(select(f"({expression}\n), _line", rows).column(0))


def _failure(expression: str, table: pa.Table, inputs: pa.Table, setting: str, error: duckdb.Error) -> ShardwiseError:
    def error_in_first(count: int) -> duckdb.Error | None:
        try:
            _select(expression, inputs.slice(0, count))
        except duckdb.Error as found:
            return found
        return None

    place = ""
    if not error_in_first(0):
        count = bisect_left(range(len(inputs)), True, key=lambda count: bool(error_in_first(count)))
        error = error_in_first(count) or error
        place = f" at {table['_file'][count - 1]}, line {table['_line'][count - 1]}"
    cause = str(error).split("\n\nLINE")[0].split("\n\tCandidate")[0].strip()
    hint = "Expressions are DuckDB's SQL. TRY(...) gives NULL where a row would fail; ingest.types sets types."
    if "GROUP BY" in cause:
        cause = "an expression may depend on its own row alone, so it cannot aggregate"
    elif "Overflow in" in cause:
        hint = "Whole numbers have a limit. Make the first one a float, as in n::DOUBLE * n or 100000::DOUBLE * 100000."
    return ShardwiseError(f"{setting} ({expression}) failed{place}: {cause}", hint, kind="expression")


def holds(condition: str, table: pa.Table, *, setting: str, when_null: bool = False) -> Vector:
    values = evaluate(condition, table, setting=setting)
    if not pa.types.is_boolean(values.type):
        message = f"{setting} ({condition}) gives {values.type} values, where true or false is needed."
        raise ShardwiseError(message, "Write a comparison, such as `x > 0`.", kind="expression")
    return vector(values, when_null)


def columns_read(expression: str, columns: Sequence[str]) -> list[str]:
    """Return those of the columns that the expression names."""
    found = (resolve(name, columns) for name in names_in(expression))
    return [column for column in found if column]


def resolve(name: str, columns: Sequence[str]) -> str | None:
    """Find a column as SQL does: in any letter case."""
    return name if name in columns else next((column for column in columns if column.lower() == name.lower()), None)


@cache
def names_in(expression: str) -> tuple[str, ...]:
    """Return the column names in an expression. Raise ValueError unless it is one that depends on its row alone."""
    return tuple(dict.fromkeys(_names_below(_parse(expression), frozenset())))


def check_expression(expression: str) -> None:
    """Raise ValueError unless it is fit for a config."""
    names_in(expression)
    for function, arguments in _calls_below(_parse(expression)):
        if function in _ALSO_NOT_OF_THE_ROW or (function, arguments) == ("age", 1):
            advice = ". Give it the date to count to, as in age(DATE '2025-01-01', born)" if function == "age" else ""
            raise ValueError(f"must depend on its row alone, so it cannot use {function}{advice}")


def _parse(expression: str) -> Any:
    statement = pa.array([f"SELECT {expression}"])
    tree = json.loads(apply("json_serialize_sql(value)", statement)[0].as_py())
    if tree["error"]:
        advice = 'Put double quotes around a column name that is a keyword or has spaces, as in "left"'
        raise ValueError(f"is not valid SQL: {tree['error_message']}. {advice}")
    select, *others = (statement["node"] for statement in tree["statements"])
    if others or len(select.get("select_list", ())) != 1 or select["from_table"]["type"] != "EMPTY":
        raise ValueError("must be one SQL expression")
    return select["select_list"]


def _calls_below(node: Any) -> Iterator[tuple[str, int]]:
    """Yield each function that is called, with its number of arguments."""
    if isinstance(node, dict):
        if node.get("class") == "FUNCTION":
            arguments = node.get("children") or node.get("arguments") or []
            if node["schema"]:  # In `born.age()`, the first argument is parsed as a schema's name.
                arguments = [node["schema"], *arguments]
            yield node["function_name"], len(arguments)
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _calls_below(child)


def _names_below(node: Any, bound: frozenset[str]) -> Iterator[str]:
    if isinstance(node, dict):
        kind, function = node.get("class", ""), node.get("function_name", "")
        name = ".".join(node.get("column_names", ()))
        if kind in ("SUBQUERY", "WINDOW", "STAR") or function in _NOT_OF_THE_ROW or name.lower() in _KEYWORDS:
            raise ValueError(f"must depend on its row alone, so it cannot use {function or name or kind.lower()}")
        if kind == "COLUMN_REF" and len(node["column_names"]) > 1:
            raise ValueError(f'needs double quotes around a name with a dot: "{name}"')
        if kind == "COLUMN_REF" and name not in bound:
            yield name
        if kind == "LAMBDA" and node["expr"].get("class") != "CONSTANT":
            bound |= set(_names_below(node["lhs"], frozenset()))
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _names_below(child, bound)


def identifier(name: str) -> str:
    """Spell a column's name for an expression that we suggest."""
    keywords = [word for (word,) in _own_connection().sql("SELECT keyword_name FROM duckdb_keywords()").fetchall()]
    is_plain = re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name.lower() not in keywords
    return name if is_plain else _quoted(name)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
