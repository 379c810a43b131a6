"""Stream source files through a model, a part at a time, with the reader that ingest uses."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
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


def predict_files(scorer: Scorer, sources: Sequence[Source], remote: Remote, store: Store) -> Iterator[pa.Table]:
    """Yield the predictions, a part at a time. The store lends its scratch folder."""
    settings, rows = remote.settings, 0
    options = ScanOptions(settings, _PART_BYTES, store.scratch_file, needs_checksums=False, keeps_empty_rows=True)
    for source in sources:
        path = remote.download(source, store.scratch) if source.is_remote else Path(source.address)
        try:
            for scanned, cuts in scan(source, path, options):
                _warn_of_title(scorer, scanned)
                for table in _score_file(scorer, settings, scanned.layout, cuts):
                    rows += len(table)
                    yield table
        except Exception:
            require_unchanged(source)  # That would be the true cause.
            raise
        require_unchanged(source)
    if not rows:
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


def _score_file(scorer: Scorer, settings: IngestConfig, layout: Layout, cuts: Iterator[Cut]) -> Iterator[pa.Table]:
    spec, reader = scorer.spec, reader_for(layout.dialect.format)
    sparse = [name for name in spec.source_columns if reader.may_omit(name)]
    # Where a row may leave a column out and so make it missing, one that no row names is probably misspelt.
    unseen = set() if reader.lists_columns or reader.absent_is_zero else set(scorer.needs.required)
    for cut in cuts:
        parsed = _parse(scorer, settings, layout, cut)
        table = parsed.table
        if len(layout.dialect.names) == 1:
            _warn_of_blank_lines(scorer, layout.file, table)
        unseen -= set(table.column_names)
        if reader.absent_is_zero:
            absent = {name: spec.source_columns[name] for name in sparse if name not in table.column_names}
            zeros = conform(table.select(["_file", "_line", "_ordinal"]), absent, absent_is_zero=True)
            table = pa.table({name: t[name] for t in (zeros, table) for name in t.column_names})
        yield scorer.score(replace(parsed, table=table), layout.file, sparse=sparse)
    if unseen:
        raise ShardwiseError(
            f"No row of {layout.file} has {min(unseen)!r}.", "If it is unknown, give it as null.", kind="missing_column"
        )


def _parse(scorer: Scorer, settings: IngestConfig, layout: Layout, cut: Cut) -> Parsed:
    needs_file = reader_for(layout.dialect.format).needs_whole_file
    content = cut.content if needs_file and isinstance(cut.content, Path) else cut.read()
    parsed = scorer.read(layout.file, settings, lambda reading: parse_part(layout, cut.extent.span, reading, content))
    if len(parsed.bad):
        message = "\n".join(
            ["Every row needs a prediction, and these cannot be read:", *describe_bad_rows(parsed.bad[:SHOWN])]
        )
        raise ShardwiseError(message, "Mend or remove them. Nothing was written.", kind="bad_rows")
    return parsed
