"""A model folder in memory: what every request to the model shares."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from shardwise.components.evaluate.scoring import predict_matrix
from shardwise.components.predict.folder import MODEL_FILE, damaged, read_folder
from shardwise.components.predict.spellings import Padding, Spellings
from shardwise.components.tables import Vector, as_text
from shardwise.components.train.encoder import Encoder
from shardwise.components.train.matrices import Matrix, is_sparse

if TYPE_CHECKING:
    import lightgbm as lgb

# How LightGBM's `feature_infos` describes a feature with no values, with one number, or with one category.
_ONE_VALUE = r"none|\[(.*):\1\]|-1:0"


class Trained:
    def __init__(self, folder: Path, *, transforms: bool = True) -> None:
        """Without `transforms`, it takes rows that have its features already."""
        spec, models, self.tables = read_folder(folder)
        self.spec = spec if transforms else spec.of_features()
        self.encoder = Encoder(self.spec.features, self.tables.__getitem__, for_scoring=True)
        self.booster, *self.quantile_boosters = (_load(folder / name, text) for name, text in models.items())
        trees = models[MODEL_FILE]
        header = trees[: trees.index("\n\n")].splitlines()
        self._averages_trees = "average_output" in header
        [ranges] = [line.removeprefix("feature_infos=").split() for line in header if line.startswith("feature_infos=")]
        columns = [self.encoder.columns[source] for source in self.encoder.sources]
        self._ranges = list(zip(columns, ranges, strict=True))

    @cached_property
    def usable_features(self) -> list[str]:
        """All but those that were constant or empty in training, which no tree asks about."""
        splits = np.sum([each.feature_importance("split") for each in (self.booster, *self.quantile_boosters)], axis=0)
        usable = [
            name
            for (name, values), count in zip(self._ranges, splits, strict=True)
            if count or not re.fullmatch(_ONE_VALUE, values)
        ]
        return list(dict.fromkeys([*usable, *(f.column for f in self.spec.features if f.encoding == "sparse")]))

    @property
    def inputs(self) -> list[str]:
        """The columns that a prediction is made from."""
        return [*self.usable_features, *filter(None, [self.spec.exposure])]

    @cached_property
    def flags(self) -> tuple[str, ...]:
        """The numeric source columns that reached from 0 to 1 in training."""
        numeric = [name for name, kind in self.spec.source_columns.items() if kind in ("integer", "float")]
        from_0_to_1 = {name for name, values in self._ranges if values == "[0:1]"}
        from_0_to_1 |= {name for name, known in self.known_values.items() if _are_zero_and_one(known)}
        return tuple(name for name in numeric if name in from_0_to_1)

    @cached_property
    def known_values(self) -> dict[str, pa.Array]:
        """The values, as text, that the encoders and lookup tables hold for source columns."""
        transforms, found = self.spec.transforms, dict[str, list[pa.Array]]()
        derived = dict(transforms.derive)
        columns = [
            (f.column, self.tables[f.table]["value"]) for f in self.spec.features if f.table and f.encoding != "sparse"
        ]
        columns = [(name, values) for name, values in columns if name not in derived]
        columns += [(key, self.tables[lookup.table][key]) for lookup in transforms.lookups for key in lookup.keys]
        for name, values in columns:
            if name in self.spec.source_columns:
                found.setdefault(name, []).append(as_text(values).dictionary)
        return {name: pa.concat_arrays(arrays).unique() for name, arrays in found.items()}

    @cached_property
    def spellings(self) -> dict[str, Spellings]:
        text = [name for name in self.known_values if self.spec.source_columns[name] == "text"]
        return {name: Spellings.of(self.known_values[name]) for name in text}

    @cached_property
    def paddings(self) -> dict[str, Padding]:
        """Of the columns that have any."""
        found = {name: Padding.of(self.known_values[name]) for name in self.spellings}
        return {name: padding for name, padding in found.items() if len(padding.padded)}

    def scores(self, matrix: Matrix, threads: int = 0) -> Vector:
        """Return each row's number, rate or probability. For several classes, a column for each."""
        return self.spec.decision.probabilities(predict_matrix(self.booster, matrix, threads))

    def quantiles(self, matrix: Matrix, threads: int = 0) -> list[Vector]:
        """Each is boosted by itself, so they may cross. Sorting them cannot raise their summed loss."""
        return list(np.sort([predict_matrix(each, matrix, threads) for each in self.quantile_boosters], axis=0))

    def outputs(self, matrix: Matrix, scores: Vector, threads: int = 0) -> dict[str, Vector]:
        """Return the columns of a prediction, before any exposure. A class is given by its place."""
        target = self.spec.target
        columns = {"prediction": self.spec.decision.classes(scores) if target.classes else scores}
        names = (f"prediction_q{level}" for level in self.spec.quantiles)
        columns |= dict(zip(names, self.quantiles(matrix, threads), strict=True))
        if target.task == "binary":
            columns["probability"] = scores
        elif target.classes:
            columns |= {f"probability_{name}": scores[:, index] for index, name in enumerate(target.classes)}
        return columns

    @cached_property
    def explained(self) -> Vector:
        """The matrix's columns that have a contribution: all but the sparse indices on which no tree splits."""
        is_dense = np.arange(len(self.encoder.sources)) < self.encoder.dense_width
        return np.flatnonzero(is_dense | (self.booster.feature_importance("split") > 0))

    def contributions(self, matrix: Matrix) -> Vector:
        """Return, by row and class, each `explained` column's share of the raw score, and last the base score."""
        (rows, width), found = matrix.shape, self.booster.predict(matrix, pred_contrib=True)
        if is_sparse(matrix):
            by_class: Sequence[Matrix] = found if isinstance(found, list) else [found]
            shares = np.stack([each[:, [*self.explained, width]].toarray() for each in by_class], axis=1)
        else:
            shares = np.reshape(found, (rows, -1, width + 1))
        return shares / self.booster.current_iteration() if self._averages_trees else shares


def _load(path: Path, trees: str) -> "lgb.Booster":
    import lightgbm as lgb

    try:
        return lgb.Booster(model_str=trees)
    except lgb.basic.LightGBMError:
        raise damaged(path) from None


def _are_zero_and_one(values: pa.Array) -> bool:
    return len(values) == 2 and set(values.to_pylist()) == {"0", "1"}
