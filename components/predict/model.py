"""Score rows with a model folder, through the same transforms and encoder that trained it."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from shardwise.components import sql
from shardwise.components.evaluate.metrics import chosen_classes
from shardwise.components.evaluate.scoring import predict_matrix
from shardwise.components.ingest.part import Reading, Seen, type_cells
from shardwise.components.ingest.schema import settle_notations, tally
from shardwise.components.predict.folder import MODEL_FILE, damaged, read_folder_table, read_spec
from shardwise.components.readers.base.cells import Faults, cells_of
from shardwise.components.shard.transform import Lookup, Transforms, apply_transforms
from shardwise.components.tables import PROVENANCE, Vector, conform, constant_text, plain, whole
from shardwise.components.train.encoder import Encoder
from shardwise.config.sections.ingest import IngestConfig
from shardwise.errors import ShardwiseError, UsageError, listing, nearest
from shardwise.records import ColumnType

_BATCH_CELLS = 4_000_000
_UNSEEN_SHARE = 0.2
_TEXT: ColumnType = "text"

_Rows = TypeVar("_Rows")


class Model:
    """A trained model, loaded from its folder. If that holds a Python hook, predicting runs the hook's code."""

    def __init__(self, folder: Path) -> None:
        import lightgbm as lgb

        self.folder = folder
        self._spec = read_spec(folder)
        self._load = cache(partial(read_folder_table, folder))
        self._encoder = Encoder(self._spec.features, self._load)
        try:
            text = (folder / MODEL_FILE).read_text(encoding="utf-8")
            if "\nend of trees\n" not in text:  # LightGBM aborts the process on a model that is cut short.
                raise damaged(folder / MODEL_FILE)
            self._booster = lgb.Booster(model_str=text)
        except (OSError, UnicodeError, lgb.basic.LightGBMError):
            raise damaged(folder / MODEL_FILE) from None

    def __repr__(self) -> str:
        return f"<shardwise.Model: {self._spec.target.task} for {self._spec.target.label!r}, from {self.folder}>"

    def predict(self, data: Any, *, keep: Sequence[str] = (), explain: bool = False) -> pa.Table:
        """Score an Arrow table, or a pandas or polars frame, whose columns are those of the training files.

        The result has a row for each row given, in order: the columns in `keep`, `prediction`, a classifier's
        probabilities and, with `explain`, each feature's contribution to the raw score.
        """
        scorer = Scorer(self, [keep] if isinstance(keep, str) else keep, explain)
        if hasattr(data, "iloc"):  # Arrow refuses a pandas column of mixed types, though nothing may need it.
            data = data.loc[:, [name in scorer.types or kind != "object" for name, kind in data.dtypes.items()]]
        try:
            table = pa.table(data)
        except (TypeError, ValueError, pa.ArrowException) as error:
            raise UsageError(
                f"The data cannot be made an Arrow table, as a pandas or polars frame can: {error}"
            ) from None

        def parse(reading: Reading) -> tuple[tuple[dict[str, pa.Array], Faults], dict[str, Seen]]:
            faults = Faults(len(table))
            arrays, seen = type_cells(cells_of("The table", table), reading, faults)
            return (arrays, faults), seen

        arrays, faults = scorer.read("The table", IngestConfig(files=("",), **self._spec.ingest), parse)
        bad = np.flatnonzero(faults.cause_of >= 0)
        if len(bad):
            column, reason = faults.causes[faults.cause_of[bad[0]]]
            raise ShardwiseError(f"Row {bad[0]} (counting from 0), column {column!r}: {reason}.", kind="bad_rows")
        places = {"_file": constant_text("the table", len(table)), "_line": np.arange(1, len(table) + 1)}
        scores = scorer.score(pa.table(arrays | places | {"_ordinal": np.arange(len(table))}), "The table")
        for warning in scorer.warnings():
            logging.getLogger("shardwise").warning(warning)
        return scores


class Scorer:
    """One request to a model: which columns to carry over, and whether to explain."""

    def __init__(self, model: Model, keep: Sequence[str], explain: bool) -> None:
        self.spec, self._model = model._spec, model
        self._keep, self._explain = list(dict.fromkeys(keep)), explain
        self._transforms, self.required = self._plan()
        """The source columns that every input must have."""
        self._rows, self._unseen = 0, Counter[str]()
        self.types = self._types()
        """How to read the columns that matter. Nothing in any other can stop a prediction."""

    def read(
        self, source: str, settings: IngestConfig, parse: Callable[[Reading], tuple[_Rows, dict[str, Seen]]]
    ) -> _Rows:
        """Parse as ingest does: a second time if the rows turn out to write numbers or dates in a regional way."""
        notation = Reading.declared_in(settings).notation.model_copy(update={"trim": self.spec.notation.trim})
        reading = Reading(types=self.types, notation=notation)
        rows, seen = parse(reading)
        looks = tally([{name: column for name, column in seen.items() if name in self.types}])
        if regional := settle_notations({source: looks}, reading, self.spec.notation).get(source):
            rows, _ = parse(Reading(types=self.types, notation=regional))
        return rows

    def score(self, table: pa.Table, source: str, *, sparse: Collection[str] = ()) -> pa.Table:
        """`sparse` names columns that the source may leave out of a part without lacking them."""
        present, hook = {*table.column_names, *sparse}, self._transforms.hook
        _require(source, sorted(self.required), present)
        schema = {name: kind for name, kind in self.types.items() if name in present}
        if hook:  # It finds the columns that it was seen to do without, but empty. Any other that is absent stays so.
            schema |= {name: self.spec.source_columns[name] for name in self.spec.training_only}
        typed = conform(table.select([n for n in table.column_names if n in self.types or n in PROVENANCE]), schema)
        if len(typed):
            typed, _ = apply_transforms(typed, self._transforms, self._model._load)
        else:
            typed = conform(
                typed, dict.fromkeys(self._keep, _TEXT) | schema | {f.column: f.type for f in self.spec.features}
            )
        _require(source, [*self._model._encoder.columns, *self._keep], {*typed.column_names})
        self._rows += len(typed)
        self._unseen.update(dict(self._model._encoder.unseen(typed)))
        step = max(1, _BATCH_CELLS // len(self._model._encoder.sources) // max(1, len(self.spec.target.classes) - 1))
        return pa.concat_tables(self._predict(typed.slice(start, step)) for start in range(0, len(typed) or 1, step))

    def warnings(self) -> Iterator[str]:
        for name, count in self._unseen.items():
            if count > _UNSEEN_SHARE * self._rows:
                fact = f"In {count:,} of {self._rows:,} rows, {name!r} has a value that training never saw"
                yield f"{fact}, which counts as missing. Check its spelling, letter case and leading zeros."

    def _plan(self) -> tuple[Transforms, set[str]]:
        """Return the transforms that the features and kept columns need, and the source columns that those read."""
        transforms = self.spec.transforms
        made = [*(name for lookup in transforms.lookups for name in lookup.columns), *dict(transforms.derive)]
        columns = [*self.spec.source_columns, *made, *PROVENANCE]
        needed = {*self._model._encoder.columns, *self._keep}
        if transforms.hook:  # It may make any column, and read any that training had.
            needed = needed.intersection(columns) | set(made)
        derive: list[tuple[str, str]] = []
        lookups: list[Lookup] = []
        for name, expression in reversed(transforms.derive):
            if name in needed:
                derive.insert(0, (name, expression))
                needed = needed - {name} | set(sql.columns_read(expression, columns))
        for lookup in reversed(transforms.lookups):
            if needed.intersection(lookup.columns):
                lookups.insert(0, lookup)
                needed = needed - set(lookup.columns) | set(lookup.keys)
        needed -= {*PROVENANCE, *(self.spec.training_only if transforms.hook else ())}
        return Transforms(lookups=tuple(lookups), derive=tuple(derive), hook=transforms.hook), needed

    def _types(self) -> dict[str, ColumnType]:
        sources, transforms = self.spec.source_columns, self._transforms
        unknown_yet = {self.spec.target.label}.intersection(self.spec.training_only).difference(self._keep)
        wanted = sources.keys() - unknown_yet if transforms.hook else self.required
        types: dict[str, ColumnType] = {name: kind for name, kind in sources.items() if name in wanted}
        types |= {name: "text" for name in self._keep if name not in sources and name not in PROVENANCE}
        if not transforms.hook:
            # What was always a whole number in training may have a fraction now. The model takes both as floats.
            read = {name for _, expression in transforms.derive for name in sql.columns_read(expression, list(sources))}
            numbers = {f.column for f in self.spec.features if f.encoding == "number"} - read - set(self._keep)
            types |= {name: "float" for name in numbers if types.get(name) == "integer"}
        return types

    def _predict(self, table: pa.Table) -> pa.Table:
        target, encoder, booster = self.spec.target, self._model._encoder, self._model._booster
        # LightGBM refuses a matrix with no rows.
        matrix = encoder.encode(table) if len(table) else np.zeros((1, len(encoder.sources)))
        scores = predict_matrix(booster, matrix)
        columns: dict[str, Any] = {"prediction": target.decode(chosen_classes(scores)) if target.classes else scores}
        if target.task == "binary":
            columns["probability"] = scores
        elif target.classes:
            columns |= {f"probability_{name}": scores[:, index] for index, name in enumerate(target.classes)}
        if self._explain:
            columns |= self._contributions(matrix, scores)
        if clashes := columns.keys() & self._keep:
            raise UsageError(f"The column {clashes.pop()!r} cannot be kept: the output has one of that name.")
        result = pa.table(columns).slice(0, len(table))
        for index, name in enumerate(self._keep):
            result = result.add_column(index, name, whole(table[name]))
        return plain(result)

    def _contributions(self, matrix: Vector, scores: Vector) -> dict[str, Vector]:
        """Split the raw score, of the predicted class if there are several, among the columns as users know them."""
        encoder = self._model._encoder
        shares = np.reshape(
            self._model._booster.predict(matrix, pred_contrib=True), (len(matrix), -1, matrix.shape[1] + 1)
        )
        shares = shares[np.arange(len(matrix)), scores.argmax(1) if scores.ndim == 2 else 0]
        columns = {f"contribution_{name}": np.zeros(len(matrix)) for name in encoder.columns}
        for place, source in enumerate(encoder.sources):
            columns[f"contribution_{encoder.columns[source]}"] += shares[:, place]
        return columns | {"base_score": shares[:, -1]}


def _require(source: str, names: Sequence[str], present: set[str]) -> None:
    if missing := [name for name in names if name not in present]:
        guesses = {name: nearest(name, present - set(names)) for name in missing[:5]}
        close = [f"{guess!r} for {name!r}" for name, guess in guesses.items() if guess]
        hint = f"Columns are matched by name. Did you mean {listing(close)}?" if close else None
        if "column0" in present:
            hint = "It seems to have no header. Name its columns with --set ingest.names=[...]."
        raise ShardwiseError(f"{source} has no column {listing(map(repr, missing), 10)}.", hint, kind="missing_column")
