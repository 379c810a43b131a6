"""Parameters and data on which LightGBM's own answers need care."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import sklearn.metrics as sk

import shardwise
from shardwise.flows.stages.outputs import TrainOutput
from tests.support.project import RecordingExecutor, linear, scores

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
