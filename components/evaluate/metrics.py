"""Exact, weighted metrics over more rows than memory holds, and the data for their charts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardwise.artifacts import Artifact, Store
from shardwise.components import sql
from shardwise.components.tables import Vector, run_starts
from shardwise.components.validate.target import Target
from shardwise.records import Record

NDCG_DEPTH = 10
REPORTED_DEPTHS = (1, 3, 5, 10)
_BASELINE = "baseline "
_CHART_POINTS = 200


class Measured(Record):
    metrics: dict[str, float]
    baseline: dict[str, float]
    charts: dict[str, list[dict[str, Any]]]


def chosen_classes(scores: Vector) -> Vector:
    """Return each row's likeliest class, from the positive class's probability or from every class's."""
    return (scores > 0.5).astype(np.int64) if scores.ndim == 1 else scores.argmax(1)


def row_terms(target: Target, labels: Vector, scores: Vector, weights: Vector, prior: Vector) -> dict[str, Vector]:
    constant = np.broadcast_to(prior if scores.ndim == 2 else prior[-1], scores.shape)
    terms = {"weight": weights, "label": labels, "score": scores if scores.ndim == 1 else chosen_classes(scores)}
    for prefix, predicted in (("", scores), (_BASELINE, constant)):
        if not target.classes:
            terms |= {f"{prefix}mse": (predicted - labels) ** 2, f"{prefix}mae": np.abs(predicted - labels)}
            continue
        if predicted.ndim == 1:
            of_truth = np.where(labels == 1, predicted, 1 - predicted)
        else:
            of_truth = predicted[np.arange(len(labels)), labels.astype(np.intp)]
        tiny = np.finfo(np.float64).eps
        terms[f"{prefix}log_loss"] = -np.log(of_truth.clip(tiny, 1 - tiny))
        terms[f"{prefix}accuracy"] = (chosen_classes(predicted) == labels).astype(np.float64)
    return terms


def ndcg_terms(labels: Vector, scores: Vector, weights: Vector, sizes: Vector, gains: Vector) -> dict[str, Vector]:
    """Return each query's NDCG at every depth.

    Rows with equal scores share their mean gain, so that the order in the file earns nothing. A query with
    no relevant row counts as 1, as in LightGBM. A query's weight is the mean of its rows'.
    """
    starts, queries = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(sizes)), sizes)
    ranks, row_gains = np.arange(len(labels)) - starts[queries], gains[labels.astype(np.intp)]

    def discounted(by: Vector) -> Vector:
        order = np.lexsort((-by, queries))
        ties = np.union1d(starts, run_starts(by[order]))
        lengths = np.diff(ties, append=len(order))
        shared = np.repeat(np.add.reduceat(row_gains[order], ties) / lengths, lengths) / np.log2(ranks + 2)
        by_depth = np.zeros((len(sizes), NDCG_DEPTH))
        by_depth[queries[ranks < NDCG_DEPTH], ranks[ranks < NDCG_DEPTH]] = shared[ranks < NDCG_DEPTH]
        return by_depth.cumsum(1)

    ideal = discounted(row_gains)
    terms = {"weight": np.add.reduceat(weights, starts) / sizes}
    for prefix, by in (("", scores), (_BASELINE, np.zeros(len(scores)))):
        ratios = np.divide(discounted(by), ideal, out=np.ones_like(ideal), where=ideal > 0)
        terms |= {f"{prefix}ndcg@{depth + 1}": ratios[:, depth].copy() for depth in range(NDCG_DEPTH)}
    return terms


def measure_split(store: Store, terms: Sequence[Artifact], target: Target) -> Measured:
    with sql.spilling(store) as connection:
        connection.read_parquet(sql.paths(store, terms)).create_view("terms")

        def rows(statement: str) -> list[dict[str, Any]]:
            found: list[dict[str, Any]] = connection.sql(statement).to_arrow_table().to_pylist()
            return found

        means = rows("SELECT fsum(COLUMNS(*) * weight) / fsum(weight) FROM terms HAVING sum(weight) > 0")
        if not means:
            return Measured(metrics={}, baseline={}, charts={})
        mean = dict(zip(connection.table("terms").columns, means[0].values(), strict=True))
        own, constant = (
            {name.removeprefix(p): v for name, v in mean.items() if name.startswith(p)} for p in ("", _BASELINE)
        )
        charts: dict[str, list[dict[str, Any]]] = {}
        if target.task == "ranking":
            names = [f"ndcg@{depth}" for depth in REPORTED_DEPTHS]
            depths = range(1, NDCG_DEPTH + 1)
            charts["ndcg"] = [{"k": k, "model": own[f"ndcg@{k}"], "baseline": constant[f"ndcg@{k}"]} for k in depths]
        elif target.task == "regression":
            [spread] = rows(
                f"SELECT fsum(weight * (label - ({mean['label']!r})::DOUBLE) ^ 2) / fsum(weight) AS v FROM terms"
            )
            names = ["rmse", "mae", "r2"] if spread["v"] > 0 else ["rmse", "mae"]
            for values in (own, constant):
                values |= {"rmse": values["mse"] ** 0.5, "r2": 1 - values["mse"] / (spread["v"] or 1)}
            charts["residuals"] = rows(_RESIDUALS)
        else:
            names = ["log_loss", "accuracy"]
            chosen = "score > 0.5" if target.task == "binary" else "score"
            charts["confusion"] = rows(_CONFUSION.format(chosen=chosen))
        if target.task == "binary" and 0 < mean["label"] < 1:
            points = rows(_THRESHOLDS)
            names.insert(0, "auc")
            own["auc"], constant["auc"] = sum(point.pop("area") for point in points), 0.5
            charts["thresholds"], charts["calibration"] = points, rows(_CALIBRATION)
    return Measured(metrics={n: own[n] for n in names}, baseline={n: constant[n] for n in names}, charts=charts)


_RESIDUALS = "SELECT score AS predicted, label - score AS residual FROM terms ORDER BY hash(score, label) LIMIT 1000"
_CONFUSION = """SELECT label::INT AS actual, ({chosen})::INT AS predicted, count(*) AS rows FROM terms
    GROUP BY ALL ORDER BY rows DESC, actual, predicted LIMIT 2500"""
_CALIBRATION = """SELECT sum(score * weight) / sum(weight) AS predicted, sum(label * weight) / sum(weight) AS observed,
    count(*) AS rows FROM terms WHERE weight > 0 GROUP BY least(floor(score * 20), 19) ORDER BY predicted"""
# The ROC curve at every distinct score. Its trapezoids are summed exactly; only the chart's points are thinned.
_THRESHOLDS = f"""WITH steps AS (
        SELECT score, fsum(weight * label) AS hits, fsum(weight * (1 - label)) AS alarms FROM terms
        WHERE weight > 0 GROUP BY score),
    totals AS (SELECT fsum(weight * label) AS positives, fsum(weight * (1 - label)) AS negatives FROM terms),
    walk AS (SELECT *, sum(hits) OVER falling AS hit, sum(alarms) OVER falling AS alarmed FROM steps
        WINDOW falling AS (ORDER BY score DESC ROWS UNBOUNDED PRECEDING))
    SELECT min(score) AS threshold, max(hit / positives) AS recall, max(alarmed / negatives) AS false_positive_rate,
        max(hit) / (max(hit) + max(alarmed)) AS precision,
        fsum(alarms * (hit - hits / 2) / positives / negatives) AS area
    FROM walk, totals GROUP BY ceil({_CHART_POINTS / 2} * (hit / positives + alarmed / negatives))
    ORDER BY threshold DESC"""
