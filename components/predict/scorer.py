"""Score rows through the same transforms and encoder that trained the model."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardwise.components.entries import ENTRIES
from shardwise.components.ingest.looks import Look
from shardwise.components.ingest.part import Parsed, Reading, Seen, describe_faults, type_cells
from shardwise.components.ingest.schema import settle_notations, tally
from shardwise.components.predict.drift import Drift
from shardwise.components.predict.needs import needs_of
from shardwise.components.predict.trained import Trained
from shardwise.components.predict.warnings import Warnings
from shardwise.components.readers.base.cells import Faults, cells_of
from shardwise.components.shard.transform import apply_transforms
from shardwise.components.tables import (
    PROVENANCE,
    TEXT,
    Vector,
    as_floats,
    conform,
    constant_text,
    plain,
    schema_of,
    whole,
)
from shardwise.components.train.matrices import Matrix
from shardwise.config.sections.ingest import IngestConfig
from shardwise.errors import ShardwiseError, UsageError, as_setting, listing, nearest
from shardwise.records import ColumnType, Finding

_BATCH_CELLS = 4_000_000
_KEEP_AS_TEXT = "Keep the column as text."
_TEXT: ColumnType = "text"
_FLOAT: ColumnType = "float"


class Scorer:
    """One request to a model: which columns to carry over, and whether to explain."""

    def __init__(self, trained: Trained, keep: Sequence[str], explain: bool, amounts: Sequence[str] = ()) -> None:
        """`amounts` are those of the kept columns that may have a fraction, even if they had none in training."""
        self.spec, self._trained = trained.spec, trained
        self._keep, self._explain = list(dict.fromkeys(keep)), explain
        self.needs = needs_of(self.spec, trained.inputs, self._keep, amounts)
        self.warnings = Warnings(self.spec.profile)
        condition = self.spec.judging.condition if self.spec.judging else None
        self._drift = Drift(self.spec.profile, self.spec.target.classes, condition)

    @property
    def findings(self) -> list[Finding]:
        """Of all rows so far. A warning about a column says more than that it has moved, unless it is a guess."""
        warnings = list(self.warnings)
        explained = {finding.column for finding in warnings if finding.column and finding.code != "lost_spelling"}
        return warnings + [finding for finding in self._drift if finding.column not in explained]

    def read(self, source: str, settings: IngestConfig, parse: Callable[[Reading], Parsed]) -> Parsed:
        """Parse as ingest does: a second time if the rows turn out to write numbers or dates in a regional way."""
        types, trained_on = self.needs.types, self.spec.notation
        as_in_training = {"trim": trained_on.trim, "text_nulls": trained_on.text_nulls}
        notation = Reading.declared_in(settings).notation.model_copy(update=as_in_training)
        reading = Reading(types=types, notation=notation, flags=self._trained.flags, wide=ENTRIES in types)
        parsed = parse(reading)
        looks = tally([{name: seen for name, seen in parsed.columns.items() if name in types}])
        if regional := settle_notations({source: looks}, reading, trained_on).get(source):
            return parse(reading.model_copy(update={"notation": regional}))
        return parsed

    def read_table(self, source: str, table: pa.Table) -> Parsed:
        def parse(reading: Reading) -> Parsed:
            cells, faults, lines = cells_of(source, table), Faults(len(table)), np.arange(1, len(table) + 1)
            arrays, seen = type_cells(cells, reading, faults)
            provenance = {"_file": constant_text(source.lower(), len(table)), "_line": lines, "_ordinal": lines - 1}
            bad = describe_faults(faults, source, lines, None)
            return Parsed(pa.table(arrays | provenance), seen, cells.left_out, bad)

        return self.read(source, IngestConfig(files=("",), **self.spec.ingest), parse)

    def prepare(self, parsed: Parsed, source: str, *, sparse: Collection[str] = ()) -> pa.Table:
        """Return the rows with their features. A part may leave `sparse` columns out without lacking them."""
        encoder = self._trained.encoder
        present = {*parsed.table.column_names, *sparse}
        _require(source, sorted(self.needs.required), present, parsed.left_out)
        table = self._transformed(self._padded(self.as_in_training(parsed, present)))
        _require(source, [*self._trained.inputs, *self._keep], {*table.column_names}, parsed.left_out)
        unusable = {f.column: f.type for f in self.spec.features if f.column not in self._trained.usable_features}
        table = conform(table, unusable | schema_of(table))
        self.warnings.rows += len(table)
        self.warnings.unseen.update(dict(encoder.unseen(table)))
        return table

    def as_in_training(self, parsed: Parsed, present: Collection[str]) -> pa.Table:
        """Return the source columns that matter, with the types and the spellings that training had."""
        self._warn_of_dropped_zeros(parsed.columns)
        return self._respelled(self._conformed(parsed.table, present), parsed.columns)

    def predict(self, table: pa.Table) -> pa.Table:
        return pa.concat_tables(map(self._predict, self._batches(table)))

    def scores_to_measure(self, table: pa.Table) -> pa.Table:
        """Return the columns that `Rows` reads: calibrated scores, quantiles and the exposure."""
        return pa.concat_tables(map(self._scores_to_measure, self._batches(table)))

    def _batches(self, table: pa.Table) -> Iterator[pa.Table]:
        width = len(self._trained.explained) if self._explain else self._trained.encoder.dense_width
        cells_a_row = width * max(1, len(self.spec.target.classes) - 1)
        step = max(1, _BATCH_CELLS // cells_a_row)
        return (table.slice(start, step) for start in range(0, len(table) or 1, step))

    def _scores_to_measure(self, table: pa.Table) -> pa.Table:
        matrix = self._trained.encoder.encode(table)
        scores = self._trained.scores(matrix)
        self._drift.add(table, scores)
        columns = {f"score {place}": column for place, column in enumerate(np.atleast_2d(scores.T))}
        columns |= {f"quantile {place}": column for place, column in enumerate(self._trained.quantiles(matrix))}
        if self.spec.exposure:
            columns["exposure"] = as_floats(table[self.spec.exposure])
        return pa.table(columns)

    def _conformed(self, table: pa.Table, present: Collection[str]) -> pa.Table:
        types = self.needs.types
        schema = {name: kind for name, kind in types.items() if name in present}
        if self.needs.transforms.hook:
            # It finds the columns that it was seen to do without, but empty. Any other that is absent stays so.
            schema |= {name: self.spec.source_columns[name] for name in self.spec.training_only}
        return conform(table.select([n for n in table.column_names if n in types or n in PROVENANCE]), schema)

    def _respelled(self, table: pa.Table, columns: Mapping[str, Seen]) -> pa.Table:
        for name in [name for name in columns if self.needs.types.get(name) == "text"]:
            was_typed, spellings = bool(columns[name].looks.keys() - {Look.TEXT}), self._trained.spellings.get(name)
            if spellings and len(spellings.typed):
                text = whole(table[name])
                doubtful = spellings.doubtful(text, was_typed=was_typed)
                if len(doubtful):
                    fact = f"{name!r} has {doubtful[0]}, which may be a training value that has lost its spelling"
                    self.warnings.add("lost_spelling", f"{fact}, as 007 becomes 7. {_KEEP_AS_TEXT}", column=name)
                if was_typed:
                    table = table.set_column(table.schema.get_field_index(name), name, spellings.restore(text))
            elif was_typed and not spellings and name in self.needs.transformed:
                fact = f"{name!r} was text in training, but is not now, so it may have lost leading zeros."
                self.warnings.add("lost_spelling", f"{fact} {_KEEP_AS_TEXT}", column=name)
        return table

    def _warn_of_dropped_zeros(self, columns: Mapping[str, Seen]) -> None:
        """A key may have been all plain integers in training, though the lookup table's keys are text."""
        with_zeros = [name for name, seen in columns.items() if seen.looks.get(Look.DIGITS)]
        numbers = {name for name in with_zeros if self.needs.types.get(name) == "integer"}
        for lookup in self.needs.transforms.lookups:
            for name in numbers.intersection(lookup.keys):
                if self._trained.tables[lookup.table][name].type == TEXT:
                    fact = f"{name!r} was a number in training, so it loses its leading zeros: 007 is joined as 7."
                    advice = f"Train with {as_setting('ingest.types', {name: 'text'})}."
                    self.warnings.add("lost_spelling", f"{fact} {advice}", column=name)

    def _padded(self, table: pa.Table) -> pa.Table:
        for name, padding in self._trained.paddings.items():
            if name in table.column_names:
                table = table.set_column(table.schema.get_field_index(name), name, padding.restore(whole(table[name])))
        return table

    def _transformed(self, table: pa.Table) -> pa.Table:
        transforms = self.needs.transforms
        if not len(table):
            features = {feature.column: feature.type for feature in self.spec.features}
            exposure = dict.fromkeys(filter(None, [self.spec.exposure]), _FLOAT)
            return conform(table, dict.fromkeys(self._keep, _TEXT) | schema_of(table) | exposure | features)
        table, unmatched = apply_transforms(table, transforms, self._trained.tables.__getitem__)
        for lookup, misses in zip(transforms.lookups, unmatched, strict=True):
            self.warnings.unmatched[lookup.keys] += misses
        return table

    def _predict(self, table: pa.Table) -> pa.Table:
        target, encoder = self.spec.target, self._trained.encoder
        # LightGBM refuses a matrix with no rows.
        matrix = encoder.encode(table) if len(table) else encoder.zeros()
        scores = self._trained.scores(matrix)
        self._drift.add(table, scores)
        columns: dict[str, Any] = self._trained.outputs(matrix, scores)
        if target.classes:
            columns["prediction"] = target.decode(columns["prediction"])
        if self._explain:
            columns |= self._contributions(matrix, scores)
        if self.spec.exposure:
            exposure = as_floats(table[self.spec.exposure]) if len(table) else np.ones(1)
            columns = self._exposed(columns, self.spec.exposure, exposure)
        if clashes := columns.keys() & self._keep:
            raise UsageError(f"The column {clashes.pop()!r} cannot be kept: the output has one of that name.")
        result = pa.table(columns).slice(0, len(table))
        for index, name in enumerate(self._keep):
            result = result.add_column(index, name, whole(table[name]))
        return plain(result)

    def _exposed(self, columns: dict[str, Any], name: str, exposure: Vector) -> dict[str, Any]:
        is_known = np.isfinite(exposure) & (exposure >= 0)
        if not is_known.all():
            fact = f"The exposure {name!r} is missing or negative in some rows, so they get no prediction."
            self.warnings.add("missing_exposure", f"{fact} Give them 1 for the rate.", column=name)
        exposure = np.where(is_known, exposure, 1)
        exposed = {"prediction": pa.array(columns["prediction"] * exposure, mask=~is_known)}
        if self._explain:
            with np.errstate(divide="ignore"):
                share = columns.get(f"contribution_{name}", 0) + np.log(exposure)
            exposed[f"contribution_{name}"] = pa.array(share, mask=~is_known)
        return columns | exposed

    def _contributions(self, matrix: Matrix, scores: Vector) -> dict[str, Vector]:
        """Split the raw score, of the predicted class if there are several, among the columns as users know them."""
        shares = self._trained.contributions(matrix)
        shares = shares[np.arange(len(scores)), scores.argmax(1) if scores.ndim == 2 else 0]
        if calibration := self.spec.decision.calibration:
            shares = np.column_stack([calibration.slope * shares[:, :-1], calibration.apply(shares[:, -1])])
        names = [f"contribution_{self._trained.encoder.subjects[place]}" for place in self._trained.explained]
        columns = {name: np.zeros(len(scores)) for name in names}
        for name, share in zip(names, shares[:, :-1].T, strict=True):
            columns[name] += share
        if self._trained.encoder.is_sparse:
            del columns[f"contribution_{ENTRIES}"]
        return columns | {"base_score": shares[:, -1]}


def _require(source: str, names: Sequence[str], present: set[str], left_out: Mapping[str, str]) -> None:
    if unreadable := [name for name in names if name in left_out and name not in present]:
        message = f"{source}: the column {unreadable[0]!r} cannot be read, since it has {left_out[unreadable[0]]}."
        raise ShardwiseError(message, "Turn it into text or numbers.", kind="missing_column")
    if missing := [name for name in names if name not in present]:
        guesses = {name: nearest(name, present - {*names, *PROVENANCE}) for name in missing[:5]}
        close = [f"{guess!r} for {name!r}" for name, guess in guesses.items() if guess]
        hint = f"Columns are matched by name. Did you mean {listing(close)}?" if close else None
        if "column0" in present:
            hint = "It seems to have no header. Name its columns with --set ingest.names=[...]."
        raise ShardwiseError(f"{source} has no column {listing(map(repr, missing), 10)}.", hint, kind="missing_column")
