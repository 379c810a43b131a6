"""A preset fills in what the config leaves out."""

from functools import partial

import numpy as np
import pyarrow as pa
import pytest

import shardwise
from shardwise.flows.stages.train.trials import trials_of
from tests.support.project import RecordingExecutor, linear, scores


def trial_for(rows, **train):
    config = shardwise.Config(ingest={"files": "d.csv"}, columns={"label": "y"}, train=train)
    [trial] = trials_of(config, "binary", [], rows)
    return trial


def test_without_a_preset_nothing_is_filled_in():
    trial = trial_for(10**8)
    assert (trial.params, trial.rounds, trial.counts_categories) == ({}, 300, True)


def test_fast_takes_fewer_rounds_of_more_rows():
    assert [trial_for(rows, preset="fast").rounds for rows in (10, 2_000_000, 10**9)] == [150, 60, 40]


def test_fast_counts_sampled_rows_and_makes_up_for_a_lower_rate():
    assert trial_for(10**8, preset="fast", sample={"fraction": 0.005}).rounds == 150
    assert [trial_for(10**8, preset="fast", params={"eta": rate}).rounds for rate in (0.7, 0.1, 0.01)] == [40, 140, 300]


def test_fast_does_not_mind_the_scale_of_the_weights(project):
    table = linear(w=np.full(4_000, 1e-3))
    assert project.fit(table, columns={"label": "y", "weight": "w"}, train={"preset": "fast"}).metrics["r2"] > 0.9


def test_a_key_that_is_given_wins_at_its_default_and_under_an_alias():
    trial = trial_for(10**9, preset="fast", rounds=300, params={"eta": 0.1})
    assert (trial.rounds, trial.params) == (300, {"eta": 0.1, "max_bin": 63, "max_delta_step": 2})


def test_fast_encodes_by_the_mean_alone_and_resumes_exactly(project):
    shops = np.random.default_rng(1).integers(0, 400, 4_000)
    table = linear(shop=np.char.add("s", shops.astype(str)), y=lambda rng, a, b, noise: a + shops % 7 + noise)
    train = {"preset": "fast", "rounds": 8}
    unbroken = project.fit(table, train=train)
    resumed = project.fit(
        table, executor=partial(RecordingExecutor, forgetful=True), train=train | {"checkpoint_seconds": 0}
    )
    assert "feature_names=a b shop\n" in (unbroken.model / "model.txt").read_text()
    assert (len(resumed.stretches), unbroken.metrics["r2"] > 0.6) == (8, True)
    np.testing.assert_allclose(scores(resumed.model, table), scores(unbroken.model, table), rtol=0, atol=1e-9)


def test_fast_does_not_overshoot_on_a_rare_class(project):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 60_000))
    table = pa.table({"a": a, "b": b, "y": rng.random(len(a)) < 1 / (1 + np.exp(7 - 1.5 * a))})
    fast, plain = (project.fit(table, train={"preset": name}).metrics for name in ("fast", "plain"))
    assert fast["log_loss"] < 1.05 * plain["log_loss"]


@pytest.mark.slow
def test_a_restart_can_take_up_a_preset_and_then_overrule_its_rounds(project):
    project.configure(train={"early_stopping": 0})
    assert shardwise.run("job.yaml").training.round == 300
    assert shardwise.restart(1, overrides={"train.preset": "fast"}).training.round == 150
    assert shardwise.restart(1, overrides={"train.preset": "plain"}).training.round == 300
    assert shardwise.run("job.yaml").run == 1
    assert shardwise.restart(1, overrides={"train.preset": "fast"}).training.round == 150
    assert shardwise.restart(1, overrides={"train.rounds": 300}).training.round == 300
