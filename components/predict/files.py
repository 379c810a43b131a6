"""Stream source files through a model, a part at a time, with the reader that ingest uses."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shardwise.artifacts import Store
from shardwise.components.bad_rows import SHOWN, describe_bad_rows
from shardwise.components.entries import indices_among
from shardwise.components.ingest.part import Parsed, parse_part
from shardwise.components.ingest.scan import scan
from shardwise.components.predict.scorer import Scorer
from shardwise.components.readers import reader_for
from shardwise.components.readers.base.layout import Cut, Layout, Scanned
from shardwise.components.readers.base.reader import ScanOptions
from shardwise.components.sources.files import Source, require_unchanged
from shardwise.components.sources.names import format_of
from shardwise.components.sources.remote import Remote
from shardwise.components.tables import conform, vector
from shardwise.config.document import Document, require_data
from shardwise.config.loading import examine
from shardwise.config.origin import Origin
from shardwise.config.secrets import public_url
from shardwise.config.sections.ingest import VALUE_SETTINGS, IngestConfig
from shardwise.errors import ShardwiseError, UsageError, counted

_PART_BYTES = 16_000_000

BadRowsFound = Callable[[pa.Table], None]
Prepared = tuple[int, list[pa.Table]]
"""A part's number of records, and its readable rows as each of the scorers prepares them."""


def predict_files(scorer: Scorer, sources: Sequence[Source], remote: Remote, store: Store) -> Iterator[pa.Table]:
    """Yield the predictions, a part at a time, and read the next part meanwhile. The store lends its scratch folder."""
    scoring: deque[Future[pa.Table]] = deque()
    with ThreadPoolExecutor(1) as thread:
        for _, [table] in prepare_files([scorer], sources, remote, store, _refuse):
            scoring.append(thread.submit(scorer.predict, table))
            if len(scoring) > 1:
                yield scoring.popleft().result()
        yield from (each.result() for each in scoring)


def prepare_files(
    scorers: Sequence[Scorer], sources: Sequence[Source], remote: Remote, store: Store, on_bad_rows: BadRowsFound
) -> Iterator[Prepared]:
    has_rows = False
    for part in _prepare_all(partial(_prepare_file, scorers, remote.settings, on_bad_rows), sources, remote, store):
        has_rows = True
        yield part
    if not has_rows:
        names = ", ".join(map(public_url, remote.settings.files)) or "the query"
        raise ShardwiseError(f"There are no rows in {names}.", kind="no_rows")


def _prepare_all(
    prepare: Callable[[Scanned, Iterator[Cut]], Iterator[Prepared]],
    sources: Sequence[Source],
    remote: Remote,
    store: Store,
) -> Iterator[Prepared]:
    settings = remote.settings
    if settings.sql:
        from shardwise.components.ingest.query import scan_query  # Only a query needs SQLAlchemy.

        for scanned, cuts in scan_query(store, settings, _PART_BYTES, remote.retries):
            yield from prepare(scanned, cuts)
    options = ScanOptions(settings, _PART_BYTES, store.scratch_file, needs_checksums=False, keeps_empty_rows=True)
    for source in sources:
        path = remote.download(source, store.scratch) if source.is_remote else Path(source.address)
        try:
            for scanned, cuts in scan(source, path, options):
                yield from prepare(scanned, cuts)
        except Exception:
            require_unchanged(source)  # That would be the true cause.
            raise
        require_unchanged(source)


def _prepare_file(
    scorers: Sequence[Scorer], settings: IngestConfig, on_bad_rows: BadRowsFound, scanned: Scanned, cuts: Iterator[Cut]
) -> Iterator[Prepared]:
    _warn_of_title(scorers[0], scanned)
    files = [_File(scorer, settings, scanned.layout, on_bad_rows) for scorer in scorers]
    for cut in cuts:
        yield cut.extent.span.records, [file.prepare(cut) for file in files]
    for file in files:
        file.finish()


def reading_settings(scorer: Scorer, files: Sequence[str], overrides: Mapping[str, Any]) -> IngestConfig:
    """Read new files as the training files were, except that a file's own name decides its format."""
    settings = {name: value for name, value in scorer.spec.ingest.items() if files or name in VALUE_SETTINGS}
    trained_on = settings.get("format")
    if (
        trained_on
        and not reader_for(trained_on).goes_by_any_name
        and all(format_of(public_url(name)) for name in files)
    ):
        del settings["format"]
    require_data(files, overrides)
    for key in overrides:
        if not key.startswith("ingest.") or key.startswith("ingest.types"):
            raise UsageError(f"--set {key}: prediction takes only `ingest` settings that say how a file is written.")
    data = {"ingest": settings | {"files": list(files)}, "columns": {"label": scorer.spec.target.label}}
    config, problems = examine(Document(data, Origin(Path("model"))).overridden(overrides))
    config.origin.reject(problems)
    return config.ingest


def _warn_of_title(scorer: Scorer, scanned: Scanned) -> None:
    if scanned.title_lines:
        file, lines = scanned.layout.file, counted(scanned.title_lines, "line")
        message = f"{file}: {lines} above the table got no prediction. If that is data, set ingest.skip_rows to 0."
        scorer.warnings.add("skipped_lines", message, file=file)


def _warn_of_blank_lines(scorer: Scorer, file: str, table: pa.Table) -> None:
    """In a file of one column, a blank line may be a row whose value is missing."""
    lines = vector(table["_line"])
    before_gaps = lines[:-1][np.diff(lines) > 1]
    if len(before_gaps):
        message = f'{file}, line {before_gaps[0] + 1} got no prediction. If it is a missing value, write it as "".'
        scorer.warnings.add("skipped_lines", message, file=file)


def _warn_of_shifted_indices(scorer: Scorer, file: str, columns: Collection[str]) -> None:
    """Tools differ on whether the first index is 0 or 1, and a file does not say."""
    trained_on, used = indices_among(scorer.spec.source_columns), indices_among(columns)
    if 0 in used and 0 not in trained_on:
        fact = "uses the index 0, which training never did, so it may count from 0 where the model counts from 1"
    elif 0 in trained_on and 0 not in used and max(trained_on) + 1 in used:
        beyond = f"uses the index {max(trained_on) + 1}, which training never did, and never 0"
        fact = f"{beyond}, so it may count from 1 where the model counts from 0"
    else:
        return
    advice = "Then each value is taken for its neighbour. Number the features as the training files do."
    scorer.warnings.add("shifted_indices", f"{file} {fact}. {advice}", file=file)


class _File:
    """One file, as one scorer reads it."""

    def __init__(self, scorer: Scorer, settings: IngestConfig, layout: Layout, on_bad_rows: BadRowsFound) -> None:
        self._scorer, self._settings, self._layout, self._on_bad_rows = scorer, settings, layout, on_bad_rows
        self._reader = reader = reader_for(layout.dialect.format)
        self._sparse = [name for name in scorer.spec.source_columns if reader.may_omit(name)]
        self._seen: set[str] = set()

    def prepare(self, cut: Cut) -> pa.Table:
        scorer, layout, parsed = self._scorer, self._layout, self._parse(cut)
        table = parsed.table
        if len(parsed.bad):
            self._on_bad_rows(parsed.bad)
        if len(layout.dialect.names) == 1:
            _warn_of_blank_lines(scorer, layout.file, table)
        self._seen.update(table.column_names)
        if self._reader.absent_is_zero:
            absent = {name: scorer.spec.source_columns[name] for name in self._sparse if name not in table.column_names}
            zeros = conform(table.select(["_file", "_line", "_ordinal"]), absent, absent_is_zero=True)
            table = pa.table({name: t[name] for t in (zeros, table) for name in t.column_names})
        return scorer.prepare(replace(parsed, table=table), layout.file, sparse=self._sparse)

    def finish(self) -> None:
        """Judge the columns that its rows have named, if it lists none."""
        unseen = set(self._scorer.needs.required) - self._seen
        if self._reader.absent_is_zero:
            _warn_of_shifted_indices(self._scorer, self._layout.file, self._seen)
        elif unseen and not self._reader.lists_columns:  # A column that no row names is probably misspelt.
            message = f"No row of {self._layout.file} has {min(unseen)!r}."
            raise ShardwiseError(message, "If it is unknown, give it as null.", kind="missing_column")

    def _parse(self, cut: Cut) -> Parsed:
        content = cut.content if self._reader.needs_whole_file and isinstance(cut.content, Path) else cut.read()
        parse = partial(parse_part, self._layout, cut.extent.span, content=content)
        return self._scorer.read(self._layout.file, self._settings, parse)


def _refuse(bad: pa.Table) -> None:
    message = "\n".join(["Every row needs a prediction, and these cannot be read:", *describe_bad_rows(bad[:SHOWN])])
    raise ShardwiseError(message, "Mend or remove them. Nothing was written.", kind="bad_rows")
