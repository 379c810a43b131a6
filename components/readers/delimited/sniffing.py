"""Guess a file's delimiter, quote, title lines and header, with DuckDB's sniffer."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import duckdb
import numpy as np

from shardwise.components import sql
from shardwise.components.readers.base.blocks import Block, Syntax
from shardwise.config.sections.ingest import IngestConfig

_SAMPLE_BYTES = 200_000
_SAMPLE_LINES = 500
TITLE_LINES = 30


class Guess(NamedTuple):
    syntax: Syntax
    skipped_records: int
    header: bool
    all_text: bool


def best_guess(text: bytes, usual: Syntax, settings: IngestConfig) -> Guess:
    """Sniff strictly, which finds titles, and leniently, which bears bad rows. Keep what reads the most rows."""
    sample = _first_lines(text, usual, _SAMPLE_LINES)
    scored: list[tuple[tuple[bool, int, int], Guess]] = []
    for guess in _guesses(sample, usual, settings):
        block = Block(sample, guess.syntax)
        widths = block.field_counts()[guess.skipped_records :][~block.is_blank[guess.skipped_records :]]
        fitting = int(np.count_nonzero(widths == widths[0])) if len(widths) else 0
        splits = fitting > 0 and widths[0] > 1
        if splits and fitting == np.count_nonzero(~block.is_blank):
            return guess
        # One column fits any text, so it wins unless another reading has a header on top, or fits most rows.
        is_convincing = (guess.header and not guess.skipped_records) or 2 * fitting > len(widths)
        merit = fitting + 1 if guess.header else fitting
        scored.append(((bool(splits and is_convincing), merit, -guess.skipped_records), guess))
    fallback = Guess(usual, 0, header=True, all_text=True)
    return max(scored, key=lambda pair: pair[0])[1] if scored else fallback


def _guesses(sample: bytes, usual: Syntax, settings: IngestConfig) -> Iterator[Guess]:
    yield from _sniff(sample, False, usual, settings)
    yield from _sniff(sample, True, usual, settings)
    yield from _sniff(_first_lines(sample, usual, TITLE_LINES), False, usual, settings)
    # A title and bad rows together defeat both ways, so the lenient one is also tried below the first lines.
    below = Block(sample, usual).offsets[1 : 6 if settings.skip_rows is None else 0]
    for skipped, offset in enumerate(below[below < len(sample)], start=1):
        for guess in _sniff(sample[offset:], True, usual, settings):
            if guess.header and not guess.all_text:
                yield guess._replace(skipped_records=skipped + guess.skipped_records)


def _sniff(sample: bytes, lenient: bool, usual: Syntax, settings: IngestConfig) -> Iterator[Guess]:
    given = {
        "delim": settings.delimiter,
        "quote": settings.quote,
        "escape": "\\" if settings.escape == "backslash" else None,
        "header": settings.header,
        "skip": None if settings.skip_rows is None else 0,
        "ignore_errors": lenient,
        "comment": "",
        "auto_type_candidates": ("BOOLEAN", "DOUBLE", "TIMESTAMP", "VARCHAR"),
        "nullstr": ("", "NA", *settings.null_values),
    }
    try:
        found = _sniff_csv(sample, **{key: value for key, value in given.items() if value is not None})
    except duckdb.Error:
        return
    delimiter, quote, escape, skipped, header, columns = found
    syntax = Syntax(
        delimiter=delimiter if len(columns) > 1 and len(delimiter.encode()) == 1 else usual.delimiter,
        quote=quote if len(quote) == 1 else usual.quote,  # Quotes may first appear after the sample.
        backslash_escapes=settings.escape == "backslash" if settings.escape else escape == "\\",
    )
    yield Guess(syntax, skipped, header, all(column["type"] == "VARCHAR" for column in columns))


@lru_cache(maxsize=16)
def _sniff_csv(sample: bytes, **options: object) -> tuple[Any, ...]:
    """A file is sniffed for the preview, and again when it is read."""
    call = f"sniff_csv($path, {', '.join(f'{key} = ${key}' for key in options)})"
    select = f"SELECT Delimiter, Quote, Escape, SkipRows, HasHeader, Columns FROM {call}"
    with TemporaryDirectory() as folder:
        path = Path(folder, "sample.csv")
        path.write_bytes(re.sub(rb"\r\n?", b"\n", sample.decode(errors="replace").encode()))
        with sql.file_reader() as connection:
            [found] = connection.execute(select, options | {"path": str(path)}).fetchall()
    return found


def _first_lines(text: bytes, syntax: Syntax, most: int) -> bytes:
    offsets = Block(text, syntax).offsets[: most + 1]
    lines = max(3, int(np.searchsorted(offsets, _SAMPLE_BYTES)))
    return text[: offsets[: lines + 1][-1]]
