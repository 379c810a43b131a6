"""How shards are dealt to the ranks, and what each then holds."""

from itertools import chain

import lightgbm as lgb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwise.components.train.across_ranks import ShardCounts, distribute_shards
from shardwise.components.train.datasets import construct
from tests.support.project import linear


@given(
    st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50)), min_size=1).filter(lambda s: s[0][0]), st.integers(1, 9)
)
def test_dealing_gives_every_shard_to_one_rank_and_every_rank_training_rows(sizes, workers):
    hands = distribute_shards([ShardCounts(train_rows=train, valid_rows=valid) for train, valid in sizes], workers)
    assert sorted(chain(*hands)) == [place for place, size in enumerate(sizes) if sum(size)]
    training = [sum(sizes[place][0] for place in hand) for hand in hands]
    assert 0 < max(training) <= 10 * min(training)
    assert len(hands) <= workers
    rows = [sum(sum(sizes[place]) for place in hand) for hand in hands]
    assert max(rows) - min(rows) <= max(map(sum, sizes))


@pytest.mark.parametrize(
    ("rows", "hands"),
    [([900, 800, 90], [[0], [1], [2]]), ([900, 800, 5], [[0], [1, 2]]), ([900, 5, 5], [[0, 1, 2]]), ([9], [[0]])],
)
def test_every_worker_is_used_unless_it_would_have_next_to_nothing(rows, hands):
    assert distribute_shards([ShardCounts(train_rows=count, valid_rows=0) for count in rows], 3) == hands


def test_a_rank_whose_weights_are_all_one_learns_as_without_weights_though_others_have_some(project):
    table = linear(w=np.ones(4_000))
    job = project.fit(table, columns={"label": "y", "weight": "w"}, train={"rounds": 1})
    [binning] = [unit.arguments for unit in job.ran if unit.name == "bins"]
    sample, params = table.select(["a", "b"]).to_pandas(), binning["params"] | {"verbosity": -1}

    def curve_with_edges_from(**weights):
        edges = lgb.Dataset(sample, table["y"].to_numpy(), params=params, **weights).construct()
        train, valid = construct(job.store, binning["examples"], params, edges)
        booster = lgb.Booster(params, train).add_valid(valid, "valid")
        booster.update()
        return booster.eval_valid()

    assert curve_with_edges_from(weight=np.arange(4_000)) == curve_with_edges_from()
