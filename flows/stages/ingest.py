"""Ingest: read every part, settle notations and types, and read again only the parts that those contradict."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from shardwise.components.bad_rows import BadRows, enforce_budget
from shardwise.components.entries import EntryCounts
from shardwise.components.ingest.part import Part, Reading
from shardwise.components.ingest.schema import Tally, conflicts, settle_notations, settle_types, tally
from shardwise.components.readers import reader_for
from shardwise.components.readers.base.layout import Scanned
from shardwise.components.shard.build import Piece
from shardwise.components.sources.files import Source
from shardwise.components.tables import Schema
from shardwise.components.validate.findings import abridged
from shardwise.config.sections.base import MAX_COLUMNS
from shardwise.config.sections.columns import ColumnsConfig
from shardwise.config.sections.ingest import LAYOUT_SETTINGS, IngestConfig
from shardwise.config.sections.transform import JoinConfig
from shardwise.errors import ShardwiseError, counted, listing
from shardwise.flows.stages.cluster_parts import ClusterParts
from shardwise.flows.stages.ingest_findings import guessed_notations, of_files, total_rows, unread_files
from shardwise.flows.stages.inputs import SHARED_WITH_LOOKUPS, lookup_settings
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import IngestOutput
from shardwise.flows.stages.parts import FileParts, PartReader, Parts, Read
from shardwise.records import ColumnType

# Reading goes on past the budget, so that one restart can allow them all, unless nearly every row is bad.
_HOPELESS_ROWS, _HOPELESS_SHARE = 1_000, 0.9
_NOT_FOR_LOOKUPS = (LAYOUT_SETTINGS | {"sql"}) - SHARED_WITH_LOOKUPS


def ingest(job: Job) -> IngestOutput:
    ingested = _read(job, job.config.ingest, is_lookup=False)
    job.listener.bad_rows_found(job.stage, ingested.bad)
    job.count_rows(read=ingested.rows_read, bad=sum(batch.count for batch in ingested.bad))
    if not job.is_sample:
        enforce_budget(job.store, ingested.bad, job.config.ingest.bad_rows, ingested.rows_read)
    if not ingested.pieces:
        raise ShardwiseError(
            f"All {ingested.rows_read:,} rows are bad.", "`shardwise bad-rows` lists them.", kind="no_rows"
        )
    return ingested


def read_lookup(job: Job, join: JoinConfig) -> IngestOutput:
    """Its bad rows are the caller's to report: they are not the run's rows, and no budget covers them."""
    try:
        return _read(job, lookup_settings(job.config.ingest, join), is_lookup=True)
    except ShardwiseError as error:
        if error.hint and _names_layout_setting(error.hint):
            error.hint, error.fix = _for_a_lookup(error.hint), {}
        raise


def _names_layout_setting(hint: str) -> bool:
    return any(f"ingest.{name}" in hint for name in _NOT_FOR_LOOKUPS)


def _for_a_lookup(hint: str) -> str:
    hint = hint.replace("ingest.sheet", "transform.join.sheet")
    if _names_layout_setting(hint):
        hint += " A lookup table follows no such setting, though, so mend the file or save it in another form."
    return hint


def _read(job: Job, settings: IngestConfig, *, is_lookup: bool) -> IngestOutput:
    sources, declared = job.sources.locate(settings), Reading.declared_in(settings)
    reader = _part_reader(job, settings, sources)
    parts = _read_every_part(job, settings, reader, declared, is_lookup=is_lookup)
    files, rows = reader.files, sum(read.extent.span.records for read, _ in parts.values())

    def read_again(readings: Mapping[tuple[str, int], Reading], why: str) -> None:
        if readings:
            job.listener.note(f"Reading {counted(len(readings), 'part')} again, {why}")
            parts.update({read.key: (read, part) for read, part in reader.read(readings.get)})

    if any(part.entries for _, part in parts.values()):
        declared = declared.model_copy(update={"wide": True})
        read_again(
            {key: declared for key, (_, part) in parts.items() if not part.entries}, "since other parts are wide"
        )

    looks = _looks_by_file(parts)
    notations = settle_notations(looks, declared)
    regional = {
        key: declared.model_copy(update={"notation": notations[key[0]]}) for key in parts if key[0] in notations
    }
    read_again(regional, "for their way of writing numbers or dates")

    types = _columns(parts, settings)
    types |= dict.fromkeys(_codes(job.config.columns, parts, types, settings), "text")
    read_again(_retyped(parts, types), "now that the columns' types are settled")

    kept = sum(part.rows + (part.bad.count if part.bad else 0) for _, part in parts.values())
    assert kept == rows, f"The scan counted {rows:,} records, but the parts hold {kept:,}."
    guessed = () if settings.decimal or settings.thousands else guessed_notations(looks, notations)
    job.add_findings(abridged([*of_files(files, parts, types), *guessed, *unread_files(sources)]))
    dialect = files[0].layout.dialect
    return IngestOutput(
        files=[file.layout.file for file in files],
        layout=reader_for(dialect.format).describe(dialect),
        has_types=reader_for(dialect.format).has_types,
        columns=types,
        notation=next(iter(notations.values()), declared.notation),
        pieces=[_piece(read, part, types) for read, part in parts.values() if part.rows],
        bad=_bad_rows(parts),
        rows_read=rows,
        row_names=_row_names(files, types),
        total_rows=tuple(total_rows(parts)),
        entries=_entries(parts),
    )


def _part_reader(job: Job, settings: IngestConfig, sources: Sequence[Source]) -> PartReader:
    if settings.sql:
        from shardwise.flows.stages.query_parts import QueryParts  # Only a query needs SQLAlchemy here.

        return QueryParts(job)
    return (ClusterParts if job.executor.is_distributed else FileParts)(job, settings, sources)


def _read_every_part(
    job: Job, settings: IngestConfig, reader: PartReader, declared: Reading, *, is_lookup: bool
) -> Parts:
    parts: Parts = {}
    rows = bad = 0
    for read, part in reader.read(lambda _: declared, share=0 if is_lookup else 1):
        parts[read.key] = read, part
        rows += read.extent.span.records
        if part.bad:
            bad += part.bad.count
        if bad >= max(_HOPELESS_ROWS, _HOPELESS_SHARE * rows) and not (job.is_sample or is_lookup):
            _give_up_if_over_budget(job, settings, parts, rows, bad, reader.fraction_read)
    if not parts:
        layouts = [file.layout for file in reader.files]
        fact = "has a header, but no rows" if any(layout.dialect.names for layout in layouts) else "is empty"
        raise ShardwiseError(f"{listing(layout.file for layout in layouts)} {fact}.", kind="no_rows")
    return parts


def _give_up_if_over_budget(
    job: Job, settings: IngestConfig, parts: Parts, rows: int, bad: int, fraction: float
) -> None:
    generous_total = 2 * rows / fraction if fraction else 2**62
    if bad > settings.bad_rows.allowed(int(generous_total)):
        job.listener.bad_rows_found(job.stage, _bad_rows(parts))
        job.count_rows(read=rows, bad=bad)
        enforce_budget(job.store, _bad_rows(parts), settings.bad_rows, rows, gave_up=True)


def _looks_by_file(parts: Parts) -> dict[str, Tally]:
    by_file = defaultdict(list)
    for (file, _), (_, part) in parts.items():
        by_file[file].append(part.columns)
    return {file: tally(columns) for file, columns in by_file.items()}


def _retyped(parts: Parts, types: Schema) -> dict[tuple[str, int], Reading]:
    """Return how to read each part whose own types contradict the settled ones."""
    readings = {}
    for key, (read, part) in parts.items():
        if changes := conflicts(part.columns, types):
            declared = dict(sorted((read.reading.types | changes).items()))
            readings[key] = read.reading.model_copy(update={"types": declared})
    return readings


def _columns(parts: Parts, settings: IngestConfig) -> dict[str, ColumnType]:
    totals = tally(part.columns for _, part in parts.values())
    left_out = {name for _, part in parts.values() for name in part.left_out}
    dialects = dict.fromkeys(read.file.layout.dialect for read, _ in parts.values())
    phantoms: set[str] = set()
    for dialect in dialects:
        phantoms |= reader_for(dialect.format).phantom_columns(dialect, totals, left_out)
    names: Sequence[str] = [name for name, looks in totals.items() if looks or name not in phantoms]
    for file_format in dict.fromkeys(dialect.format for dialect in dialects):
        names = reader_for(file_format).order_columns(names)
    totals = {name: totals[name] for name in names}
    if len(totals) > MAX_COLUMNS + 2:
        raise ShardwiseError(f"The files have {len(totals):,} columns, and the limit is {MAX_COLUMNS:,}.", kind="limit")
    return settle_types(totals, settings.types)


def _entries(parts: Parts) -> EntryCounts | None:
    counts = [part.entries for _, part in parts.values() if part.entries]
    if not counts:
        return None
    return EntryCounts(
        values=sum(each.values for each in counts), largest_index=max(each.largest_index for each in counts)
    )


def _codes(roles: ColumnsConfig, parts: Parts, types: Schema, settings: IngestConfig) -> list[str]:
    """Return the categories and keys that look like fractions, but that floats would merge, as 250.10 with 250.1."""
    named = [name for name in (*roles.categorical, *roles.group, roles.query) if name and name not in settings.types]
    return [
        name
        for name in named
        if types.get(name) == "float"
        and any(name in part.columns and part.columns[name].loses_spelling for _, part in parts.values())
    ]


def _row_names(files: Sequence[Scanned], types: Schema) -> tuple[str, ...]:
    """Return the columns in which pandas or R has saved a frame's index, unless that holds measurements or times."""
    saved = ["Unnamed: 0", "__index_level_0__"]
    if any(file.layout.dialect.has_row_names for file in files):
        saved.append("column0")
    return tuple(name for name in saved if types.get(name) in ("integer", "text"))


def _piece(read: Read, part: Part, types: Mapping[str, ColumnType]) -> Piece:
    return Piece(
        artifact=part.artifact,
        rows=part.rows,
        weight=read.extent.weight,
        conforms=[(name, seen.type) for name, seen in part.columns.items()] == list(types.items()),
        absent_is_zero=read.reader.absent_is_zero,
    )


def _bad_rows(parts: Parts) -> list[BadRows]:
    return [part.bad.model_copy(update={"shift": read.extent.offset}) for read, part in parts.values() if part.bad]
