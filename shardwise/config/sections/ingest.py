"""`ingest`: where the data is, and how to read it."""

import codecs
import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from shardwise.config.formats import Format
from shardwise.config.secrets import is_url
from shardwise.config.sections.base import Affects, Files, Names, Section, Texts, plain_login
from shardwise.records import ColumnType


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name.removesuffix("-sig")
    except LookupError:
        raise ValueError(f"{name!r} is not a text encoding; try utf-8, cp1252, latin-1 or utf-16") from None


def _one_byte(text: str) -> str:
    text = text.replace("\\t", "\t")
    if len(text.encode()) > 1 or text in ("\n", "\r"):
        raise ValueError("must be one ASCII character")
    return text


def _database_url(text: str) -> str:
    """In any other form, its password could not be found, and would be stored."""
    if not is_url(text) and not re.match(r"\$\{\w+\}[\w/.-]*$", text):
        raise ValueError("must look like postgresql://user@host/name, sqlite:///path or ${NAME}")
    return plain_login(text)


def _one_statement(query: str) -> str:
    query = re.sub(r";\s*(--[^\n']*\s*)*$", "", query).strip()
    if not query:
        raise ValueError("cannot be empty")
    return query


Character = Annotated[str, AfterValidator(_one_byte)]


class BadRowsConfig(Section):
    max: int = Field(default=0, ge=0, description="How many bad rows, of every kind together, the run may set aside.")
    max_fraction: float = Field(
        default=0, ge=0, le=1, description="The same, as a share of the rows read. The larger of the two holds."
    )

    def allowed(self, rows_read: int) -> int:
        return max(self.max, int(round(self.max_fraction * rows_read, 6)))


class RetryConfig(Section):
    attempts: int = Field(default=20, ge=1, description="Tries in a row without progress before a remote read fails.")
    wait_seconds: float = Field(default=1, ge=0, description="The first pause between tries. It doubles each time.")
    max_wait_seconds: float = Field(default=60, ge=0, description="The longest pause, unless the server asks for more.")
    timeout_seconds: float = Field(default=60, gt=0, description="How long a silent connection is given.")


class SqlConfig(Section):
    url: Annotated[str, AfterValidator(_database_url)] = Field(
        description="A SQLAlchemy URL, such as postgresql://user@host/name. ${NAME} is read from the environment."
    )
    query: Annotated[str, AfterValidator(_one_statement)] = Field(description="One SELECT, in the database's own SQL.")
    partition_by: str | None = Field(
        default=None, description="A column with an index, such as the id. Its ranges are read and kept one by one."
    )


class IngestConfig(Section):
    files: Files = Field(default=(), description="A path, folder, glob or URL (http, https, s3), or a list of them.")
    sql: SqlConfig | None = Field(default=None, description="A database's rows, instead of files.")
    format: Format | None = Field(default=None, description="By default taken from each file's name, else csv.")
    sheet: Texts = Field(
        default=(), description="A workbook's sheets, by name or pattern. By default the only one with a table."
    )
    version: int | None = Field(
        default=None, ge=0, description="A Delta table's version. By default the latest when the run begins."
    )
    header: bool | None = Field(default=None, description="Whether a row of names comes first. Detected by default.")
    delimiter: Annotated[Character, Field(min_length=1)] | None = Field(
        default=None, description="The character between fields. Detected by default."
    )
    quote: Character | None = Field(
        default=None, description="The character around quoted fields, or '' for none. Detected by default."
    )
    escape: Literal["double", "backslash"] | None = Field(
        default=None, description="How a quote within a quoted field is marked. Detected by default."
    )
    skip_rows: int | None = Field(default=None, ge=0, description="Title lines to pass over. Detected by default.")
    names: Names | None = Field(
        default=None, description="Column names, for files without a header, or in the place of other names."
    )
    types: dict[str, ColumnType] = Field(default={}, description="Column types. Other columns' types are inferred.")
    null_values: Texts = Field(default=(), description="Values that mean missing in every column, in any letter case.")
    encoding: Annotated[str, AfterValidator(_known_encoding)] = Field(
        default="utf-8", description="The files' text encoding."
    )
    decimal: Literal[".", ","] | None = Field(default=None, description="The decimal mark. Detected by default.")
    thousands: Literal[",", ".", " ", "'"] | None = Field(default=None, description="The mark that groups digits.")
    timestamp_format: str | None = Field(
        default=None, description="A strptime pattern, such as %d/%m/%Y, for times that are not written the ISO way."
    )
    bad_rows: Annotated[BadRowsConfig, Affects(None)] = Field(
        default_factory=BadRowsConfig, description="The budget for bad rows."
    )
    headers: Annotated[dict[str, str], Affects(None)] = Field(
        default={}, description="HTTP headers. ${NAME} is read from the environment."
    )
    retry: Annotated[RetryConfig, Affects(None)] = Field(
        default_factory=RetryConfig, description="How remote reads are retried."
    )

    def versions(self, recorded: Mapping[str, int] | None = None) -> dict[str, int]:
        """By pattern, a Delta table's version: the one given, or else the one that a run has `recorded`."""
        return dict(recorded or {}) if self.version is None else dict.fromkeys(self.files, self.version)

    def without_retries(self) -> Self:
        """For a quick look, which is not to wait for a server that is away."""
        retry = self.retry.model_copy(update={"attempts": 1, "timeout_seconds": min(10, self.retry.timeout_seconds)})
        return self.model_copy(update={"retry": retry})

    @model_validator(mode="after")
    def _marks_differ(self) -> Self:
        if self.thousands is not None and self.thousands == self.decimal:
            raise ValueError("decimal and thousands must be different marks")
        return self


# Of the `ingest` settings: those that say where a file's cells are, and those that say what a cell means.
LAYOUT_SETTINGS = {"format", "sheet", "header", "delimiter", "quote", "escape", "skip_rows", "names", "encoding"}
VALUE_SETTINGS = {"null_values", "decimal", "thousands", "timestamp_format"}
