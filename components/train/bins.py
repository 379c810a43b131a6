"""Bin the encoded rows, a shard at a time, into LightGBM's own dataset format."""

from functools import partial

from shardwise.artifacts import Artifact, Store
from shardwise.components.memory import give_back_memory
from shardwise.components.train.datasets import construct, save_dataset
from shardwise.components.train.examples import Examples
from shardwise.components.train.parameters import Parameters
from shardwise.config.parameters import is_on
from shardwise.fingerprints import versioned
from shardwise.records import Record


class Binned(Record):
    train: Artifact
    valid: Artifact | None
    is_unbundled: bool = False
    """Bundled features can lose a value. The first release bundled them unless told not to."""


class Blocks(Record):
    """A binned table, in blocks of columns."""

    binned: list[Binned]
    pooled: Examples | None = None
    """All that the blocks hold as training rows, where several trials each take their own from those."""


@versioned(1, libraries=("lightgbm",))
def bin_examples(store: Store, examples: Examples, params: Parameters, *, sparse: bool, threads: int) -> Binned:
    params = params | {"num_threads": threads}
    give_back_memory()
    train, valid = construct(store, examples, params, sparse=sparse)
    return Binned(
        train=store.write(".bin", partial(save_dataset, train)),
        valid=store.write(".bin", partial(save_dataset, valid)) if valid else None,
        is_unbundled=not is_on(params.get("enable_bundle")),
    )
