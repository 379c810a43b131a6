"""Scored rows, read back a shard at a time as the model and a constant prediction have them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwise.artifacts import Artifact, Store
from shardwise.components.evaluate.decision import Decision
from shardwise.components.tables import Vector, read_table, vector
from shardwise.components.train.census import Baseline
from shardwise.metrics.outcomes import Definitions, Outcomes
from shardwise.records import Record, Task


class ScoredShard(Record):
    shard: Artifact
    scores: Artifact
    quantiles: tuple[Artifact, ...]
    """The same rows, as the model of each added quantile scored them."""


class HeldOut(Record):
    """The rows of one split or fold."""

    shards: tuple[ScoredShard, ...]
    baseline: Baseline
    decision: Decision = Decision()


class Batch(NamedTuple):
    model: Outcomes
    constant: Outcomes
    times: Vector | None


@dataclass(frozen=True)
class Rows:
    """Each pass over them reads the files again."""

    store: Store
    held_out: Sequence[HeldOut]
    task: Task
    definitions: Definitions = field(default_factory=Definitions)
    segment: tuple[Sequence[Vector], int] | None = None
    """Each shard's rows' segments, and the one that is meant."""
    spans_from: Sequence[float] | None = None
    """With these, a row's block is its span of time."""
    first_blocks: int | None = None
    """To take only a sample of the groups: those in this many of the blocks."""

    def __iter__(self) -> Iterator[Batch]:
        centre = None
        for place, (part, shard) in enumerate(self.shards()):
            table = read_table(self.store, shard.scores)
            for level, scores in enumerate(shard.quantiles):
                table = table.append_column(f"quantile {level}", read_table(self.store, scores, ["score 0"]).column(0))
            if self.segment:
                segments, meant = self.segment
                table = table.filter(segments[place] == meant)
            if self.first_blocks:
                table = table.filter(vector(table["block"]) < self.first_blocks)
            if len(table):
                centre = table["label"][0].as_py() if centre is None else centre
                yield self._batch(table, part, centre)

    def shards(self) -> list[tuple[HeldOut, ScoredShard]]:
        return [(part, shard) for part in self.held_out for shard in part.shards]

    def _batch(self, table: pa.Table, part: HeldOut, centre: float) -> Batch:
        def column(name: str, otherwise: float) -> Vector:
            return vector(table[name]) if name in table.column_names else np.full(len(table), otherwise)

        times = vector(table["time"]) if "time" in table.column_names else None
        blocks = vector(table["block"]).astype(np.intp)
        if self.spans_from and times is not None:
            blocks = np.searchsorted(self.spans_from[1:], times, side="right")
        exposure, scores, prior = column("exposure", 1), _matrix(table, "score "), np.array(part.baseline.prior)
        if self.task == "multiclass":
            predicted, constant = scores, np.broadcast_to(prior, scores.shape)
        else:
            predicted, constant = part.decision.probabilities(scores[:, 0]) * exposure, prior[-1] * exposure
        quantiles = _matrix(table, "quantile ") if "quantile 0" in table.column_names else predicted[:, None]
        model = Outcomes(
            labels=vector(table["label"]),
            weights=column("weight", 1.0),
            blocks=blocks,
            scores=predicted,
            chosen=part.decision.classes(predicted),
            quantiles=np.sort(quantiles, axis=1),
            queries=column("query", 0),
            centre=centre,
            definitions=self.definitions,
        )
        usual = np.broadcast_to(part.baseline.quantiles, (len(table), len(part.baseline.quantiles)))
        likeliest = Decision().classes(constant)
        baseline = replace(model, scores=constant, chosen=likeliest, quantiles=usual, is_constant=True)
        return Batch(model, baseline, times)


def _matrix(table: pa.Table, prefix: str) -> Vector:
    return np.column_stack([vector(table[name]) for name in table.column_names if name.startswith(prefix)])
