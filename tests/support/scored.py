"""Held-out rows with scores of a test's own choosing, stored as scoring would leave them."""

import numpy as np
import pyarrow as pa

from shardwise.components.evaluate.decision import Decision
from shardwise.components.evaluate.held_out import HeldOut, ScoredShard
from shardwise.components.evaluate.measuring import Yardstick, measure_rows
from shardwise.components.tables import write_rows
from shardwise.components.train.census import Baseline
from shardwise.metrics.outcomes import BLOCKS, Definitions
from tests.support.inline import store_in


class Scores:
    def __init__(self, folder):
        self.store = store_in(folder)

    def held_out(self, scores, *, cuts=(), prior=(0.5,), quantiles=(), usual=(), decision=None, **columns):
        """Cut the rows into shards. Without a `block`, each row is its own group."""
        columns = {"block": np.arange(len(scores)) % BLOCKS} | columns
        columns["label"] = np.asarray(columns["label"], float)
        columns |= {f"score {place}": column for place, column in enumerate(np.atleast_2d(np.transpose(scores)))}
        table, shards = pa.table(columns), []
        for rows in np.split(np.arange(len(table)), cuts):
            written = write_rows(self.store, table.take(rows))
            by_level = tuple(write_rows(self.store, pa.table({"score 0": each[rows]})) for each in quantiles)
            shards.append(ScoredShard(shard=written, scores=written, quantiles=by_level))
        baseline = Baseline(prior=prior, quantiles=usual)
        return HeldOut(shards=tuple(shards), baseline=baseline, decision=decision or Decision())

    def measure(self, task, names, scores, *, seed=None, definitions=None, **rows):
        yardstick = Yardstick(task=task, names=tuple(names), definitions=Definitions(**definitions or {}))
        return measure_rows(self.store, self.held_out(scores, **rows), yardstick, seed, charted=False)
