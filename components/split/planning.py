"""The splits that need a look at all the rows first: `time` by fractions, and `balanced`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from shardwise.artifacts import Artifact, Store
from shardwise.components import sql
from shardwise.components.split.assign import Keying, MaskedShard, by_hash, group_keys, read_good_rows, row_times
from shardwise.components.tables import Vector, vector, write_table
from shardwise.components.validate.target import Target
from shardwise.config.sections.split import Fractions
from shardwise.fingerprints import versioned
from shardwise.records import Record

# The largest groups are placed one by one. The rest fall by hash, which is even enough for so many.
_PLACED_GROUPS = 2_000
_SWAPPED_GROUPS = 200


class CutOffs(Record):
    valid_from: float | None
    test_from: float | None


class Placements(Record):
    artifact: Artifact


@versioned(1)
def find_cut_offs(
    store: Store, shards: Sequence[MaskedShard], keying: Keying, time: str, fractions: Fractions
) -> CutOffs:
    """Find the times that come closest to the fractions. Rows of the same time stay together."""

    def times() -> Iterator[pa.Table]:
        for masked in shards:
            table, _ = read_good_rows(store, masked, keying, [time])
            yield pa.table({"moment": row_times(table, time, keying.query)})

    statement = """SELECT
            arg_min(moment, (abs(before - $train), moment)), arg_min(moment, (abs(before - $seen), moment))
        FROM (SELECT moment, (sum(rows) OVER (ORDER BY moment) - rows) / sum(rows) OVER () AS before
              FROM (SELECT moment, count(*) AS rows FROM read_parquet($file) GROUP BY moment)) WHERE before > 0"""
    with sql.spooled(store, times()) as file, sql.spilling(store) as connection:
        parameters = {"file": file, "train": fractions.train, "seen": 1 - fractions.test}
        [(valid_from, test_from)] = connection.execute(statement, parameters).fetchall()
    return CutOffs(valid_from=valid_from if fractions.valid else None, test_from=test_from if fractions.test else None)


@versioned(1)
def balance_groups(
    store: Store, shards: Sequence[MaskedShard], keying: Keying, target: Target, fractions: Fractions
) -> Placements:
    """Place groups so that each split comes close to its fraction, in rows and in every class."""

    def rows() -> Iterator[tuple[Vector, pa.Table]]:
        for masked in shards:
            table, _ = read_good_rows(store, masked, keying, [target.label])
            yield group_keys(table, keying), table

    shares = np.array([fractions.train, fractions.valid, fractions.test])
    by_chance = partial(by_hash, valid_share=fractions.valid, test_share=fractions.test)
    return Placements(artifact=write_table(store, balance(store, rows(), target, shares, by_chance, keying.seed)))


def balance(
    store: Store,
    keyed_rows: Iterator[tuple[Vector, pa.Table]],
    target: Target,
    shares: Vector,
    by_chance: Callable[[Vector], Vector],
    seed: int,
) -> pa.Table:
    """Return the `key` of each large group, and the `split` that it goes to. The others are to fall `by_chance`."""
    classes = max(1, len(target.classes))
    totals = np.zeros((len(shares), classes))

    def rows() -> Iterator[pa.Table]:
        for keys, table in keyed_rows:
            labels = target.encode(table).astype(np.int64) if target.classes else np.zeros(len(table), np.int64)
            np.add.at(totals, (by_chance(keys), labels), 1)
            yield pa.table({"key": keys, "label": labels})

    # A group is large by its share of a class, so that the rows of a rare class are always placed with care.
    statement = f"""WITH counts AS (SELECT key, label, count(*) AS rows FROM read_parquet($file) GROUP BY ALL),
        largest AS (SELECT key FROM counts
                    JOIN (SELECT label, sum(rows) AS total FROM counts GROUP BY ALL) USING (label)
                    GROUP BY key ORDER BY max(rows / total) DESC, key LIMIT {_PLACED_GROUPS})
        SELECT key, label, rows FROM counts SEMI JOIN largest USING (key)"""
    with sql.spooled(store, rows()) as file, sql.spilling(store) as connection:
        found = connection.sql(statement, params={"file": file}).to_arrow_table()
    keys, slots = np.unique(vector(found["key"]), return_inverse=True)
    groups = np.zeros((len(keys), classes))
    groups[slots, vector(found["label"])] = vector(found["rows"])
    np.subtract.at(totals, by_chance(keys), groups)
    return pa.table({"key": keys, "split": place_groups(groups, totals, shares, seed)})


def place_groups(groups: Vector, settled: Vector, fractions: Vector, seed: int) -> Vector:
    """Choose a split for each group, given its rows by class and the rows that each split has already."""
    class_rows = np.maximum(1, groups.sum(0) + settled.sum(0))

    def shares(counts: Vector) -> Vector:
        by_class = counts / class_rows / np.sqrt(len(class_rows))
        return np.column_stack([counts.sum(1) / class_rows.sum(), by_class])

    sizes = shares(groups)
    excess = shares(settled) - np.outer(fractions, shares(class_rows[None])[0])
    rng, norms = np.random.default_rng(seed % 2**32), np.linalg.norm(sizes, axis=1)
    # Few groups are the hard case, and the cheap one to try again in other orders.
    other_orders = min(40, 600 // len(sizes))
    blurs = [1e-9] + [1.0] * other_orders
    orders = [np.argsort(-norms * rng.lognormal(0, blur, len(norms))) for blur in blurs]
    _, splits = min((_place_in_order(order, sizes, excess.copy(), fractions) for order in orders), key=lambda t: t[0])
    for split in np.flatnonzero((fractions > 0) & (settled.sum(1) == 0)):
        donors = [group for group in orders[0] if np.count_nonzero(splits == splits[group]) > 1]
        if split not in splits and donors:
            splits[donors[-1]] = split  # However uneven the groups, no split stays empty while another can spare one.
    return splits


def _place_in_order(order: Vector, sizes: Vector, excess: Vector, fractions: Vector) -> tuple[float, Vector]:
    """Put each group where it does the least harm, then mend by moves and swaps. Return the miss that remains."""
    strictness = 1 / np.maximum(fractions, 1e-12)  # A miss matters more in a small split.

    def harm(split: int, change: Vector) -> Vector:
        grown: Vector = strictness[split] * (change * (change + 2 * excess[split])).sum(-1)
        return grown

    splits = np.zeros(len(sizes), np.int8)
    for group in order:
        splits[group] = np.argmin([harm(split, sizes[group]) for split in range(len(fractions))])
        excess[splits[group]] += sizes[group]
    movable = order[:_SWAPPED_GROUPS]
    for group in np.tile(movable, 4):
        home = int(splits[group])
        for other in sorted(set(range(len(fractions))) - {home}):
            partners = movable[splits[movable] == other]
            changes = sizes[group] - np.vstack([sizes[partners], np.zeros(sizes.shape[1])])
            harms = harm(other, changes) + harm(home, -changes)
            best = int(harms.argmin())
            if harms[best] < -1e-15:
                excess[other] += changes[best]
                excess[home] -= changes[best]
                splits[group], splits[partners[best : best + 1]] = other, home
                break
    return float(strictness @ (excess**2).sum(1)), splits
