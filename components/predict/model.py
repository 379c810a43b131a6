"""The model as a Python program uses it."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardwise.components.ingest.part import Parsed
from shardwise.components.predict.frames import as_table, is_mappings, is_pandas
from shardwise.components.predict.one_row import NotPlain, OneRow
from shardwise.components.predict.scorer import Scorer
from shardwise.components.predict.trained import Trained
from shardwise.components.predict.warnings import Warnings
from shardwise.components.tables import plain, whole
from shardwise.errors import ShardwiseError, UsageError, counted
from shardwise.records import Finding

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
        """Score an Arrow table, a pandas or polars frame, or a list of mappings, with the training files' columns.

        The result has a row for each row given, in order: the columns in `keep`, `prediction`, a classifier's
        probabilities and, with `explain`, each feature's contribution to the raw score.
        """
        scorer = Scorer(self._trained, [keep] if isinstance(keep, str) else keep, explain)
        parsed = _read(scorer, as_table(data, scorer.needs.types, partial(_read_column, scorer)))
        if is_pandas(data):
            self._warn_of_lost_words(parsed.table, scorer)
        elif is_mappings(data):
            _warn_of_absent_keys(data, scorer)
        scores = scorer.predict(scorer.prepare(parsed, _SOURCE))
        _log(scorer.findings)
        return scores

    def predict_one(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Score one row, and return `predict`'s columns. A missing value is None. Any number of threads may call it."""
        if not isinstance(row, Mapping):
            raise UsageError(f"predict_one takes a mapping of columns to values, not {type(row).__name__}.")
        warnings = Warnings(self._trained.spec.profile, rows=1)
        try:
            result = self._one_row.predict(row, warnings)
        except NotPlain:
            [result] = self.predict([row]).to_pylist()
        else:
            _log(warnings)
        return result

    @cached_property
    def _one_row(self) -> OneRow:
        return OneRow(self._trained)

    def _warn_of_lost_words(self, table: pa.Table, scorer: Scorer) -> None:
        for name, known in self._trained.known_values.items():
            nulls = table[name].null_count if name in table.column_names else 0
            if not nulls:
                continue
            words = known.filter(pc.is_in(known, pa.array(_MISSING_TO_PANDAS)))
            if len(words):
                message = (
                    f"{name!r} is missing in {counted(nulls, 'row')}, and training has the category "
                    f"{words[0].as_py()!r}, which pandas reads as missing. If the frame comes from a file, read it "
                    "with keep_default_na=False and na_values=['']."
                )
                scorer.warnings.add("lost_spelling", message, column=name)


def _read(scorer: Scorer, table: pa.Table) -> Parsed:
    parsed = scorer.read_table(_SOURCE, table)
    if len(parsed.bad):
        first = parsed.bad.slice(0, 1).to_pylist()[0]
        message = f"Row {first['line'] - 1} (counting from 0), column {first['column']!r}: {first['reason']}."
        raise ShardwiseError(message, kind="bad_rows")
    return parsed


def _read_column(scorer: Scorer, name: str, values: pa.Array) -> pa.Array:
    parsed = _read(scorer, pa.table({name: values}))
    return whole(plain(scorer.as_in_training(parsed, present=[name]))[name])


def _warn_of_absent_keys(rows: Sequence[Mapping[str, Any]], scorer: Scorer) -> None:
    """A key that no row has is refused later, unless it is nested."""
    for name in sorted(scorer.needs.required):
        lacking = [place for place, row in enumerate(rows) if name not in row]
        if 0 < len(lacking) < len(rows):
            message = (
                f"The key {name!r} is absent from {counted(len(lacking), 'row')}, first from row {lacking[0]} "
                "(counting from 0), so it counts as missing there. Check its spelling, or give it as None."
            )
            scorer.warnings.add("absent_key", message, column=name)


def _log(findings: Iterable[Finding]) -> None:
    for finding in findings:
        logging.getLogger("shardwise").warning(finding.message)
