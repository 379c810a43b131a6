"""Thresholds and calibration: fitted without the test rows, kept in the model folder, and used by `predict`."""

import json

import numpy as np
import pyarrow.compute as pc
import pytest
import sklearn.metrics as sk
from scipy.special import expit, logit

import shardwise
from shardwise.components.evaluate.deciding import fit_decision
from shardwise.config.sections.train import ThresholdGoal
from tests.support.project import linear

RNG = np.random.default_rng(0)
SCORES, WEIGHTS = RNG.uniform(0.01, 0.99, 600).round(2), RNG.uniform(0.5, 2, 600)
LABELS = RNG.random(600) < SCORES**2
COSTS = {"false_positive": 1, "false_negative": 6}


def merit(goal, threshold):
    flagged = threshold <= SCORES
    hits, alarms, misses = (WEIGHTS[rows].sum() for rows in (flagged & LABELS, flagged & ~LABELS, ~flagged & LABELS))
    precision, recall = hits / (hits + alarms), hits / (hits + misses)
    merits = {
        "recall": recall >= 0.8,
        "precision": recall * (precision >= 0.7),
        "cost": -(alarms + 6 * misses),
        "f1": precision * recall / (precision + recall),
    }
    return merits[goal]


@pytest.mark.parametrize(("name", "value"), [("recall", 0.8), ("precision", 0.7), ("cost", COSTS), ("f1", None)])
def test_the_threshold_is_the_one_that_trying_all_would_find(scored, name, value):
    rows = scored.held_out(SCORES, label=LABELS, weight=WEIGHTS, cuts=[100, 350])
    decided = fit_decision(scored.store, [rows], False, ThresholdGoal(**{name: value}) if value else name)
    best = max(np.unique(SCORES), key=lambda threshold: (merit(name, threshold), threshold))
    assert (decided.decision.threshold, decided.meets_goal) == (best, True)


def test_calibration_undoes_a_known_distortion(scored):
    rng = np.random.default_rng(0)
    chances = rng.beta(1, 4, 40_000)
    rows = scored.held_out(expit(2 * logit(chances) + 3), label=rng.random(len(chances)) < chances, cuts=[9_000])
    calibration = fit_decision(scored.store, [rows], True, None).decision.calibration
    assert (calibration.slope, calibration.intercept) == pytest.approx((0.5, -1.5), abs=0.03)


def rare(rows=6_000):
    return linear(rows, y=lambda _, a, b, noise: 2 * a + b + 2 * noise > 3.5)


def test_predict_gives_what_was_measured_and_weighted_classes_are_calibrated(project):
    weighted = {"rounds": 30, "early_stopping": 0, "params": {"scale_pos_weight": 10, "num_leaves": 6}}
    split = {"fractions": {"train": 0.5, "valid": 0.25, "test": 0.25}}
    bent = project.fit(rare(), split=split, train=weighted, evaluate={"metrics": ["calibration_error"]})
    assert "`train.calibrate: true`" in bent.finding("uncalibrated").message

    job = project.fit(rare(), split=split, train=weighted | {"calibrate": True, "threshold": {"recall": 0.8}})
    assert job.codes == set()
    assert job.metrics["calibration_error"] < 0.05 < 0.15 < bent.metrics["calibration_error"]
    assert job.metrics["auc"] == pytest.approx(bent.metrics["auc"])
    assert 0.8 <= job.measured["valid"].metrics["recall"] < 0.83

    rows = job.exported.filter(pc.field("_split") == "test")
    predicted = shardwise.load_model(job.model).predict(rows, explain=True).to_pandas()
    assert predicted["prediction"].equals(predicted["probability"] >= job.results.threshold)
    assert sk.f1_score(rows["y"], predicted["prediction"]) == pytest.approx(job.metrics["f1"])
    assert sk.log_loss(rows["y"], predicted["probability"]) == pytest.approx(job.metrics["log_loss"])
    contributions = predicted.drop(columns=["prediction", "probability"])
    np.testing.assert_allclose(expit(contributions.sum(axis=1)), predicted["probability"])

    formats = [json.loads((each.model / "shardwise.json").read_text())["format"] for each in (bent, job)]
    assert formats == [1, 2]
    assert f"{job.results.threshold:.4g}" in (job.model / "README.md").read_text()


@pytest.mark.parametrize(
    ("goal", "words"),
    [({"precision": 0.99}, "No threshold reaches"), ({"cost": {"false_positive": 99, "false_negative": 1}}, "no row")],
)
def test_a_goal_out_of_reach_is_pointed_out(project, goal, words):
    table = linear(y=lambda _, a, b, noise: a + 4 * noise > 3)
    job = project.fit(table, train={"rounds": 3, "threshold": goal, "params": {"num_leaves": 2}})
    assert words in job.finding("threshold_unmet").message
