"""Every metric and its baseline, against scikit-learn or plain arithmetic: with weights, ties and uneven shards."""

from itertools import permutations

import numpy as np
import pytest
import sklearn.metrics as sk

from shardwise.components import distribution
from shardwise.components.evaluate.decision import Decision
from shardwise.metrics.table import names_for

ROWS, CUTS = 900, [1, 250, 600]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_exact(measured, task, reference, scores, constant):
    """`reference` gives all of the task's metrics, so that none can be added without a check."""
    expected = reference(scores)
    assert {name.partition("@")[0] for name in expected} == {name.partition("@")[0] for name in names_for(task)}
    assert measured.metrics == pytest.approx(expected, rel=0, abs=1e-9)
    assert measured.baseline == pytest.approx(reference(constant), rel=0, abs=1e-9)


def calibration_error(promised, came_true, weights):
    tenths = np.minimum(np.floor(promised * 10), 9)
    return sum(abs((weights * (promised - came_true))[tenths == tenth].sum()) for tenth in range(10)) / weights.sum()


def test_binary(scored, rng, monkeypatch):
    monkeypatch.setattr(distribution, "_BATCH_VALUES", 16)  # The curve then comes in pieces, as a long one does.
    scores, weights = rng.uniform(0.01, 0.99, ROWS).round(2), rng.integers(0, 4, ROWS) * 0.7
    labels = rng.random(ROWS) < scores**2

    def reference(scores):
        rows, flagged = {"sample_weight": weights}, scores >= 0.3
        chosen = flagged if np.ptp(scores) else scores > 0.5  # A constant's accuracy is that of the commoner class.
        return {
            "auc": sk.roc_auc_score(labels, scores, **rows),
            "average_precision": sk.average_precision_score(labels, scores, **rows),
            "log_loss": sk.log_loss(labels, scores, **rows),
            "brier": sk.brier_score_loss(labels, scores, **rows),
            "calibration_error": calibration_error(scores, labels, weights),
            "accuracy": sk.accuracy_score(labels, chosen, **rows),
            "precision": sk.precision_score(labels, flagged, **rows),
            "recall": sk.recall_score(labels, flagged, **rows),
            "f1": sk.f1_score(labels, flagged, **rows),
        }

    rows = {"label": labels, "weight": weights, "cuts": CUTS, "prior": (0.65, 0.35)}
    measured = scored.measure("binary", names_for("binary"), scores, decision=Decision(threshold=0.3), **rows)
    assert_exact(measured, "binary", reference, scores, np.full(ROWS, 0.35))


def test_rows_without_a_positive_define_no_recall(scored):
    measured = scored.measure("binary", names_for("binary"), np.linspace(0.1, 0.9, 50), label=np.zeros(50))
    assert set(measured.metrics) == {"log_loss", "brier", "calibration_error", "accuracy"}


def test_multiclass_with_a_class_that_never_occurs(scored, rng):
    votes, weights = rng.integers(1, 6, (ROWS, 4)) * [1, 1, 1, 0.01], rng.uniform(0.1, 3, ROWS)
    scores, labels = votes / votes.sum(1, keepdims=True), (votes[:, :3] + rng.normal(0, 2, (ROWS, 3))).argmax(1)
    prior = (0.3, 0.45, 0.24, 0.01)

    def reference(scores):
        rows, chosen = {"sample_weight": weights}, scores.argmax(1)
        macro = {"average": "macro", "zero_division": 0, **rows}
        return {
            "log_loss": sk.log_loss(labels, scores, labels=range(4), **rows),
            "brier": np.average(((scores - np.eye(4)[labels]) ** 2).sum(1), weights=weights),
            "calibration_error": calibration_error(scores.max(1), chosen == labels, weights),
            "accuracy": sk.accuracy_score(labels, chosen, **rows),
            "precision": sk.precision_score(labels, chosen, **macro),
            "recall": sk.recall_score(labels, chosen, **macro),
            "f1": sk.f1_score(labels, chosen, **macro),
        }

    rows = {"label": labels, "weight": weights, "cuts": CUTS, "prior": prior}
    measured = scored.measure("multiclass", names_for("multiclass"), scores, **rows)
    assert_exact(measured, "multiclass", reference, scores, np.tile(prior, (ROWS, 1)))


def test_regression(scored, rng):
    scores, weights = rng.lognormal(1, 0.5, ROWS).round(1), rng.uniform(0.1, 3, ROWS)
    labels, low, high = rng.poisson(scores) + 1, scores.round(), 2 * scores.round()

    def reference(predicted):
        (scores, low, high), rows = predicted, {"sample_weight": weights}
        losses = [sk.mean_pinball_loss(labels, each, alpha=level, **rows) for each, level in ((low, 0.2), (high, 0.9))]
        return {
            "rmse": sk.root_mean_squared_error(labels, scores, **rows),
            "mae": sk.mean_absolute_error(labels, scores, **rows),
            "r2": sk.r2_score(labels, scores, **rows),
            "mape": sk.mean_absolute_percentage_error(labels, scores, **rows),
            "poisson_deviance": sk.mean_poisson_deviance(labels, scores, **rows),
            "gamma_deviance": sk.mean_gamma_deviance(labels, scores, **rows),
            "tweedie_deviance": sk.mean_tweedie_deviance(labels, scores, power=1.3, **rows),
            "pinball": np.mean(losses),
            "pinball@0.9": losses[1],
            "coverage": np.average((low <= labels) & (labels <= high), weights=weights),
            "coverage@0.2": np.average(labels <= low, weights=weights),
        }

    rows = {"label": labels, "weight": weights, "cuts": CUTS, "prior": (4,), "quantiles": [low, high], "usual": (2, 7)}
    definitions = {"levels": (0.2, 0.9), "tweedie_power": 1.3}
    measured = scored.measure("regression", reference([scores, low, high]), scores, definitions=definitions, **rows)
    assert_exact(measured, "regression", reference, [scores, low, high], np.outer([4, 2, 7], np.ones(ROWS)))


def test_labels_of_zero_count_in_deviances_but_have_no_percentage(scored):
    labels, scores = [0, 2, 0, 4], np.array([0.5, 1, 2, 5])
    measured = scored.measure("regression", ["mape", "poisson_deviance", "tweedie_deviance"], scores, label=labels)
    assert measured.metrics == pytest.approx(
        {
            "mape": (1 / 2 + 1 / 4) / 2,
            "poisson_deviance": sk.mean_poisson_deviance(labels, scores),
            "tweedie_deviance": sk.mean_tweedie_deviance(labels, scores, power=1.5),
        }
    )


def test_r2_keeps_its_digits_on_labels_far_from_zero(scored, rng):
    labels = 1.7e9 + rng.normal(size=ROWS)
    scores = labels + rng.normal(0, 0.5, ROWS)
    measured = scored.measure("regression", ["r2"], scores, label=labels, cuts=CUTS)
    assert measured.metrics["r2"] == pytest.approx(sk.r2_score(labels, scores), abs=1e-9)


def test_ranking_is_the_mean_over_every_order_of_a_tie(scored, rng):
    sizes = rng.integers(2, 6, 40)
    query, ends = np.repeat(np.arange(len(sizes)), sizes), np.cumsum(sizes)
    labels, scores = rng.choice(4, len(query), p=[0.6, 0.2, 0.1, 0.1]), rng.integers(0, 3, len(query)) / 2
    weights, gains = rng.uniform(0.1, 3, len(query)), np.array([0, 1, 3, 7])

    def of_query(labels, scores):
        if not labels.any():
            return 1, 1, 0
        orders = [list(order) for order in permutations(range(len(labels))) if all(np.diff(scores[[*order]]) <= 0)]
        ranks = [np.flatnonzero(labels[order]) + 1 for order in orders]
        precisions = [sum(found / rank for found, rank in enumerate(each, 1) if rank <= 3) for each in ranks]
        return (
            sk.ndcg_score([gains[labels]], [scores], k=3),
            np.mean(precisions) / min(3, np.count_nonzero(labels)),
            np.mean([1 / each[0] for each in ranks]),
        )

    def reference(scores):
        queries = np.split(np.arange(len(query)), ends[:-1])
        by_query = [of_query(labels[rows], scores[rows]) for rows in queries]
        means = np.average(by_query, axis=0, weights=[weights[rows].mean() for rows in queries])
        return dict(zip(["ndcg@3", "map@3", "mrr"], means, strict=True))

    rows = {"label": labels, "weight": weights, "query": query, "block": query, "cuts": ends[[0, 17]]}
    measured = scored.measure(
        "ranking", ["ndcg@3", "map@3", "mrr"], scores, definitions={"gains": (0, 1, 3, 7)}, **rows
    )
    assert_exact(measured, "ranking", reference, scores, np.zeros(len(query)))


def test_a_metric_that_the_rows_do_not_define_is_left_out(scored):
    one_class = scored.measure("binary", ["auc", "average_precision", "brier"], [0.1, 0.3], label=[0, 0], seed=0)
    one_value = scored.measure("regression", ["r2", "mae"], [1.0, 2.0], label=[0.1, 0.1], seed=0)
    assert (list(one_class.metrics), list(one_value.metrics)) == (["brier"], ["mae"])
