"""Stream source files through a model, a part at a time, with the reader that ingest uses."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shardwise.artifacts import Store
from shardwise.components.bad_rows import SHOWN, describe_bad_rows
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
from shardwise.config.document import Document
from shardwise.config.loading import examine
from shardwise.config.origin import Origin
from shardwise.config.secrets import public_url
from shardwise.config.sections.ingest import IngestConfig
from shardwise.errors import ShardwiseError, UsageError, counted

_PART_BYTES = 16_000_000

BadRowsFound = Callable[[pa.Table], None]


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
) -> Iterator[tuple[int, list[pa.Table]]]:
    """Yield each part's number of records, and its readable rows as each of the scorers prepares them."""
    settings, records = remote.settings, 0
    options = ScanOptions(settings, _PART_BYTES, store.scratch_file, needs_checksums=False, keeps_empty_rows=True)
    for source in sources:
        path = remote.download(source, store.scratch) if source.is_remote else Path(source.address)
        try:
            for scanned, cuts in scan(source, path, options):
                _warn_of_title(scorers[0], scanned)
                files = [_File(scorer, settings, scanned.layout, on_bad_rows) for scorer in scorers]
                for cut in cuts:
                    records += cut.extent.span.records
                    yield cut.extent.span.records, [file.prepare(cut) for file in files]
                for file in files:
                    file.require_all_columns()
        except Exception:
            require_unchanged(source)  # That would be the true cause.
            raise
        require_unchanged(source)
    if not records:
        raise ShardwiseError(f"There are no rows in {', '.join(map(public_url, settings.files))}.", kind="no_rows")


def reading_settings(scorer: Scorer, files: Sequence[str], overrides: Mapping[str, Any]) -> IngestConfig:
    """Read new files as the training files were, except that a file's own name decides its format."""
    settings = dict(scorer.spec.ingest)
    trained_on = settings.get("format")
    if (
        trained_on
        and not reader_for(trained_on).goes_by_any_name
        and all(format_of(public_url(name)) for name in files)
    ):
        del settings["format"]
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


class _File:
    """One file, as one scorer reads it."""

    def __init__(self, scorer: Scorer, settings: IngestConfig, layout: Layout, on_bad_rows: BadRowsFound) -> None:
        self._scorer, self._settings, self._layout, self._on_bad_rows = scorer, settings, layout, on_bad_rows
        self._reader = reader = reader_for(layout.dialect.format)
        self._sparse = [name for name in scorer.spec.source_columns if reader.may_omit(name)]
        # Where a row may leave a column out and so make it missing, one that no row names is probably misspelt.
        self._unseen = set() if reader.lists_columns or reader.absent_is_zero else set(scorer.needs.required)

    def prepare(self, cut: Cut) -> pa.Table:
        scorer, layout, parsed = self._scorer, self._layout, self._parse(cut)
        table = parsed.table
        if len(parsed.bad):
            self._on_bad_rows(parsed.bad)
        if len(layout.dialect.names) == 1:
            _warn_of_blank_lines(scorer, layout.file, table)
        self._unseen -= set(table.column_names)
        if self._reader.absent_is_zero:
            absent = {name: scorer.spec.source_columns[name] for name in self._sparse if name not in table.column_names}
            zeros = conform(table.select(["_file", "_line", "_ordinal"]), absent, absent_is_zero=True)
            table = pa.table({name: t[name] for t in (zeros, table) for name in t.column_names})
        return scorer.prepare(replace(parsed, table=table), layout.file, sparse=self._sparse)

    def require_all_columns(self) -> None:
        if self._unseen:
            message = f"No row of {self._layout.file} has {min(self._unseen)!r}."
            raise ShardwiseError(message, "If it is unknown, give it as null.", kind="missing_column")

    def _parse(self, cut: Cut) -> Parsed:
        content = cut.content if self._reader.needs_whole_file and isinstance(cut.content, Path) else cut.read()
        parse = partial(parse_part, self._layout, cut.extent.span, content=content)
        return self._scorer.read(self._layout.file, self._settings, parse)


def _refuse(bad: pa.Table) -> None:
    message = "\n".join(["Every row needs a prediction, and these cannot be read:", *describe_bad_rows(bad[:SHOWN])])
    raise ShardwiseError(message, "Mend or remove them. Nothing was written.", kind="bad_rows")
