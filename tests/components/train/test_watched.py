"""The valid rows' scores come from the booster where it has them, and are the predicted ones to the last bit."""

from functools import partial

import numpy as np
import pyarrow as pa
import pytest

from shardwise.components.evaluate.scoring import score_shard
from shardwise.components.train import watched
from tests.support.inline import RecordingExecutor
from tests.support.project import TASKS, customers

FORGETFUL = partial(RecordingExecutor, forgetful=True)
TO_THE_END = {"rounds": 12, "early_stopping": 0}


def scoring_units(job):
    return [unit for unit in job.ran if unit.function is score_shard]


def assert_as_predicted(job):
    """Artifacts are named by their content."""
    for unit in scoring_units(job):
        assert job.executor.run_one(unit) == score_shard(job.store, **unit.arguments, threads=1)


@pytest.mark.parametrize(
    ("task", "train"),
    [
        ("binary", {"categories": "top"}),
        ("binary", {"metric": "auc", "categories": "target"}),
        ("multiclass", {"params": {"objective": "multiclassova", "zero_as_missing": True}}),
        ("regression", {"params": {"objective": "regression_l1"}}),
        ("regression", {"params": {"min_gain_to_split": 1e9}}),
        ("ranking", {"params": {"feature_fraction": 0.5}}),
    ],
)
def test_the_booster_has_them_for_its_last_round(project, task, train):
    odd = np.random.default_rng(0).choice([np.inf, -np.inf, np.nan, 0, 1e-36, 1], 3_000)
    project.write("data.csv", customers().append_column("odd", pa.array(odd)))
    columns = TASKS[task] | {"features": ["age", "spend", "city", "customer", "odd"]}
    job = project.inline(task=task, columns=columns, shard={"size": "100KB"}, train=TO_THE_END | train)
    assert sum(len(unit.context["known"].scores) for unit in scoring_units(job)) == job.rows.valid
    assert_as_predicted(job)


def test_a_resumed_booster_has_them_too(project):
    job = project.inline(executor=FORGETFUL, train={"rounds": 4, "checkpoint_seconds": 0})
    assert scoring_units(job)[0].context["known"]
    assert_as_predicted(job)


def test_rows_that_were_not_all_watched_are_predicted(project):
    assert_as_predicted(project.inline(train={"rounds": 4, "sample": {"negatives": 0.5}}))


@pytest.mark.parametrize(
    "train",
    [
        TO_THE_END | {"params": {"boosting": "dart"}},
        TO_THE_END | {"params": {"enable_bundle": True}},
        TO_THE_END | {"params": {"sigmoid": 0.123456789}},
        {"rounds": 60, "early_stopping": 3, "params": {"learning_rate": 0.5}},
    ],
    ids=["rescaled trees", "bundles", "a rounded parameter", "an earlier round"],
)
def test_none_are_taken_where_they_might_differ(project, train):
    assert scoring_units(project.inline(train=train))[0].context["known"] is None


def test_none_are_taken_of_too_many(project, monkeypatch):
    monkeypatch.setattr(watched, "MOST_SCORES", 500)  # Some 300 rows of three classes have more.
    assert scoring_units(project.inline(task="multiclass", train=TO_THE_END))[0].context["known"] is None
