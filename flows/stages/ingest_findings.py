"""What ingest has noticed about the files."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from shardwise.components.entries import indices_among
from shardwise.components.ingest.notation import Notation
from shardwise.components.ingest.part import Part
from shardwise.components.ingest.schema import Tally, settled_by_strays
from shardwise.components.ingest.totals import TotalRow, total_row
from shardwise.components.readers.base.layout import Scanned
from shardwise.components.sources.choosing import UNREAD_SIDE_FILES
from shardwise.components.sources.files import Source, side_file
from shardwise.errors import counted, listing
from shardwise.flows.stages.parts import Parts
from shardwise.records import ColumnType, Finding


def of_files(files: Sequence[Scanned], parts: Parts, types: Mapping[str, ColumnType]) -> Iterator[Finding]:
    present: dict[str, set[str]] = defaultdict(set)
    left_out: dict[str, str] = {}
    for read, part in parts.values():
        present[read.file.layout.file].update(types if read.reader.absent_is_zero else part.columns)
        left_out |= part.left_out
    for name in types:
        if lacking := [file for file, columns in present.items() if name not in columns]:
            message = (
                f"{name!r} is absent from {counted(len(lacking), 'file')} of {len(present):,} ({listing(lacking, 3)}), "
                "so it is missing in those rows. Check its spelling there."
            )
            yield Finding(code="missing_column", column=name, message=message)
    for name, holds in left_out.items():
        message = f"{name!r} is left out: it has {holds}. To use it, turn it into plain columns beforehand."
        yield Finding(code="left_out_column", column=name, message=message)
    if titled := [f"{file.layout.file} ({file.title_lines})" for file in files if file.title_lines]:
        message = f"Lines above the table were skipped in {listing(titled, 3)}. Set ingest.skip_rows if they are data."
        yield Finding(code="skipped_lines", message=message)
    if empty := [file.layout.file for file in files if not file.extents]:
        yield Finding(code="empty_file", message=f"There are no rows in {listing(empty, 3)}. Check how it was written.")
    yield from _shifted_indices(parts)


def _shifted_indices(parts: Parts) -> Iterator[Finding]:
    """Tools differ on whether LibSVM's first index is 0 or 1, and a file does not say."""
    used: dict[str, set[int]] = defaultdict(set)
    for read, part in parts.values():
        if read.reader.absent_is_zero:
            used[read.file.layout.file] |= indices_among(part.columns)
    from_zero = [file for file, indices in used.items() if 0 in indices]
    if not from_zero:
        return
    last = max(max(used[file]) for file in from_zero)
    if from_one := [file for file, indices in used.items() if max(indices, default=0) == last + 1]:
        message = (
            f"The indices run from 0 to {last} in {listing(from_zero, 3)}, but reach {last + 1} and are never 0 in "
            f"{listing(from_one, 3)}. If those count from 1, each of their values is taken for its neighbour. "
            "Number the features alike in all files."
        )
        yield Finding(code="shifted_indices", message=message)


def guessed_notations(files: Mapping[str, Tally], notations: Mapping[str, Notation]) -> Iterator[Finding]:
    """`files` tells how their values looked before they were read in those notations."""
    files_by_column = defaultdict(list)
    for file, notation in notations.items():
        for name in settled_by_strays(files[file], notation):
            files_by_column[name].append(file)
    for name, guessed in files_by_column.items():
        message = (
            f"{name!r} is read with decimal commas, so that 1,234 is just over one, but hardly any value in "
            f"{listing(guessed, 3)} shows that this is meant. If it is, set ingest.decimal to ','. "
            "If not, set it to '.', and ingest.thousands to ','."
        )
        yield Finding(code="guessed_notation", column=name, message=message)


def total_rows(parts: Parts) -> Iterator[TotalRow]:
    """The shard stage reports them, since a filter may drop them."""
    by_file: dict[str, list[Part]] = defaultdict(list)
    for (file, _), (_, part) in parts.items():
        if part.rows:
            by_file[file].append(part)
    for file, pieces in by_file.items():
        if row := total_row(file, [piece.sums for piece in pieces]):
            yield row


def unread_files(sources: Sequence[Source]) -> Iterator[Finding]:
    for source in sources:
        if source.is_remote:
            continue
        for ending in UNREAD_SIDE_FILES:
            if path := side_file(Path(source.address), ending):
                advice = "Put the weights in a column, and name it in columns.weight."
                fact = f"{path.name}, beside {source.name}, is not read."
                yield Finding(code="unread_file", message=f"{fact} {advice}" if ending == ".weight" else fact)
