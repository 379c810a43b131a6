"""Score a run's test rows with a model folder, which may be another run's."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from shardwise.artifacts import Artifact, Store
from shardwise.components.evaluate.judging import Judging, at_times_of_queries, beside
from shardwise.components.evaluate.unseen import unseen_in
from shardwise.components.predict.folder import write_folder
from shardwise.components.predict.scorer import Scorer
from shardwise.components.predict.trained import Trained
from shardwise.components.tables import PROVENANCE, read_table, write_rows
from shardwise.errors import ShardwiseError
from shardwise.fingerprints import versioned
from shardwise.records import Record

_SOURCE = "This run's data"


class Rescored(Record):
    scores: Artifact | None


@versioned(1, libraries=("duckdb",))
def score_unseen(
    store: Store,
    shard: Artifact,
    index: int,
    unseen: Artifact,
    judging: Judging,
    files: Mapping[str, Artifact],
    is_transformed: bool,
) -> Rescored:
    """`files` are the folder's. Unless the shard `is_transformed` as the model expects, the model does that itself."""
    positions = unseen_in(store, unseen, index)
    if not len(positions):
        return Rescored(scores=None)
    trained, table = _load(store, tuple(files.items()), is_transformed), read_table(store, shard, rows=positions)
    scorer = Scorer(trained, (), explain=False)
    parsed = scorer.read_table(_SOURCE, table)
    if len(parsed.bad):
        column, reason = (parsed.bad[name][0] for name in ("column", "reason"))
        raise ShardwiseError(f"{_SOURCE} has a value in '{column}' that is {reason}.", kind="bad_rows")
    in_place = beside(parsed.table.drop_columns(list(PROVENANCE)), table.select(list(PROVENANCE)))
    scores = scorer.scores_to_measure(scorer.prepare(replace(parsed, table=in_place), _SOURCE))
    facts = at_times_of_queries(judging.facts(table, trained.spec.target))
    return Rescored(scores=write_rows(store, beside(facts, scores)))


@lru_cache(maxsize=1)
def _load(store: Store, files: tuple[tuple[str, Artifact], ...], is_transformed: bool) -> Trained:
    folder = store.scratch_file()
    write_folder(store, folder, dict(files))
    trained = Trained(folder, transforms=not is_transformed)
    shutil.rmtree(folder)
    return trained
