"""How shards are dealt to the ranks."""

from itertools import chain

from hypothesis import given
from hypothesis import strategies as st

from shardwise.components.train.across_ranks import ShardCounts, distribute_shards


@given(
    st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50)), min_size=1).filter(lambda s: s[0][0]), st.integers(1, 9)
)
def test_dealing_gives_every_shard_to_one_rank_and_every_rank_training_rows(sizes, workers):
    hands = distribute_shards([ShardCounts(train_rows=train, valid_rows=valid) for train, valid in sizes], workers)
    assert sorted(chain(*hands)) == [place for place, size in enumerate(sizes) if sum(size)]
    assert all(any(sizes[place][0] for place in hand) for hand in hands)
    assert len(hands) == min(workers, sum(train > 0 for train, _ in sizes))
    rows = [sum(sum(sizes[place]) for place in hand) for hand in hands]
    assert max(rows) - min(rows) <= max(map(sum, sizes))
