"""No query is torn, no group is in two splits, and every row is counted once."""

import hashlib
from itertools import groupby

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shardwise import ShardwiseError
from shardwise.components.hashing import row_keys, stable_keys
from shardwise.components.split.proof import count_groups
from shardwise.components.tables import normalize, write_table
from shardwise.flows.stages.outputs import SplitOutput
from tests.support.project import TASKS, customers, linear

QUERIES = {"label": "y", "query": "q", "features": ["x"]}


def placed(job, key="customer"):
    rows = job.exported
    return set(zip(rows[key].to_pylist(), rows["_split"].to_pylist(), strict=True))


def keys(*columns, seed=0):
    table = pa.table({str(index): normalize(pa.array(values)) for index, values in enumerate(columns)})
    return stable_keys(table, table.column_names, seed).tolist()


def test_the_hash_is_pinned():
    def md5(*words):
        return int.from_bytes(hashlib.md5("\x1f".join(words).encode()).digest()[:8], "little")

    assert keys([7]) == keys([7.0]) == keys(["7"]) == [md5("0", "7")] != keys(["007"])
    assert keys(["é"], [True], [0.5], seed=3) == [md5("3", "é", "true", "0.5")]
    assert keys(["N14228"]) == [8076456091893899101]
    rows = pa.table({"_file": normalize(pa.array(["a/day.1.csv.gz"])), "_ordinal": [41]})
    assert row_keys(rows, 0).tolist() == [md5("0", "day", "41")]


def test_the_hash_split_ignores_file_order_format_and_shard_size(project):
    table = customers()
    project.write("b.parquet", table.slice(0, 1_000))
    project.write("a.csv", table.slice(1_000))
    assert placed(project.inline("split", ingest={"files": ["a.csv", "b.parquet"]}, shard={"size": "9KB"})) == placed(
        project.inline("split")
    )
    larger = project.inline("split", split={"fractions": {"train": 0.6, "valid": 0.1, "test": 0.3}})
    assert {pair for pair in placed(project.inline("split")) if pair[1] == "test"} < placed(larger)


def test_without_a_group_an_added_file_moves_no_row(project):
    def splits():
        rows = project.inline("split", ingest={"files": "day*.csv"}, columns={"label": "left"}).exported
        return set(zip(*(rows[name].to_pylist() for name in ("_file", "_line", "_split")), strict=True))

    project.write("day2.csv", customers(1_000))
    before = splits()
    project.write("day1.csv", customers(1_000, seed=1))
    assert before < splits()
    assert sum(split == "test" for *_, split in before) == pytest.approx(100, abs=30)


def test_the_proof_sees_a_group_in_two_splits(project):
    store = project.inline("ingest").store
    files = [
        write_table(store, pa.table({"split": pa.array(s, pa.int8()), "key": [1, 2, 3]}))
        for s in ([0, 0, 1], [0, 2, 4])
    ]
    proof = count_groups(store, files)
    assert (proof.groups, proof.overlapping) == ((2, 1, 1), 1)


def test_few_uneven_groups_are_explained_and_then_balanced(project):
    sizes = [700, 500, 300, 200, 100, 100, 60, 40]
    group = np.repeat(range(8), sizes)
    project.write("a.csv", pa.table({"g": group, "x": range(2_000), "y": np.arange(2_000) % 4 == 0}))
    setup = {"ingest": {"files": "a.csv"}, "columns": {"label": "y", "group": "g"}}
    with pytest.raises(ShardwiseError, match=r"(?s)split is empty.*With 8 groups.*balanced"):
        project.inline("split", split={"fractions": {"train": 0.998, "valid": 0.001, "test": 0.001}}, **setup)
    job = project.inline("split", split={"method": "balanced"}, **setup)
    assert (job.rows.train, job.rows.valid, job.rows.test) == (1_600, 200, 200)


def test_balancing_spreads_a_rare_class(project):
    group = np.repeat(range(100), 10)
    project.write("a.csv", pa.table({"g": group, "x": range(1_000), "y": group < 10}))
    job = project.inline(
        "split", ingest={"files": "a.csv"}, columns={"label": "y", "group": "g"}, split={"method": "balanced"}
    )
    assert [summary.labels["true"] for summary in job.output(SplitOutput).splits.values()] == [0.1] * 3


def test_time_splits_leave_a_gap_and_report_recurring_groups(project):
    columns = TASKS["binary"] | {"time": "visit"}
    job = project.inline("split", columns=columns, split={"method": "time", "gap": 5}, shard={"size": "20KB"})
    spans = {
        name: [visit for visit, split in placed(job, "visit") if split == name] for name in ("train", "valid", "test")
    }
    assert [(min(visits), max(visits)) for visits in spans.values()] == [(0, 234), (240, 264), (270, 299)]
    assert (job.rows.filtered, job.rows.train, job.rows.valid, job.rows.test) == (100, 2_350, 250, 300)
    assert "split.gap leaves out 100 rows, which count as filtered" in job.notes
    recurring = sum(len(list(pairs)) > 1 for _, pairs in groupby(sorted(placed(job)), lambda pair: pair[0]))
    assert job.output(SplitOutput).proof.overlapping == recurring > 0
    assert ("group_overlap", None) in job.codes


def test_a_class_that_only_the_test_split_has_is_named(project):
    project.write("a.csv", "x,y\n" + "".join(f"{n},{'ab'[n % 2]}\n" for n in range(200)) + "200,c\n201,a\n")
    job = project.inline(
        ingest={"files": "a.csv"}, columns={"label": "y"}, split={"method": "given", "test": "x >= 190"}
    )
    assert "the class 'c'" in next(f.message for f in job.findings["split"] if f.code == "unseen_class")
    assert np.isfinite(job.metrics["log_loss"])


def test_parts_that_hold_only_halves_of_two_queries_are_stitched(project):
    project.write("a.csv", "q,x,y\n" + "".join(f"{n // 4},{n},{n % 2}\n" for n in range(8)))
    job = project.inline("shard", ingest={"files": "a.csv"}, columns=QUERIES, shard={"size": 12})
    assert [shard["x"].to_pylist() for shard in job.shards] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert [unit.function.__name__ for unit in job.ran].count("read_part") == 4
    assert "scatter_queries" not in [unit.function.__name__ for unit in job.ran]


def test_scattered_queries_give_balanced_shards_and_no_unit_holds_much(project):
    queries = np.random.default_rng(0).integers(0, 3_000, 16_000)
    project.write("a.csv", pa.table({"q": queries, "x": range(16_000), "y": queries % 2}))
    job = project.inline("shard", ingest={"files": "a.csv"}, columns=QUERIES, shard={"size": "8KB"})
    sizes = [len(shard) for shard in job.shards]
    assert max(sizes) < 2 * np.median(sizes) < 2_000
    assert max(sum(piece.rows for piece in unit.arguments.get("slices", ())) for unit in job.ran) < 1_000


@settings(max_examples=settings().max_examples // 10, suppress_health_check=list(HealthCheck))
@given(
    sizes=st.lists(st.one_of(st.integers(1, 6), st.just(40)), min_size=1, max_size=8),
    shuffle=st.sampled_from(["none", "some", "all"]),
    files=st.integers(1, 3),
    size=st.sampled_from([150, 400, 10_000]),
    method=st.sampled_from(["hash", "balanced", "time", "given"]),
    seed=st.integers(0, 99),
)
def test_queries_and_groups_stay_whole_and_in_order(project, sizes, shuffle, files, size, method, seed):
    rng, sizes = np.random.default_rng(seed), [*sizes, *[1] * 60]
    queries = np.repeat(rng.permutation(len(sizes)), sizes)
    rng.shuffle(queries[: {"none": 0, "some": 20, "all": None}[shuffle]])
    lacking = rng.random(len(queries)) < 0.03
    rows = np.arange(len(queries))
    table = pa.table({"q": pa.array(queries, mask=lacking), "g": queries // 2, "x": rows, "y": rows % 3})
    for index, places in enumerate(np.array_split(rows, files)):
        project.write(f"{index}.csv", table.take(places))
    split = {"method": method, "fractions": {"train": 0.5, "valid": 0, "test": 0.5}}
    job = project.inline(
        "split",
        ingest={"files": [f"{index}.csv" for index in range(files)], "bad_rows": {"max_fraction": 1}},
        columns=QUERIES | {"group": "g", "time": "x"},
        shard={"size": size},
        split=split | ({"test": "g % 3 = 0"} if method == "given" else {}),
    )
    exported = job.exported.to_pylist()
    stretches = [[row["x"] for row in stretch] for _, stretch in groupby(exported, lambda row: row["q"])]
    assert sorted(stretches) == sorted(rows[(queries == q) & ~lacking].tolist() for q in set(queries[~lacking]))
    assert sum(len(shard["q"].drop_null().unique()) for shard in job.shards) == len(stretches)
    whole = "q" if method == "time" else "g"
    assert len(placed(job, whole)) == len({row[whole] for row in exported})
    assert job.rows.read == len(rows) == job.rows.bad + job.rows.train + job.rows.test


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ("1,a,1,0\n1,b,2,1\n", {"columns": QUERIES | {"group": "g"}}, r"query 1 is in two groups: a \(a.csv line 2\)"),
        ("1,a,1,0\n1,a,2,1\n", {"split": {"method": "given", "test": "x = 2"}}, "query 1 would have rows in both"),
        ("7,a,1,0\n" * 10_001, {}, "at most 10,000 rows a query.*'7' has 10,001"),
        ("".join(f"{n},a,1,{n % 2 * 31}\n" for n in range(99)), {}, "(?s)reaches 31.*train.params.label_gain"),
        ("".join(f"{n},a,1,{n % 2 / 2}\n" for n in range(99)), {}, "whole numbers from 0, but 'y' has the value 0.5"),
    ],
    ids=["two groups", "two splits", "too long", "high label", "fractional label"],
)
def test_what_would_spoil_a_ranking_is_refused_by_name(project, rows, settings, message):
    project.write("a.csv", "q,g,x,y\n" + rows)
    with pytest.raises(ShardwiseError, match=message):
        project.inline(**{"ingest": {"files": "a.csv"}, "columns": QUERIES} | settings)


def test_scattered_libsvm_queries_come_out_whole(project):
    project.write("a.svm", "2 qid:8 1:0.5 3:1 # first\n0 qid:3 1:0.1 2:0.7\n1 qid:8 2:0.2\n31 qid:3 5:1.5\n")
    [shard] = project.inline("validate", ingest={"files": "a.svm"}, columns={"label": "label", "query": "qid"}).shards
    assert (shard["qid"].to_pylist(), shard["_line"].to_pylist()) == ([8, 8, 3, 3], [1, 3, 2, 4])


@pytest.mark.parametrize(
    ("split", "words"),
    [
        ({"method": "time", "gap": "2d"}, "by the time in day, gap 2d"),
        ({"method": "given", "test": "b > 1"}, "given, test where b > 1"),
    ],
)
def test_the_model_card_says_what_placed_the_rows(project, split, words):
    table = linear(400, day=np.datetime64("2025-01-01") + np.arange(400) // 4)
    job = project.fit(table, columns={"label": "y", "time": "day"}, split=split, train={"rounds": 1})
    assert f"Split:    {words}\n" in (job.model / "README.md").read_text()
