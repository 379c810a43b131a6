"""Boosting on several ranks trains what one machine would."""

from functools import partial
from itertools import chain

import lightgbm as lgb
import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss, root_mean_squared_error

import shardwise
from shardwise.artifacts import Store
from shardwise.components.train.history import History
from shardwise.config.root import Config
from shardwise.flows.pools.dask.pool import DaskPool
from shardwise.flows.stages.outputs import TrainOutput
from tests.support.dask_cluster import Cluster, OnRanks
from tests.support.project import TASKS, customers, linear, public, scores

pytestmark = [pytest.mark.cluster, pytest.mark.slow]

SHARDS = {"size": "40KB"}
HEADLINE = {"binary": "auc", "multiclass": "log_loss", "regression": "r2", "ranking": "ndcg@10"}


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """Three workers, since LightGBM's sums take another route when their number is no power of two."""
    folder = tmp_path_factory.mktemp("ranks")
    with Cluster(folder, workers=3) as cluster:
        config = Config(ingest={"files": "s3://unused"}, columns={"label": "y"}, resources=cluster.resources())
        pool = DaskPool(config, Store(folder / "artifacts", folder / "scratch"), 1, print)
        pool.open()
        yield pool
        pool.close()


@pytest.fixture
def both(project, pool):
    def train(**sections):
        sections = {"shard": SHARDS} | sections
        return project.inline(**sections), project.inline(executor=partial(OnRanks, pool), **sections)

    return train


def curve(job):
    return History.of(job.stretches).metrics


@pytest.mark.parametrize("task", TASKS)
def test_ranks_that_hold_different_ranges_of_a_feature_train_as_one_machine_does(project, both, task):
    table = customers(6_000).sort_by("spend")
    project.write("data.csv", table.set_column(1, "visit", pa.array(np.arange(len(table)) // 10)))
    alone, ranked = both(task=task, shard={"size": "130KB"}, train={"rounds": 40, "early_stopping": 0})
    assert "Binning on 3 Dask workers" in " ".join(ranked.notes)
    assert ranked.metrics[HEADLINE[task]] == pytest.approx(alone.metrics[HEADLINE[task]], abs=0.01)
    assert np.corrcoef(scores(ranked.model)[:, -1], scores(alone.model)[:, -1])[0, 1] > 0.99
    baselines = [job.output(TrainOutput).evaluation.splits["test"].baseline for job in (alone, ranked)]
    assert baselines[0] == pytest.approx(baselines[1])


def test_ranks_start_from_zero_when_told_not_to_start_from_the_mean(project, both):
    project.write("d.csv", linear(y=lambda rng, a, b, noise: 100 + 2 * a + b))
    train = {"rounds": 1, "params": {"boost_from_average": False}}
    jobs = both(ingest={"files": "d.csv"}, columns={"label": "y"}, train=train)
    assert [scores(job.model, linear()).mean() for job in jobs] == pytest.approx([10, 10], abs=0.05)


@pytest.mark.parametrize(("task", "metric"), [("binary", "binary_logloss"), ("regression", "rmse")])
def test_early_stopping_sees_the_metric_of_all_valid_rows(project, pool, task, metric):
    train = {"rounds": 500, "early_stopping": 5, "params": {"metric": metric, "learning_rate": 0.3}}
    columns = TASKS[task] | {"weight": "importance"}
    job = project.inline(executor=partial(OnRanks, pool), columns=columns, shard=SHARDS, train=train)
    values, kept = curve(job)[metric], job.output(TrainOutput).rounds
    assert (len(values), int(np.argmin(values)) + 1) == (kept + 5, kept)

    valid = job.exported.filter(pa.compute.field("_split") == "valid")
    predicted, weights = scores(job.model, valid)[:, 0], valid["importance"]
    if task == "binary":
        expected = log_loss(np.array(valid["left"]) == "yes", predicted, sample_weight=weights)
    else:
        expected = root_mean_squared_error(valid["amount"], predicted, sample_weight=weights)
    assert values[kept - 1] == pytest.approx(expected, rel=1e-6)


def test_ndcg_over_ranks_is_that_of_all_valid_queries(project, pool):
    job = project.inline(
        executor=partial(OnRanks, pool), columns=TASKS["ranking"] | {"weight": "importance"}, shard=SHARDS
    )
    valid = job.exported.filter(pa.compute.field("_split") == "valid")
    grades, weights, predicted = np.array(valid["grade"]), np.array(valid["importance"]), scores(job.model, valid)
    dataset = lgb.Dataset(
        predicted, grades, weight=weights, group=[10] * (len(valid) // 10), init_score=predicted[:, 0]
    )
    [(_, _, expected, *_)] = lgb.Booster(
        {"objective": "lambdarank", "eval_at": 10, "verbose": -1}, dataset
    ).eval_train()
    assert curve(job)["ndcg@10"][job.output(TrainOutput).rounds - 1] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("task", "params"),
    [
        ("binary", {"bagging_fraction": 0.6, "bagging_freq": 2, "feature_fraction": 0.7}),
        ("binary", {"bagging_fraction": 0.2, "bagging_freq": 1, "force_col_wise": True}),
        ("binary", {"is_unbalance": True, "extra_trees": True}),
        ("binary", {"boosting": "dart"}),
        ("binary", {"data_sample_strategy": "goss"}),
        ("binary", {"use_quantized_grad": True}),
        ("multiclass", {"objective": "multiclassova", "feature_fraction_bynode": 0.7}),
        ("regression", {"objective": "regression_l1"}),
        ("regression", {"monotone_constraints": [1, 1, 0]}),
        ("regression", {"boosting": "rf", "bagging_fraction": 0.7, "bagging_freq": 1}),
        ("ranking", {"objective": "rank_xendcg"}),
    ],
)
def test_lightgbm_s_modes_agree_with_one_machine(project, both, task, params):
    project.write("data.csv", customers(8_000))
    alone, ranked = both(task=task, train={"rounds": 30, "early_stopping": 0, "params": params})
    assert ranked.metrics[HEADLINE[task]] == pytest.approx(alone.metrics[HEADLINE[task]], abs=0.02)
    assert ("own percentiles" in " ".join(ranked.notes)) == (params.get("objective") == "regression_l1")


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_ranks_that_start_from_saved_trees_give_the_same_model(project, pool, task):
    params = {"bagging_fraction": 0.7, "bagging_freq": 1, "feature_fraction": 0.7}
    train = {"rounds": 30, "early_stopping": 0, "checkpoint_seconds": 0, "params": params}
    unbroken = project.inline(task=task, executor=partial(OnRanks, pool), shard=SHARDS, train=train)
    resumed = project.inline(task=task, executor=partial(OnRanks, pool, forgetful=True), shard=SHARDS, train=train)
    assert sum(note.startswith("Binning on 3") for note in resumed.notes) == 3
    np.testing.assert_allclose(scores(resumed.model), scores(unbroken.model), rtol=0, atol=1e-9)


@pytest.mark.parametrize("training_files", [1, 2])
def test_shards_without_training_rows_leave_workers_idle_and_say_so(project, both, training_files):
    names = [f"train-{n}.csv" for n in range(training_files)] + ["valid.csv", "test.csv"]
    for seed, name in enumerate(names):
        project.write(name, customers(1_000, seed))
    split = {"method": "given", "valid": "_file = 'valid.csv'", "test": "_file = 'test.csv'"}
    alone, ranked = both(ingest={"files": names}, shard={"size": "60KB"}, split=split)
    [note] = [note for note in ranked.notes if note.startswith("Binning")]
    assert f"Binning on {training_files} of 3 Dask workers" in note
    assert ranked.rows == alone.rows
    assert curve(ranked)["binary_logloss"] == pytest.approx(curve(alone)["binary_logloss"], abs=0.01)


def test_a_last_shard_of_a_few_rows_gets_no_rank_of_its_own(project, both):
    size = project.write("data.csv", customers()).stat().st_size // 2 - 200
    train = {"rounds": 12, "checkpoint_seconds": 0, "params": {"bagging_fraction": 0.1, "bagging_freq": 1}}
    _, ranked = both(shard={"size": size}, train=train)
    assert [len(shard) < 10 for shard in ranked.shards] == [False, False, True]
    [note] = [note for note in ranked.notes if note.startswith("Binning")]
    assert "Binning on 2 of 3 Dask workers" in note


def test_a_rank_that_holds_one_class_only_neither_hangs_nor_skews(project, both):
    project.write("data.csv", customers(3_000).sort_by("left"))
    alone, ranked = both(shard={"size": "65KB"})
    assert ranked.metrics["log_loss"] == pytest.approx(alone.metrics["log_loss"], abs=0.01)


def test_a_rank_whose_counts_are_all_zero_is_named_with_its_cure(project, pool):
    project.write("d.csv", linear(y=lambda rng, a, *_: rng.poisson(np.exp(a - 1))).sort_by("y"))
    train = {"task": "regression", "rounds": 3, "params": {"objective": "poisson"}}
    settings = {"executor": partial(OnRanks, pool), "ingest": {"files": "d.csv"}, "columns": {"label": "y"}}
    with pytest.raises(shardwise.ShardwiseError, match=r"(?s)Every training label is 0.*smaller shard\.size"):
        project.inline(shard={"size": "90KB"}, train=train, **settings)
    assert project.inline(shard={"size": "5KB"}, train=train, **settings).output(TrainOutput).rounds == 3


def test_auc_is_watched_on_the_ranks_whose_valid_rows_have_every_class(project, pool):
    table, executor = customers(4_000), partial(OnRanks, pool)
    tops = pa.compute.field("tier") == "top"
    for name, rows in {"all": customers(2_000, seed=1), "top": table.filter(tops), "rest": table.filter(~tops)}.items():
        project.write(f"{name}.csv", rows)
    settings = {"task": "multiclass", "executor": executor, "train": {"rounds": 30, "params": {"metric": "auc_mu"}}}
    settings |= {"shard": {"size": "100KB"}}
    ranked = project.inline(ingest={"files": ["all.csv", "top.csv", "rest.csv"]}, **settings)
    assert np.isfinite(curve(ranked)["auc_mu"]).all()
    assert ranked.output(TrainOutput).rounds > 1
    with pytest.raises(shardwise.ShardwiseError, match="no Dask worker's valid rows have every class"):
        project.inline(ingest={"files": ["top.csv", "rest.csv"]}, **settings)


@pytest.mark.parametrize(
    ("task", "params"),
    [("regression", {}), ("regression", {"reg_sqrt": True}), ("binary", {"objective": "xentropy"}), ("multiclass", {})],
)
def test_ranks_of_unequal_size_and_labels_start_from_the_mean_of_all_rows(project, both, task, params):
    project.write("data.csv", customers(3_000).sort_by("amount"))
    alone, ranked = both(task=task, shard={"size": "150KB"}, train={"rounds": 3, "params": params})
    assert scores(ranked.model).mean(0) == pytest.approx(scores(alone.model).mean(0), abs=0.01)


def test_data_with_nothing_to_split_on_gives_the_constant_model(project, both):
    project.write("a.csv", "x,y\n" + "".join(f"1,{n % 4 == 0}\n" for n in range(4_000)))
    _, ranked = both(ingest={"files": "a.csv"}, columns={"label": "y"}, shard={"size": "16KB"})
    measured = ranked.output(TrainOutput).evaluation.splits["test"]
    assert measured.metrics == pytest.approx(measured.baseline)


def test_the_model_names_no_machine(project, pool):
    job = project.inline(executor=partial(OnRanks, pool), shard=SHARDS)
    assert "127.0.0.1" not in (job.model / "model.txt").read_text()
    assert not {"machines", "tree_learner"} & lgb.Booster(model_file=job.model / "model.txt").params.keys()
    assert len(shardwise.load_model(job.model).predict(customers(30), explain=True)) == 30


@pytest.mark.parametrize("is_sorted", [False, True])
def test_lambdarank(project, both, is_sorted):
    queries = []
    for name in ("train", "test"):
        lines = iter(public(f"lambdarank/rank.{name}").read_text().splitlines())
        for size in map(int, public(f"lambdarank/rank.{name}.query").read_text().split()):
            queries.append([next(lines).replace(" ", f" qid:{len(queries)} ", 1) for _ in range(size)])

    def strongest_feature(rows):
        return np.mean([float(f"{row} 100:0".split(" 100:")[1].split()[0]) for row in rows])

    if is_sorted:
        queries.sort(key=strongest_feature)
        assert strongest_feature(queries[len(queries) // 3]) < strongest_feature(queries[-len(queries) // 3])
    project.write("rank.svm", "\n".join(chain(*queries)))
    alone, ranked = both(
        ingest={"files": "rank.svm"},
        columns={"label": "label", "query": "qid"},
        shard={"size": "600KB"},
        split={"method": "given", "test": f"qid >= {len(queries) - 50}"},
        train={"rounds": 50, "early_stopping": 0},
    )
    assert "Binning on 3 Dask workers" in " ".join(ranked.notes)
    assert ranked.metrics["ndcg@10"] == pytest.approx(alone.metrics["ndcg@10"], abs=0.03)
