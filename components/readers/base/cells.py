"""What every reader hands on: cells not yet typed, and the records that they could not read."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.components.readers.base.blocks import Block
from shardwise.components.readers.base.sparse_cells import SparseCells
from shardwise.components.tables import NUMBER, Vector, matches, normalize
from shardwise.errors import ShardwiseError


@dataclass
class Faults:
    """For each record of a part, the first thing found wrong with it."""

    records: int
    causes: list[tuple[str | None, str]] = field(default_factory=list)
    """Each is a column, if one is to blame, and a reason."""

    def __post_init__(self) -> None:
        self.cause_of = np.full(self.records, -1, np.int32)

    def add(self, records: Vector | list[int], reason: str, column: str | None = None) -> None:
        if len(records):
            records = np.asarray(records)
            self.cause_of[records[self.cause_of[records] < 0]] = len(self.causes)
            self.causes.append((column, reason))

    def sound(self, records: Vector) -> Vector:
        """Return those of the records that have no fault."""
        return records[self.cause_of[records] < 0] if self.causes else records


@dataclass(frozen=True)
class Cells:
    records: Vector
    """Which record of the part each row is."""
    columns: dict[str, pa.Array | pa.ChunkedArray]
    """Plain strings are still to be typed. Anything else is typed already."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Columns that no model can use, and what they hold."""
    numbers: dict[str, Vector] = field(default_factory=dict)
    """By column of strings, which rows are numbers by the format's own rules, whatever the config's notation."""
    sparse: SparseCells | None = None
    """Further values, which are not in columns yet."""


@dataclass(frozen=True)
class Decoded:
    """A part, split into cells. `lines` and `ordinals` give each record's place, counted from the part's start."""

    cells: Cells
    faults: Faults
    lines: Vector
    ordinals: Vector
    original: Block | pa.Table | None = None
    """The part's text, or else its values, from which bad rows are quoted."""


def numbers_among(columns: Mapping[str, pa.Array | pa.ChunkedArray]) -> dict[str, Vector]:
    """Return `Cells.numbers` for strings that we have spelled ourselves, in the standard notation."""
    found = {name: matches(column.fill_null(""), f"^{NUMBER}$") for name, column in columns.items()}
    # We spell no number with a leading zero, so that is the source's own text.
    return {name: rows & ~matches(columns[name].fill_null(""), r"^0\d") for name, rows in found.items() if rows.any()}


def _keeping_digits(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A database exports its ids as decimals with a scale. Where a float would round them, they stay whole."""
    if not pa.types.is_decimal(column.type) or column.type.scale <= 0:
        return column
    largest = pc.max(pc.abs(column)).as_py()
    if largest is None or largest <= 2**53:
        return column
    try:
        return column.cast(pa.decimal256(76, 0))
    except pa.ArrowInvalid:  # Some have a fraction, so they are amounts.
        return column


def cells_of(name: str, table: pa.Table) -> Cells:
    """Take a table that has types of its own. Structs become dotted columns."""
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    cells = Cells(np.arange(len(table)), {})
    for column_name, column in zip(table.column_names, table.columns, strict=True):
        if column_name in cells.columns:
            raise ShardwiseError(f"{name} has two columns named {column_name!r}.", "Rename one.", kind="format")
        array = normalize(_keeping_digits(column))
        if array is None:
            cells.left_out[column_name] = "lists" if pa.types.is_nested(column.type) else "bytes that are not text"
        else:
            cells.columns[column_name] = array
    return cells
