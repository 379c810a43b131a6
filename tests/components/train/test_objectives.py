"""Parameters and data on which LightGBM's own answers need care."""

from functools import partial

import lightgbm as lgb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import sklearn.metrics as sk

import shardwise
from shardwise.flows.stages.outputs import TrainOutput
from tests.support.inline import RecordingExecutor
from tests.support.project import linear, scores

FORGETFUL = partial(RecordingExecutor, forgetful=True)


@pytest.mark.parametrize("seconds", [60, 0])
def test_early_stopping_on_r2_keeps_the_rounds_that_the_loss_would(project, seconds):
    by_loss = project.fit(linear(), train={})
    by_r2 = project.fit(linear(), train={"params": {"metric": "r2"}, "checkpoint_seconds": seconds})
    assert by_r2.output(TrainOutput).rounds == by_loss.output(TrainOutput).rounds == 45


def test_one_against_all_gives_probabilities_that_add_up(project):
    table = linear(y=lambda _, a, b, noise: np.array(list("pqr"))[np.digitize(a + 0.5 * noise, [0, 1.2])])
    job = project.fit(table, train={"params": {"objective": "multiclassova", "is_unbalance": True}})
    rows = job.exported.filter(pc.field("_split") == "test")
    shares = scores(job.model, rows)
    np.testing.assert_allclose(shares.sum(1), 1)
    assert job.metrics["log_loss"] == pytest.approx(sk.log_loss(rows["y"], shares))


def test_a_random_forest_s_contributions_add_up_to_its_prediction(project):
    params = {"boosting": "rf", "bagging_fraction": 0.7, "bagging_freq": 1}
    job = project.fit(linear(), train={"rounds": 30, "early_stopping": 0, "params": params})
    explained = shardwise.load_model(job.model).predict(linear(50), explain=True).to_pandas()
    np.testing.assert_allclose(explained.drop(columns="prediction").sum(axis=1), explained["prediction"])


def test_one_hot_columns_that_meet_in_one_row_resume_exactly(project):
    rng = np.random.default_rng(0)
    ones = np.eye(10, dtype=int)[rng.integers(0, 10, 12_000)]
    ones[0] = [1, 1, *[0] * 8]
    labels = ones @ (3 * rng.normal(size=10)) + rng.normal(size=12_000)
    table = pa.table({f"x{index}": ones[:, index] for index in range(10)} | {"y": labels})
    setup = {"split": {"method": "given", "test": "_line > 11000"}, "train": {"rounds": 12, "early_stopping": 0}}
    unbroken = project.fit(table, **setup)
    resumed = project.fit(table, executor=FORGETFUL, overrides={"train.checkpoint_seconds": 0}, **setup)
    np.testing.assert_allclose(scores(resumed.model, table), scores(unbroken.model, table), rtol=0, atol=1e-9)


def test_new_binning_code_means_new_boosting(project, monkeypatch):
    from shardwise import fingerprints

    def first_stretch():
        return next(unit.fingerprint for unit in project.fit(linear()).ran if unit.name == "boosting from round 0")

    before, versions = first_stretch(), fingerprints._versions
    monkeypatch.setitem(versions, "bin_examples", versions["bin_examples"]._replace(number=99))
    assert first_stretch() != before


def policies(rows=4_000):
    years = np.random.default_rng(1).uniform(0.05, 2, rows)
    claims = np.random.default_rng(2).poisson(np.exp(linear(rows)["a"].to_numpy() / 2) * years)
    return linear(rows, years=years, y=claims)


@pytest.mark.parametrize("objective", ["poisson", "tweedie"])
def test_exposure_is_an_offset_of_its_logarithm(project, objective):
    params = {"objective": objective, "boost_from_average": False, "num_leaves": 5, "num_threads": 1}
    train = {"rounds": 15, "early_stopping": 0, "params": params}
    job = project.fit(policies(), columns={"label": "y", "exposure": "years"}, train=train)
    rows = job.exported.to_pandas()
    train, test = (rows[rows["_split"] == name] for name in ("train", "test"))
    data = lgb.Dataset(train[["a", "b"]], train["y"], init_score=np.log(train["years"]))
    expected = lgb.train(params | {"verbosity": -1}, data, 15).predict(test[["a", "b"]]) * test["years"]
    np.testing.assert_allclose(scores(job.model, test)[:, 0], expected, rtol=1e-5)

    deviance = partial(sk.mean_tweedie_deviance, test["y"], power=1 if objective == "poisson" else 1.5)
    constant = train["y"].sum() / train["years"].sum() * test["years"]
    assert job.results.headline == f"{objective}_deviance"
    assert job.metrics[job.results.headline] == pytest.approx(deviance(expected), rel=1e-5)
    assert job.measured["test"].baseline[job.results.headline] == pytest.approx(deviance(constant), rel=0.01)


def test_a_row_without_exposure_is_bad_in_training_and_gets_no_prediction(project):
    project.write("d.csv", project.write("d.csv", policies()).read_text() + "0,0,1,0\n0,0,1,\n")
    job = project.inline(
        ingest={"files": "d.csv", "bad_rows": {"max": 2}},
        columns={"label": "y", "exposure": "years"},
        train={"rounds": 3, "params": {"objective": "poisson"}},
    )
    assert [(row["line"], row["column"]) for row in job.bad_rows] == [(4_002, "years"), (4_003, "years")]
    project.write("new.csv", "a,b,years\n0,0,1\n0,0,3\n0,0,\n")
    predicted, warnings = project.predict(job.model, "new.csv")
    one, three, unknown = predicted["prediction"].to_pylist()
    assert (three, unknown) == (pytest.approx(3 * one), None)
    assert "'years' is missing or negative" in "".join(warnings)


def test_a_monotone_feature_is_found_by_name_behind_an_encoded_one(project):
    table = linear(
        shop=lambda rng, *_: np.char.add("s", rng.integers(0, 9, 4_000).astype(str)),
        y=lambda _, a, b, noise: np.sin(3 * a) + a + np.sin(3 * b) + 0.2 * noise,
    )
    train = {"rounds": 30, "categories": "target", "monotone": {"a": "increasing"}}
    job = project.fit(table, columns={"label": "y", "features": ["shop", "b", "a"]}, train=train)
    line, level, shop = np.linspace(-3, 3, 200), np.zeros(200), ["s1"] * 200
    along_a, along_b = (
        np.diff(scores(job.model, pa.table({"a": a, "b": b, "shop": shop}))[:, 0])
        for a, b in ((line, level), (level, line))
    )
    assert along_a.min() >= 0 > along_b.min()
    assert along_a.sum() > 2


def test_quantiles_never_cross_and_are_judged_as_predicted(project):
    levels = [0.1, 0.49, 0.51, 0.9]
    job = project.fit(linear(), train={"rounds": 40, "quantiles": levels, "params": {"learning_rate": 0.2}})
    rows = job.exported.filter(pc.field("_split") == "test").to_pandas()
    predicted = shardwise.load_model(job.model).predict(rows).to_pandas()
    assert list(predicted) == ["prediction", *(f"prediction_q{level}" for level in levels)]
    assert (np.diff(predicted.drop(columns="prediction"), axis=1) >= 0).all()
    for level in levels:
        loss = sk.mean_pinball_loss(rows["y"], predicted[f"prediction_q{level}"], alpha=level)
        assert job.metrics[f"pinball@{level}"] == pytest.approx(loss)
    is_covered = rows["y"].between(predicted["prediction_q0.1"], predicted["prediction_q0.9"])
    assert (job.results.headline, job.metrics["coverage"]) == ("pinball", pytest.approx(is_covered.mean()))
    assert 0.7 < is_covered.mean() < 0.9


def test_a_quantile_objective_is_judged_as_one(project):
    job = project.fit(linear(), train={"rounds": 40, "params": {"objective": "quantile", "alpha": 0.8}})
    rows = job.exported.to_pandas()
    train, test = (rows[rows["_split"] == name] for name in ("train", "test"))
    loss = partial(sk.mean_pinball_loss, test["y"], alpha=0.8)
    assert (job.results.headline, job.metrics["pinball"]) == ("pinball", pytest.approx(loss(scores(job.model, test))))
    constant = np.full(len(test), train["y"].quantile(0.8))
    assert job.measured["test"].baseline["pinball"] == pytest.approx(loss(constant), rel=1e-3)


@pytest.mark.parametrize(
    ("task", "ours", "lightgbm"),
    [
        ("binary", "average_precision", {"metric": "average_precision"}),
        ("regression", "mape", {"metric": "mape"}),
        ("ranking", "map@3", {"metric": "map", "eval_at": 3}),
    ],
)
def test_early_stopping_follows_the_headline(project, task, ours, lightgbm):
    by_loss, by_headline, by_parameter = (
        project.inline(task=task, train={"early_stopping": 5} | train).output(TrainOutput).rounds
        for train in ({}, {"metric": ours}, {"params": lightgbm})
    )
    assert by_headline == by_parameter != by_loss


def test_weights_that_leave_one_class_are_named_as_the_cause(project):
    table = linear(y=lambda _, a, *__: a > 0, w=lambda _, a, *__: np.where(a > 0, 0, 2))
    with pytest.raises(shardwise.ShardwiseError, match="weight 0, but for those of the class 'false'"):
        project.fit(table, columns={"label": "y", "weight": "w"}, split={"folds": 2}, train={"calibrate": True})


@pytest.mark.parametrize(
    ("objective", "odd", "message"), [("poisson", -1, "labels are negative"), ("gamma", 0, "(?s)above 0.*tweedie")]
)
def test_a_label_that_the_objective_cannot_take_is_named(project, objective, odd, message):
    table = linear(400, y=lambda _, a, *__: np.where(a > 1, odd, np.exp(a)))
    with pytest.raises(shardwise.ShardwiseError, match=message):
        project.fit(table, train={"params": {"objective": objective}})
