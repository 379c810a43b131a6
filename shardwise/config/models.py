"""Every setting, its meaning and its default."""

import codecs
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PrivateAttr,
    model_validator,
)

from shardwise.errors import ConfigError, Problem
from shardwise.records import ColumnType, FindingCode, Task

MAX_COLUMNS = 20_000
MAX_SHARD_BYTES = 2**30

Format = Literal["csv", "tsv", "jsonl", "parquet", "libsvm"]
Key = tuple[str | int, ...]

_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")
_DURATION = re.compile(r"(\d+(?:\.\d+)?) *(s|sec|second|m|min|minute|h|hour|d|day|w|week)s?")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


def _expand_ranges(names: tuple[str, ...]) -> tuple[str, ...]:
    expanded: list[str] = []
    for name in names:
        if match := _RANGE.search(name):
            first, last = match.groups()
            if not 0 <= int(last) - int(first) <= MAX_COLUMNS - len(expanded):
                raise ValueError(f"{name} must count upwards, to at most {MAX_COLUMNS:,} columns")
            before, after = name[: match.start()], name[match.end() :]
            expanded += (f"{before}{n:0{len(first)}}{after}" for n in range(int(first), int(last) + 1))
        else:
            expanded.append(name)
    return tuple(expanded)


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name.removesuffix("-sig")
    except LookupError:
        raise ValueError(f"{name!r} is not a text encoding; try utf-8, cp1252, latin-1 or utf-16") from None


def _plain_logins(files: tuple[str, ...]) -> tuple[str, ...]:
    """Refuse a login that could not be told from the rest of its URL, and so would be stored with it."""
    for url in files:
        if re.match(r"(?i)s3://[^/]*[:@]", url):
            raise ValueError("an S3 address takes no login; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
        if re.match(r"\w+://[^/?@:\[]*:(?!\d*[/?]|\$\{\w+\}[/?])[^@]*[/?#][^@]*@", url):
            raise ValueError("a password in a URL must have / written as %2F, ? as %3F and # as %23")
    return files


def _one_byte(text: str) -> str:
    text = text.replace("\\t", "\t")
    if len(text.encode()) > 1 or text in ("\n", "\r"):
        raise ValueError("must be one ASCII character")
    return text


def _scheduler_address(address: str) -> str:
    if not re.fullmatch(r"local|((tcp|tls)://)?[\w.-]+:\d{1,5}", address):
        raise ValueError("must be `local`, or a scheduler's address with its port, such as tcp://scheduler:8786")
    return address


def _as_moment(value: object) -> object:
    if isinstance(value, str):
        value = datetime.fromisoformat(value)
    if isinstance(value, datetime):
        return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
    return datetime.combine(value, time()) if isinstance(value, date) else value


def _as_duration(value: object) -> object:
    if isinstance(value, str) and (match := _DURATION.fullmatch(value.lower())):
        return timedelta(seconds=float(match[1]) * _SECONDS[match[2][0]])
    return value


Texts = Annotated[tuple[str, ...], BeforeValidator(_as_list, json_schema_input_type=str | list[str | float])]
Names = Annotated[Texts, AfterValidator(_expand_ranges)]
Files = Annotated[Texts, AfterValidator(_plain_logins)]
Character = Annotated[str, AfterValidator(_one_byte)]
Moment = Annotated[float | datetime, BeforeValidator(_as_moment, json_schema_input_type=float | str)]
Duration = Annotated[float | timedelta, BeforeValidator(_as_duration, json_schema_input_type=float | str)]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )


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


class IngestConfig(Section):
    files: Files = Field(min_length=1, description="A path, folder, glob or URL (http, https, s3), or a list of them.")
    format: Format | None = Field(default=None, description="By default taken from each file's name, else csv.")
    header: bool | None = Field(default=None, description="Whether a row of names comes first. Detected by default.")
    delimiter: Annotated[Character, Field(min_length=1)] | None = Field(
        default=None, description="The character between fields. Detected by default."
    )
    quote: Character | None = Field(
        default=None, description="The character around quoted fields, or '' for none. Detected by default."
    )
    skip_rows: int | None = Field(default=None, ge=0, description="Title lines to pass over. Detected by default.")
    names: Names | None = Field(default=None, description="Column names, for files without a header.")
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
    bad_rows: BadRowsConfig = Field(default_factory=BadRowsConfig, description="The budget for bad rows.")
    headers: dict[str, str] = Field(default={}, description="HTTP headers. ${NAME} is read from the environment.")
    retry: RetryConfig = Field(default_factory=RetryConfig, description="How remote reads are retried.")

    @model_validator(mode="after")
    def _marks_differ(self) -> Self:
        if self.thousands is not None and self.thousands == self.decimal:
            raise ValueError("decimal and thousands must be different marks")
        return self


# Of the `ingest` settings: those that say where a file's cells are, and those that say what a cell means.
LAYOUT_SETTINGS = {"format", "header", "delimiter", "quote", "skip_rows", "names", "encoding"}
VALUE_SETTINGS = {"null_values", "decimal", "thousands", "timestamp_format"}


class JoinConfig(Section):
    files: Files = Field(min_length=1, description="The lookup table: a path, folder, glob or URL, or a list of them.")
    keys: Names = Field(min_length=1, description="Columns that both tables have. No lookup key may occur twice.")
    columns: Names | None = Field(default=None, description="The columns to add. By default, all but the keys.")


class TransformConfig(Section):
    join: tuple[JoinConfig, ...] = Field(default=(), description="Lookup tables, each joined on the left.")
    derive: dict[str, str] = Field(default={}, description="New or replaced columns, as SQL expressions, in order.")
    python: str | None = Field(
        default=None, description="file.py:function. It takes an Arrow table and returns one with the same rows."
    )
    filter: str | None = Field(default=None, description="An SQL condition for the rows to keep. Training only.")


class ColumnsConfig(Section):
    label: str = Field(description="The column to predict.")
    positive: bool | int | float | str | None = Field(
        default=None, description="The positive class of a binary label. By default the last in sorted order."
    )
    group: Names = Field(default=(), description="Rows that share these columns' values stay in one split.")
    query: str | None = Field(default=None, description="For ranking: rows that share this value are ranked together.")
    time: str | None = Field(default=None, description="A timestamp or number, for splitting by time.")
    weight: str | None = Field(default=None, description="Each row's weight, in training and in metrics.")
    features: Annotated[Names, Field(min_length=1)] | None = Field(
        default=None, description="By default every column with no other role that the label is not derived from."
    )
    ignore: Names = Field(default=(), description="Columns to leave out of the features.")
    categorical: Names = Field(default=(), description="Features to treat as categories, besides text columns.")

    @property
    def group_key(self) -> tuple[str, ...]:
        """The columns that keep rows together in a split."""
        return self.group or ((self.query,) if self.query else ())


class ShardConfig(Section):
    size: ByteSize = Field(
        default=ByteSize(64_000_000),
        ge=1,
        le=MAX_SHARD_BYTES,
        description="Uncompressed bytes in a shard, and in a part of a source. At most 1GiB.",
    )


class ValidateConfig(Section):
    rules: Texts = Field(default=(), description="SQL conditions. A row for which one is false is a bad row.")
    fail_on: Annotated[tuple[FindingCode, ...], BeforeValidator(_as_list)] = Field(
        default=(), description="Finding codes that stop the run instead of warning."
    )


class Fractions(Section):
    train: float = Field(default=0.8, gt=0, le=1, description="The share of rows to train on.")
    valid: float = Field(default=0.1, ge=0, lt=1, description="The share that decides when boosting stops.")
    test: float = Field(default=0.1, ge=0, lt=1, description="The share held out for the final metrics.")

    @model_validator(mode="after")
    def _add_up(self) -> Self:
        total = self.train + self.valid + self.test
        if abs(total - 1) > 1e-6:
            raise ValueError(f"train {self.train:g}, valid {self.valid:g} and test {self.test:g} make {total:g}, not 1")
        return self


class SplitConfig(Section):
    method: Literal["hash", "balanced", "time", "given"] = Field(default="hash", description="How rows are placed.")
    fractions: Fractions = Field(default_factory=Fractions, description="The size of each split. They add up to 1.")
    seed: int = Field(default=0, description="Change it to draw a different split.")
    valid_from: Moment | None = Field(default=None, description="time: where the valid split begins.")
    test_from: Moment | None = Field(default=None, description="time: where the test split begins.")
    gap: Duration | None = Field(
        default=None, description="time: a span left unused before each cut-off, such as 7d, 12h or a number."
    )
    valid: str | None = Field(default=None, description="given: an SQL condition for the valid rows.")
    test: str | None = Field(default=None, description="given: an SQL condition for the test rows.")


class SampleConfig(Section):
    fraction: float = Field(default=1, gt=0, le=1, description="The share of groups to train on.")
    negatives: float = Field(
        default=1, gt=0, le=1, description="binary: the share of negative rows to train on, weighted up to match."
    )


class TrainConfig(Section):
    task: Task | None = Field(default=None, description="By default it follows from the label and the query.")
    rounds: int = Field(default=300, ge=1, description="The most boosting rounds.")
    early_stopping: int = Field(
        default=20, ge=0, description="Stop after this many rounds without gain on the valid split. 0 turns it off."
    )
    params: dict[str, Any] = Field(default={}, description="LightGBM's parameters, by its own names or aliases.")
    categories: Literal["auto", "top", "target"] = Field(
        default="auto", description="top keeps the 254 commonest values; target encodes by the label; auto picks."
    )
    sample: SampleConfig | Literal["fit"] | None = Field(
        default=None, description="Train on part of the rows. fit takes the most that the memory budget holds."
    )
    checkpoint_seconds: float = Field(default=60, ge=0, description="About how often boosting is checkpointed.")


class ResourcesConfig(Section):
    memory: Annotated[ByteSize, Field(gt=0)] | None = Field(
        default=None,
        description="The budget for all of a run's processes, or with a Dask address for each worker. "
        "By default 90% of what is available.",
    )
    workers: int | None = Field(
        default=None,
        ge=1,
        description="The most worker processes: by default one a core. "
        "With a Dask address, how many workers to wait for and use: by default all that are there.",
    )
    dask: Annotated[str, AfterValidator(_scheduler_address)] | None = Field(
        default=None, description="Run on Dask: a scheduler's address, such as tcp://scheduler:8786, or local."
    )


@dataclass(frozen=True)
class Origin:
    """Where a config was read, and where each key stood: `flights.yaml:12`, or `--set`."""

    path: Path
    places: Mapping[Key, str] = field(default_factory=dict)

    def describe(self, problem: Problem) -> str:
        key = problem.key
        prefixes = (key[:length] for length in range(len(key), -1, -1))
        place = next((self.places[prefix] for prefix in prefixes if prefix in self.places), self.path.name)
        dotted = ".".join(str(step) for step in key if isinstance(step, str))
        return f"{place}: {dotted}: {problem.message}" if dotted else f"{place}: {problem.message}"

    def reject(self, problems: Iterable[Problem]) -> None:
        """Raise one error for all the problems, if there are any."""
        if mistakes := list(dict.fromkeys(map(self.describe, problems))):
            raise ConfigError(mistakes)


class Config(Section):
    """One pipeline, from files to a model. Paths are relative to the config file."""

    model_config = ConfigDict(serialize_by_alias=True, title="Shardwise config")

    name: str | None = Field(default=None, description="Names the runs. By default the config file's stem.")
    ingest: IngestConfig = Field(description="Where the data is, and how to read it.")
    transform: TransformConfig = Field(
        default_factory=TransformConfig, description="Applied in the order below, and again at prediction."
    )
    columns: ColumnsConfig = Field(description="What each column is for.")
    shard: ShardConfig = Field(default_factory=ShardConfig, description="The size of a piece of work.")
    validation: ValidateConfig = Field(
        default_factory=ValidateConfig, alias="validate", description="What makes a row, or a run, unacceptable."
    )
    split: SplitConfig = Field(default_factory=SplitConfig, description="Which rows train, validate and test.")
    train: TrainConfig = Field(default_factory=TrainConfig, description="The model.")
    resources: ResourcesConfig = Field(
        default_factory=ResourcesConfig, description="What the run may use. A change here redoes no work."
    )

    _origin: Origin = PrivateAttr(default_factory=lambda: Origin(Path("config.yaml").absolute()))

    @property
    def origin(self) -> Origin:
        return self._origin

    @property
    def folder(self) -> Path:
        return self._origin.path.parent

    @property
    def all_files(self) -> list[str]:
        """The patterns of the data and of the lookup tables."""
        return [*self.ingest.files, *(pattern for join in self.transform.join for pattern in join.files)]
