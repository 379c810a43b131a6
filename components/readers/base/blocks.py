"""Find where records begin and end in a block of text, without parsing them and without a loop over rows.

The scan that cuts a file into parts and the worker that parses a part both use this, so they always agree.
"""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.components.tables import Vector, vector
from shardwise.records import Record

MAX_RECORD_BYTES = 32 * 2**20

_LF, _CR, _SPACE = b"\n\r "
_NOTHING = np.empty(0, np.int64)


class Syntax(Record):
    """How fields are set apart. JSON Lines and LibSVM, whose records are simply lines, leave it empty."""

    delimiter: str = ""
    quote: str = ""
    backslash_escapes: bool = False
    comment: str = ""
    keeps_empty_rows: bool = False


@dataclass(frozen=True)
class Block:
    """Text that starts where a record starts. Unless it is `final`, an unfinished last record is left out."""

    data: bytes
    syntax: Syntax
    final: bool = True

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def bytes_(self) -> Vector:
        return np.frombuffer(self.data, np.uint8)

    @cached_property
    def line_ends(self) -> Vector:
        """Where each line break's last byte is. As in an editor, a CR alone is one too."""
        ends, returns = self._find(_LF), self._find(_CR)
        if len(returns):
            alone = returns[self._at(returns + 1, beyond=0 if self.final else _LF) != _LF]
            ends = np.union1d(ends, alone) if len(alone) else ends
        return ends

    @cached_property
    def offsets(self) -> Vector:
        """Where each record starts, blank ones too, and then where the last one ends."""
        offsets = np.append(0, self.unquoted(self.line_ends) + 1)
        return np.append(offsets, len(self.data)) if self.final and offsets[-1] < len(self.data) else offsets

    @cached_property
    def lines_before(self) -> Vector:
        """For each of `offsets`, how many line breaks come before it."""
        return np.searchsorted(self.line_ends, self.offsets)

    @cached_property
    def records(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_binary(), len(self), buffers)

    @cached_property
    def is_blank(self) -> Vector:
        """Which records hold no value: empty lines, comments, and the `,,,` that spreadsheets leave."""
        filler, comment = " \t\r\n" + self.syntax.delimiter, self.syntax.comment
        if self.syntax.keeps_empty_rows and self.syntax.delimiter:
            filler = filler.replace(self.syntax.delimiter, "")
        blank = np.isin(self.bytes_[self.offsets[:-1]], list((filler + comment).encode()))
        if blank.any():
            pattern = f"^[{re.escape(filler)}]*(?:$|{comment or '$'})"
            blank[blank.copy()] = vector(pc.match_substring_regex(self.records.filter(blank), pattern))
        return blank

    @cached_property
    def quotes(self) -> Vector:
        """Where quoted fields open and close, alternately. A quote in the middle of a plain field is only a letter."""
        starts, ends = self._quote_runs
        if not len(starts):
            return _NOTHING
        odd = (ends - starts) % 2 == 1  # An even run is an escaped quote or an empty field, and changes nothing.
        starts, ends = starts[odd], ends[odd]
        # An odd run at a field's start opens or closes. Anywhere else it leaves us outside, wherever we were.
        toggles = self._starts_field(starts)
        toggled = np.cumsum(toggles)
        inside = (toggled - np.maximum.accumulate(np.where(toggles, 0, toggled))) % 2 == 1
        changes = np.diff(inside, prepend=False)
        quotes: Vector = np.where(inside, starts, ends - 1)[changes]
        return quotes

    def unquoted(self, positions: Vector) -> Vector:
        return positions[np.searchsorted(self.quotes, positions) % 2 == 0] if len(self.quotes) else positions

    @cached_property
    def delimiters(self) -> Vector:
        return self.unquoted(self._find(ord(self.syntax.delimiter)))

    def field_counts(self) -> Vector:
        return np.diff(np.searchsorted(self.delimiters, self.offsets)) + 1

    def padding(self) -> Vector:
        """Where the spaces are in `a, "b"`, which would hide the quote from the parser."""
        starts = self.unquoted(self._quote_runs[0])
        starts = starts[self._starts_field(starts)]
        firsts = self._skip_spaces(starts - 1, -1) + 1
        counts = starts - firsts
        spaces: Vector = np.repeat(starts - np.cumsum(counts), counts) + np.arange(counts.sum())
        return spaces

    def stray_quote(self, width: int, *, trusted: bool) -> int | None:
        """Return the position of a quote that has swallowed whole rows, if one has.

        Such a quote spans lines and never closes, or closes in the middle of a field. Unless quoting is `trusted`,
        one is suspect too if each of the lines that it joins is a full row by itself.
        """
        opens, closes = self.quotes[::2], self.quotes[1::2]
        if len(opens) > len(closes) and self.final and re.search(rb"[\r\n]\s*\S", self.data[opens[-1] :]):
            unclosed = opens[-1:]
        else:
            unclosed = _NOTHING
        first, last = np.searchsorted(self.line_ends, opens[: len(closes)]), np.searchsorted(self.line_ends, closes)
        spans = last > first
        opens, closes, first, last = opens[: len(closes)][spans], closes[spans], first[spans], last[spans]
        stray = ~self.ends_field(closes)
        if len(opens) and not trusted and width > 1:
            lines = Block(self.data, Syntax(delimiter=self.syntax.delimiter))
            partial_rows = np.append(0, np.cumsum((lines.field_counts() != width) & ~lines.is_blank))
            stray |= partial_rows[last + 1] == partial_rows[first]
        found = np.append(opens[stray], unclosed)
        found = found[found < self.offsets[-1]]
        return int(found[0]) if len(found) else None

    def ends_field(self, positions: Vector) -> Vector:
        return np.isin(self._at(self._skip_spaces(positions + 1, 1), beyond=_LF), self._field_ends)

    def line_of(self, position: int) -> int:
        return int(np.searchsorted(self.line_ends, position))

    @cached_property
    def _quote_runs(self) -> tuple[Vector, Vector]:
        if not self.syntax.quote or self.syntax.quote.encode() not in self.data:
            return _NOTHING, _NOTHING
        quote, block = self.syntax.quote.encode(), self
        if self.syntax.backslash_escapes:
            block = Block(self.data.replace(b"\\\\", b"__").replace(b"\\" + quote, b"__"), self.syntax)
        positions = block._find(quote[0])
        return positions[np.diff(positions, prepend=-2) > 1], positions[np.diff(positions, append=2**62) > 1] + 1

    @property
    def _field_ends(self) -> list[int]:
        return [_LF, _CR, *self.syntax.delimiter.encode()]

    def _starts_field(self, positions: Vector) -> Vector:
        return np.isin(self._at(self._skip_spaces(positions - 1, -1), beyond=_LF), self._field_ends)

    def _skip_spaces(self, positions: Vector, step: int) -> Vector:
        positions, moving = positions.copy(), np.arange(len(positions) if self.syntax.delimiter != " " else 0)
        for _ in range(256):
            moving = moving[self._at(positions[moving], beyond=0) == _SPACE]
            if not len(moving):
                break
            positions[moving] += step
        return positions

    def _at(self, positions: Vector, *, beyond: int) -> Vector:
        within = (positions >= 0) & (positions < len(self.data))
        return np.where(within, self.bytes_.take(positions, mode="clip"), beyond)

    def _find(self, byte: int) -> Vector:
        if byte not in self.data:
            return _NOTHING
        step = 1 << 20  # The comparison's result stays in the processor's cache.
        slices = range(0, len(self.data), step)
        return np.concatenate([np.flatnonzero(self.bytes_[start : start + step] == byte) + start for start in slices])


def joined(records: pa.Array) -> pa.Buffer:
    """Return the records' bytes, back to back, without a copy."""
    _, offsets, data = records.buffers()
    start, end = np.frombuffer(offsets, np.int64)[[records.offset, records.offset + len(records)]]
    return data.slice(int(start), int(end - start))
