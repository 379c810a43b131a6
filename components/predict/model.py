"""The model as a Python program uses it."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.components.ingest.part import Parsed, Reading, describe_faults, type_cells
from shardwise.components.predict.scorer import Scorer
from shardwise.components.predict.trained import Trained
from shardwise.components.readers.base.cells import Faults, cells_of
from shardwise.components.tables import constant_text
from shardwise.config.sections.ingest import IngestConfig
from shardwise.errors import ShardwiseError, UsageError, counted

_SOURCE = "The table"
# Of the words that `pandas.read_csv` takes for missing, those that may well be a category.
_MISSING_TO_PANDAS = ["None", "NA", "N/A", "n/a", "null", "NULL", "nan", "NaN", "#N/A", "<NA>"]


class Model:
    """A trained model, loaded from its folder. If that holds a Python hook, predicting runs the hook's code."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._trained = Trained(folder)

    def __repr__(self) -> str:
        target = self._trained.spec.target
        return f"<shardwise.Model: {target.task} for {target.label!r}, from {self.folder}>"

    def predict(self, data: Any, *, keep: Sequence[str] = (), explain: bool = False) -> pa.Table:
        """Score an Arrow table, or a pandas or polars frame, whose columns are those of the training files.

        The result has a row for each row given, in order: the columns in `keep`, `prediction`, a classifier's
        probabilities and, with `explain`, each feature's contribution to the raw score.
        """
        scorer = Scorer(self._trained, [keep] if isinstance(keep, str) else keep, explain)
        is_pandas = hasattr(data, "iloc")
        table = _as_arrow(_without_mixed_types(data, scorer.needs.types) if is_pandas else data)
        settings = IngestConfig(files=("",), **scorer.spec.ingest)
        parsed = scorer.read(_SOURCE, settings, lambda reading: _parse(table, reading))
        if len(parsed.bad):
            first = parsed.bad.slice(0, 1).to_pylist()[0]
            message = f"Row {first['line'] - 1} (counting from 0), column {first['column']!r}: {first['reason']}."
            raise ShardwiseError(message, kind="bad_rows")
        if is_pandas:
            self._warn_of_lost_words(parsed.table, scorer)
        scores = scorer.score(parsed, _SOURCE)
        for finding in scorer.warnings:
            logging.getLogger("shardwise").warning(finding.message)
        return scores

    def _warn_of_lost_words(self, table: pa.Table, scorer: Scorer) -> None:
        for name, known in self._trained.known_values.items():
            nulls = table[name].null_count if name in table.column_names else 0
            if nulls and len(words := known.filter(pc.is_in(known, pa.array(_MISSING_TO_PANDAS)))):
                message = (
                    f"{name!r} is missing in {counted(nulls, 'row')}, and training has the category "
                    f"{words[0].as_py()!r}, which pandas reads as missing. If the frame comes from a file, read it "
                    "with keep_default_na=False and na_values=['']."
                )
                scorer.warnings.add("lost_spelling", message, column=name)


def _without_mixed_types(frame: Any, needed: Collection[str]) -> Any:
    """Arrow refuses a pandas column that mixes text with other types, as `read_excel` makes them."""
    from pandas.api.types import infer_dtype

    frame = frame.loc[:, [name in needed or kind != "object" for name, kind in frame.dtypes.items()]]
    mixed = [name for name, column in frame.items() if infer_dtype(column) in ("mixed", "mixed-integer")]
    mixed = [name for name in mixed if frame[name].map(type).eq(str).any()]  # Not those that hold mappings.
    return frame.assign(**{name: frame[name].map(str, na_action="ignore") for name in mixed})


def _as_arrow(data: Any) -> pa.Table:
    try:
        return pa.table(data)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise UsageError(f"The data cannot be made an Arrow table, as a pandas or polars frame can: {error}") from None


def _parse(table: pa.Table, reading: Reading) -> Parsed:
    cells, faults, lines = cells_of(_SOURCE, table), Faults(len(table)), np.arange(1, len(table) + 1)
    arrays, seen = type_cells(cells, reading, faults)
    provenance = {"_file": constant_text("the table", len(table)), "_line": lines, "_ordinal": lines - 1}
    return Parsed(pa.table(arrays | provenance), seen, cells.left_out, describe_faults(faults, _SOURCE, lines, None))
