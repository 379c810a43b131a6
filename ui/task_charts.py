"""The charts that suit a model's task."""

from collections.abc import Mapping, Sequence

import streamlit as st

from shardwise.errors import spell_number
from shardwise.flows.stages.outputs import TrainOutput
from shardwise.ui import charts
from shardwise.ui.widgets import Rows, heading

_ACROSS = 3
_LETTERS_ACROSS, _MOST_LABELS = 40, 25  # of a confusion matrix


def show(trained: TrainOutput, curves: Mapping[str, Sequence[float | None]], *, is_weighted: bool) -> None:
    split, measured = next(reversed(trained.evaluation.splits.items()), (None, None))
    found = measured.charts if measured else {}
    if points := found.get("thresholds"):
        _thresholds(points, _own_point(found, trained.evaluation.results.threshold), str(split))
    panels = [(title, key, draw) for title, key, draw in _PANELS if found.get(key)]
    count = len(panels) + len(curves)
    cells = iter([cell for _ in range(0, count, _ACROSS) for cell in st.columns(max(2, min(_ACROSS, count)))])
    for title, key, draw in panels:
        with next(cells):
            heading(f"{title} ({split})")
            draw(found[key], trained.classes)
            if key == "confusion" and is_weighted:
                st.caption("These are rows, each counted once. Accuracy and the other metrics are weighted.")
    for metric, values in curves.items():
        with next(cells):
            heading("Learning curve")
            charts.learning_curves({"": values}, metric)


def _own_point(found: Mapping[str, Rows], threshold: float | None) -> Mapping[str, float]:
    """The curve is kept in steps, and the model's own threshold is seldom one of them."""
    if "classes" not in found:  # The first release kept only the curve, and had no other threshold than a half.
        return min(found["thresholds"], key=lambda point: abs(point["threshold"] - 0.5))
    negative, positive = found["classes"]
    return {
        "threshold": 0.5 if threshold is None else threshold,
        "precision": positive["precision"],
        "recall": positive["recall"],
        "false_positive_rate": 1 - negative["recall"],
    }


@st.fragment
def _thresholds(points: Rows, own: Mapping[str, float], split: str) -> None:
    heading(
        f"Precision and recall ({split})", "Slide to see what another threshold would give. The model keeps its own."
    )
    # The slider knows its steps by their labels, so of those that read alike it takes one.
    steps = {f"{point['threshold']:.4g}": point for point in (*points, own)}
    label = f"{own['threshold']:.4g}"
    chosen = steps[st.select_slider("Threshold", sorted(steps, key=float), label) if len(steps) > 1 else label]
    figures = (f"{name.replace('_', ' ')} {spell_number(chosen[name])}" for name in chosen if name != "threshold")
    st.text(f"From a probability of {chosen['threshold']:.4g}: {', '.join(figures)}")
    left, right = st.columns(2)
    with left:
        chance = [{"recall": end, "precision": points[-1]["precision"]} for end in (0, 1)]
        x, y = charts.share("recall", "recall"), charts.share("precision", "precision")
        charts.draw(points, "line", under=chance, marked=chosen, x=x, y=y)
    with right:
        ends = [{"false_positive_rate": end, "recall": end} for end in (0.0, 1.0)]
        x, y = charts.share("false_positive_rate", "false positive rate (ROC)"), charts.share("recall", "recall")
        charts.draw([ends[0], *points], "line", under=ends, marked=chosen, x=x, y=y)


def _calibration(rows: Rows, _: Sequence[str]) -> None:
    ideal = [{"predicted": end, "observed": end} for end in (0, 1)]
    x, y = charts.share("predicted", "predicted probability"), charts.share("observed", "observed share")
    charts.draw(rows, {"type": "line", "point": {"color": charts.BLUE}}, under=ideal, x=x, y=y)


def _confusion(rows: Rows, classes: Sequence[str]) -> None:
    cells = [
        {"actual": classes[row["actual"]], "predicted": classes[row["predicted"]], "rows": row["rows"]} for row in rows
    ]
    seen = [classes[place] for place in sorted({row[side] for row in rows for side in ("actual", "predicted")})]
    is_crowded = len(seen) * max(map(len, seen)) > _LETTERS_ACROSS
    labels = {"labelOverlap": len(seen) > _MOST_LABELS, "labelLimit": 220}
    slanted = labels | {"labelAngle": -40 if is_crowded else 0}
    x = charts.category("predicted", "predicted class", scale={"domain": seen}, axis=slanted)
    y = charts.category("actual", "actual class", scale={"domain": seen}, axis=labels)
    shade = charts.amount("rows", zero=True, scale={"range": [0.1, 0.8]}, legend=None)
    caption = "rows" if len(seen) <= 12 else None
    charts.draw(cells, "rect", height=460 if is_crowded else 260, caption=caption, x=x, y=y, opacity=shade)


def _residuals(rows: Rows, _: Sequence[str]) -> None:
    zero = [{"predicted": pick(row["predicted"] for row in rows), "residual": 0} for pick in (min, max)]
    mark = {"type": "circle", "size": 18, "opacity": 0.5}
    charts.draw(rows, mark, under=zero, x=charts.amount("predicted"), y=charts.amount("residual", "actual - predicted"))


def _ndcg(rows: Rows, _: Sequence[str]) -> None:
    points = [{"k": row["k"], "ndcg": row[name], "line": name} for name in ("model", "baseline") for row in rows]
    lines = charts.series("line", [charts.BLUE, charts.GRAY])
    charts.draw(
        points,
        {"type": "line", "point": True},
        x=charts.amount("k", axis={"tickMinStep": 1}),
        y=charts.share("ndcg", "NDCG@k"),
        color=lines,
    )


_PANELS = (
    ("Calibration", "calibration", _calibration),
    ("Confusion matrix", "confusion", _confusion),
    ("Residuals", "residuals", _residuals),
    ("NDCG by depth", "ndcg", _ndcg),
)
