"""The booster's own scores of the rows that it watches, which then need not be predicted.

Bins that lose no value lead a row to the leaves that its raw values do. Exact resume rests on the same fact.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from shardwise.components.tables import Vector
from shardwise.components.train.examples import EncodedRows

if TYPE_CHECKING:
    import lightgbm as lgb

# They pass through the coordinator all at once. More are predicted, a shard at a time.
MOST_SCORES = 2_000_000


class KnownScores(NamedTuple):
    """What LightGBM predicts for some of a shard's rows."""

    places: Vector
    scores: Vector


def scores_by_shard(booster: "lgb.Booster", rows: EncodedRows) -> list[KnownScores] | None:
    """Return the scores of its latest round, unless there are too many. `rows` are those that it watches."""
    [valid] = booster.valid_sets
    if valid.num_data() * booster.num_model_per_iteration() > MOST_SCORES:
        return None
    shown: list[Vector] = []

    def look(scores: Vector, _: object) -> list[tuple[str, float, bool]]:
        """LightGBM shows its scores only to a metric. This one measures nothing."""
        shown.append(scores)
        return []

    booster.eval_valid(look)
    places = [rows.selected(shard).rows.astype(np.int32) for shard in rows.shards]
    ends = np.cumsum([len(each) for each in places])
    [scores] = shown
    assert ends[-1] == len(scores), "These are the rows that were binned."
    return [KnownScores(*pair) for pair in zip(places, np.split(scores, ends[:-1]), strict=True)]
