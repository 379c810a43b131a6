"""What the parsers of all formats hand on: cells not yet typed, and the records that they could not read."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from shardwise.components.tables import Vector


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
