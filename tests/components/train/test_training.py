"""Metrics equal scikit-learn's, encodings leak nothing, and samples keep their promises."""

from functools import partial

import lightgbm as lgb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from sklearn import metrics as sk

import shardwise
from shardwise.components.split.assign import TRAIN, VALID
from shardwise.components.tables import read_table
from shardwise.components.train.parameters import reseed_period
from shardwise.components.train.selection import Selected
from shardwise.flows.commands.predict import predict_to_file
from shardwise.flows.stages.outputs import TrainOutput
from tests.support.inline import RecordingExecutor
from tests.support.project import TASKS, customers, scores


def held_out(job):
    return job.exported.filter(pc.field("_split") == "test")


def examples_of(job):
    return next(unit.arguments["examples"] for unit in job.ran if unit.name == "bins")


FORGETFUL = partial(RecordingExecutor, forgetful=True)


def reference_metrics(task, rows, predicted, weights):
    truth, guess = rows[TASKS[task]["label"]].to_numpy(), predicted["prediction"].to_numpy()
    if task == "regression":
        measures = {"rmse": sk.root_mean_squared_error, "mae": sk.mean_absolute_error, "r2": sk.r2_score}
        return {name: measure(truth, guess, sample_weight=weights) for name, measure in measures.items()}
    if task == "ranking":
        gains, guess, weights = (2.0**truth - 1).reshape(-1, 10), guess.reshape(-1, 10), weights.reshape(-1, 10).mean(1)
        gains[gains.sum(1) == 0] = 1  # scikit-learn gives such a query 0; we give it 1, as LightGBM does.
        return {f"ndcg@{k}": sk.ndcg_score(gains, guess, k=k, sample_weight=weights) for k in (1, 3, 5, 10)}
    shares = np.column_stack([predicted[name] for name in predicted.column_names[1:]]).squeeze()
    found = {"auc": sk.roc_auc_score(truth, shares, sample_weight=weights)} if task == "binary" else {}
    found["log_loss"] = sk.log_loss(truth, shares, sample_weight=weights)
    return found | {"accuracy": sk.accuracy_score(truth, guess, sample_weight=weights)}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("categories", "weight"), [("top", None), ("target", "importance"), ("auto", "importance")])
def test_predicting_the_raw_source_gives_the_run_s_metrics_as_scikit_learn_counts_them(
    project, task, categories, weight
):
    project.write("cities.csv", "city,river\nYork,Ouse\nLeeds,Aire\n")
    project.write("hook.py", "def f(table):\n    return table.append_column('again', table['decade'])\n")
    transform = {
        "join": [{"files": "cities.csv", "keys": "city"}],
        "derive": {"decade": "age // 10"},
        "python": "hook.py:f",
    }
    columns = TASKS[task] | {"weight": weight, "features": ["again", "spend", "city", "river", "customer"]}
    job = project.inline(
        columns=columns, transform=transform, shard={"size": "50KB"}, train={"rounds": 15, "categories": categories}
    )
    rows = held_out(job)
    job.model.rename("moved")
    for name in ("cities.csv", "hook.py"):
        (project.folder / name).unlink()
    job.store.root.rename(project.folder / "gone")

    predict_to_file("moved", ["data.csv"], project.folder / "out.parquet", [], {}, explain=False)
    predicted = pa.parquet.read_table("out.parquet").take(pc.subtract(rows["_line"], 2))
    weights = rows[weight].to_numpy() if weight else np.ones(len(rows))
    expected = reference_metrics(task, rows, predicted, weights)
    assert {name: job.metrics[name] for name in expected} == pytest.approx(expected, abs=1e-9, rel=0)


def test_the_baseline_is_the_training_mean(project):
    job = project.inline(task="regression")
    mean = pc.mean(job.exported.filter(pc.field("_split") == "train")["amount"]).as_py()
    truth = held_out(job)["amount"].to_numpy()
    baseline = job.output(TrainOutput).evaluation.splits["test"].baseline
    assert baseline["rmse"] == pytest.approx(sk.root_mean_squared_error(truth, np.full(len(truth), mean)))


def test_the_model_is_plain_lightgbm_s_with_the_same_early_stopping(project):
    columns = {"label": "amount", "features": ["age", "spend"], "weight": "importance"}
    job = project.inline(columns=columns, shard={"size": "30KB"}, train={"rounds": 500, "early_stopping": 7})
    rows = job.exported.to_pandas()
    train, valid = (rows[rows["_split"] == name] for name in ("train", "valid"))
    theirs = lgb.train(
        {"objective": "regression", "verbosity": -1, "early_stopping_round": 7},
        data := lgb.Dataset(train[["age", "spend"]], train["amount"], weight=train["importance"]),
        500,
        [data.create_valid(valid[["age", "spend"]], valid["amount"], weight=valid["importance"])],
    )
    ours = lgb.Booster(model_file=job.model / "model.txt")
    assert ours.num_trees() == theirs.best_iteration < 500
    np.testing.assert_allclose(ours.predict(rows[["age", "spend"]]), theirs.predict(rows[["age", "spend"]]), atol=1e-9)


def _rounds_for_three_stretches(params):
    return 2 * (reseed_period(params) or 2) + 2


@pytest.mark.parametrize(
    ("task", "params"),
    [
        ("binary", {}),
        ("binary", {"neg_bagging_fraction": 0.5, "bagging_freq": 3, "seed": 4}),
        ("multiclass", {"feature_fraction_bynode": 0.5, "objective": "multiclassova"}),
        ("regression", {"extra_trees": True, "objective": "regression_l1"}),
        ("regression", {"objective": "huber", "monotone_constraints": [1, 0, 0], "path_smooth": 1}),
        ("ranking", {"bagging_fraction": 0.5, "bagging_freq": 1, "bagging_by_query": True}),
    ],
)
def test_boosting_from_saved_trees_gives_the_same_model(project, task, params):
    train = {"rounds": _rounds_for_three_stretches(params), "early_stopping": 0, "params": params}
    unbroken = project.inline(task=task, train=train)
    resumed = project.inline(executor=FORGETFUL, task=task, train=train | {"checkpoint_seconds": 0})
    assert len(resumed.stretches) >= 3
    np.testing.assert_allclose(scores(resumed.model), scores(unbroken.model), rtol=0, atol=1e-9)


class Cramped(RecordingExecutor):
    def fit(self, shape):
        return super().fit(shape)._replace(bytes_short_of_resuming=1)


@pytest.mark.parametrize(("params", "ends"), [({}, [1, 2, 3]), ({"feature_fraction": 0.5}, [10, 20, 25])])
def test_with_no_room_to_resume_new_boosters_begin_again_and_give_the_same_model(project, params, ends):
    train = {"rounds": ends[-1], "early_stopping": 0, "checkpoint_seconds": 0, "params": params}
    unbroken = project.inline(executor=Cramped, train=train)
    broken = project.inline(executor=partial(Cramped, forgetful=True), train=train)
    assert [stretch.first for stretch in unbroken.stretches] == [0, *ends[:-1]]
    assert [(stretch.first, stretch.last) for stretch in broken.stretches] == [(0, end) for end in ends]
    np.testing.assert_array_equal(scores(broken.model), scores(project.inline(train=train).model))


@pytest.mark.parametrize(
    ("task", "params"),
    [
        ("binary", {"boosting": "dart"}),
        ("binary", {"data_sample_strategy": "goss"}),
        ("regression", {"boosting": "rf", "bagging_fraction": 0.5, "bagging_freq": 1}),
        ("binary", {"use_quantized_grad": True}),
        ("ranking", {"objective": "rank_xendcg"}),
    ],
)
def test_a_mode_that_cannot_resume_says_so_and_boosts_in_one_piece(project, task, params):
    job = project.inline(task=task, train={"rounds": 25, "checkpoint_seconds": 0, "params": params})
    assert ("no_resume", None) in job.codes
    assert len(job.stretches) == 1
    measured, name = (
        job.output(TrainOutput).evaluation.splits["test"],
        {"binary": "auc", "regression": "r2"}.get(task, "ndcg@5"),
    )
    assert measured.metrics[name] > measured.baseline[name] + 0.1


def test_categories_come_from_training_rows_alone(project):
    project.write(
        "a.csv", "word,n,y\n" + "".join(f"w{n % 400 if n < 3_000 else 'test'},{n},{n % 2}\n" for n in range(4_000))
    )
    setup = {"columns": {"label": "y", "features": "word"}, "split": {"method": "given", "test": "n >= 3000"}}
    job = project.inline(
        ingest={"files": "a.csv"}, train={"rounds": 2, "early_stopping": 0, "categories": "top"}, **setup
    )
    kept = read_table(job.store, examples_of(job).features[0].table)["value"].to_pylist()
    assert len(kept) == 254
    assert set(kept) >= {f"w{n}" for n in range(200)}
    assert "wtest" not in kept


def test_target_encoding_finds_signal_in_many_values_and_none_in_random_ids(project):
    rng, rows = np.random.default_rng(0), 30_000
    shop, user = rng.integers(0, 2_000, rows), rng.integers(0, 6_000, rows)
    label = rng.random(rows) < np.where(rng.random(2_000) < 0.5, 0.2, 0.8)[shop]
    texts = {
        name: np.char.add("v", ids.astype(str))
        for name, ids in (("shop", shop), ("user", user), ("id", np.arange(rows)))
    }
    project.write("a.csv", pa.table(texts | {"y": label, "by_user": rng.random(6_000)[user] < 0.5}))

    def run(categories, label="y", **columns):
        train = {"rounds": 20, "early_stopping": 0, "categories": categories}
        return project.inline(ingest={"files": "a.csv"}, columns={"label": label, **columns}, train=train)

    assert run("auto", features="shop").metrics["auc"] > run("top", features="shop").metrics["auc"] + 0.1
    # Had a row seen its own label, or its group's, the model would be sure of itself and wrong.
    for job in (run("target", features=["id", "user"]), run("target", "by_user", features="user", group="user")):
        assert job.metrics["auc"] == pytest.approx(0.5, abs=0.04)
        assert job.metrics["log_loss"] == pytest.approx(np.log(2), abs=0.005)


def test_a_sample_takes_whole_groups_and_spares_the_test_split(project):
    full, job = project.inline(), project.inline(train={"rounds": 5, "sample": {"fraction": 0.3}})
    examples = examples_of(job)
    taken = job.shards[0]["customer"].take(
        Selected(job.store, examples.assigned_shards[0], examples.selection, TRAIN).rows
    )
    assert (
        len(taken)
        == job.rows.train - job.rows.sampled_out
        == pc.sum(pc.is_in(job.shards[0]["customer"], taken)).as_py()
    )
    assert len(taken) == pytest.approx(0.3 * job.rows.train, rel=0.2)
    counts = [
        sum(cell["rows"] for cell in each.output(TrainOutput).evaluation.splits["test"].charts["confusion"])
        for each in (full, job)
    ]
    assert (counts, full.rows.sampled_out) == ([full.rows.test] * 2, 0)


class WatchingAThird(RecordingExecutor):
    def fit(self, shape):
        return super().fit(shape)._replace(watched_fraction=1 / 3)


@pytest.mark.parametrize("task", ["binary", "ranking"])
def test_watching_fewer_valid_rows_changes_the_curve_but_neither_the_trees_nor_the_metrics(project, task):
    split = {"fractions": {"train": 0.5, "valid": 0.4, "test": 0.1}}
    project.write("data.csv", customers().append_column("market", pa.array(np.arange(3_000) // 300)))
    split |= {"method": "balanced"}
    settings = {
        "task": task,
        "columns": TASKS[task] | {"group": "market"},
        "train": {"rounds": 5, "early_stopping": 0},
        "split": split,
    }
    full, job = project.inline(**settings), project.inline(executor=WatchingAThird, **settings)
    examples = examples_of(job)
    watched = Selected(job.store, examples.assigned_shards[0], examples.selection, VALID)
    assert len(watched.rows) == pytest.approx(job.rows.valid / 3, rel=0.25)
    assert task != "ranking" or set(watched.query_sizes) == {10}
    assert job.stretches[0].metrics != full.stretches[0].metrics
    assert job.measured == full.measured


def test_sampled_negatives_keep_probabilities_calibrated(project):
    project.write("data.csv", table := customers(30_000))
    job = project.inline(train={"rounds": 60, "sample": {"negatives": 0.2}, "params": {"num_leaves": 7}})
    positive = pc.mean(pc.equal(table["left"], "yes")).as_py()
    assert job.rows.sampled_out == pytest.approx(0.8 * (1 - positive) * job.rows.train, rel=0.05)
    assert scores(job.model, table).mean() == pytest.approx(positive, abs=0.015)


def test_the_positive_class_is_the_one_named(project):
    usual, flipped = project.inline(), project.inline(columns=TASKS["binary"] | {"positive": "no"})
    assert np.median(np.abs(scores(usual.model) + scores(flipped.model) - 1)) < 1e-6
    assert set(shardwise.load_model(flipped.model).predict(customers(50))["prediction"].to_pylist()) == {"yes", "no"}


def test_data_with_nothing_to_split_on_gives_the_constant_model(project):
    project.write("a.csv", "x,y\n" + "".join(f"1,{n % 4 == 0}\n" for n in range(400)))
    job = project.inline(ingest={"files": "a.csv"}, columns={"label": "y"})
    measured = job.output(TrainOutput).evaluation.splits["test"]
    assert measured.metrics == pytest.approx(measured.baseline)


def test_the_curve_ends_with_the_rounds_though_an_earlier_run_went_further(project):
    job = project.inline(train={"rounds": 5})
    longer = job.output(TrainOutput).curve
    job.config = job.config.model_copy(update={"train": job.config.train.model_copy(update={"rounds": 3})})
    job.go_through(["train"])
    assert len(job.stretches) == 1
    assert job.output(TrainOutput).curve == {name: values[:3] for name, values in longer.items()}


@pytest.mark.parametrize("seed", range(4))
def test_an_unlucky_draw_of_features_ends_nothing_and_resumes_exactly(project, seed):
    rare = {f"rare{n}": f"_line = {n + 2}" for n in range(6)} | {f"few{n}": f"_line % 500 = {n}" for n in range(6)}
    params = {"feature_fraction": 0.3, "bagging_fraction": 0.8, "bagging_freq": 2, "seed": seed}
    train = {"rounds": 30, "early_stopping": 0, "params": params}
    setup = {"transform": {"derive": rare}, "columns": {"label": "left", "features": ["age", *rare]}}
    unbroken = project.inline(train=train, **setup)
    assert unbroken.output(TrainOutput).rounds == 30
    resumed = project.inline(executor=FORGETFUL, train=train | {"checkpoint_seconds": 0}, **setup)
    np.testing.assert_allclose(scores(resumed.model), scores(unbroken.model), rtol=0, atol=1e-9)
    cramped = project.inline(executor=Cramped, train=train | {"checkpoint_seconds": 0}, **setup)
    np.testing.assert_allclose(scores(cramped.model), scores(unbroken.model), rtol=0, atol=1e-9)
