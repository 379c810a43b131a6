"""How good the model is."""

from collections.abc import Sequence
from itertools import islice

import streamlit as st

from shardwise.errors import counted
from shardwise.figures import Table, result_tables
from shardwise.flows.stages.outputs import TrainOutput
from shardwise.metadata.reports import read_curve, read_models
from shardwise.reporting import RunStatus
from shardwise.ui import charts
from shardwise.ui.widgets import Rows, heading, table, workspace

_MOST_FEATURES = 20


def show(status: RunStatus) -> None:
    models = read_models(workspace().database, status.run)
    if not models:
        st.caption("Metrics and charts appear here once training is complete.")
        return
    trained = TrainOutput.model_validate_json(models[-1].output)
    if status.has_earlier_model:
        st.caption(f"This is the model {status.run}.{status.version}. It stays in use until the run completes again.")
    results = list(result_tables(status.metrics, status.baseline, status))
    left, right = st.columns(2)
    with left:
        heading(
            "Metrics", f"The model keeps {counted(trained.rounds, 'round')}. A constant prediction is the baseline."
        )
        for result in results[:1]:
            _table(result)
        st.text(f"Folder: {status.model or 'removed'}")
    with right:
        heading("Feature importance", "Each feature's share of the total gain.")
        charts.bars(dict(islice(trained.importance.items(), _MOST_FEATURES)), "gain", format=".0%")
    for pair in (results[start : start + 2] for start in range(1, len(results), 2)):
        for cell, result in zip(st.columns(2), pair, strict=False):
            with cell:
                st.text(result.title)  # It may hold a column's name.
                _table(result)

    split, measured = next(reversed(trained.evaluation.splits.items()), (None, None))
    found = measured.charts if measured else {}
    panels = [(title, draw, found[key]) for title, key, draw in _PANELS if found.get(key)]
    curves = read_curve(workspace().database, status.run)
    cells = iter(
        [cell for _ in range(0, len(panels) + len(curves), 3) for cell in st.columns(min(3, len(panels) + len(curves)))]
    )
    for metric, values in curves.items():
        with next(cells):
            heading("Learning curve")
            charts.learning_curves({"": values}, metric)
    for title, draw, rows in panels:
        with next(cells):
            heading(f"{title} ({split})")
            draw(rows, trained.classes)


def _table(result: Table) -> None:
    names, *rows = result.rows
    table([dict(zip([names[0] or "metric", *names[1:]], row, strict=True)) for row in rows])
    if result.note:
        st.caption(result.note)


def _roc(rows: Rows, _: Sequence[str]) -> None:
    ends = [{"false_positive_rate": end, "recall": end} for end in (0.0, 1.0)]
    x, y = charts.share("false_positive_rate", "false positive rate"), charts.share("recall", "true positive rate")
    charts.draw([ends[0], *rows], "line", under=ends, x=x, y=y)


def _precision_recall(rows: Rows, _: Sequence[str]) -> None:
    chance = [{"recall": end, "precision": rows[-1]["precision"]} for end in (0, 1)]
    charts.draw(
        rows, "line", under=chance, x=charts.share("recall", "recall"), y=charts.share("precision", "precision")
    )


def _calibration(rows: Rows, _: Sequence[str]) -> None:
    ideal = [{"predicted": end, "observed": end} for end in (0, 1)]
    x, y = charts.share("predicted", "predicted probability"), charts.share("observed", "observed share")
    charts.draw(rows, {"type": "line", "point": {"color": charts.BLUE}}, under=ideal, x=x, y=y)


def _confusion(rows: Rows, classes: Sequence[str]) -> None:
    cells = [
        {"actual": classes[row["actual"]], "predicted": classes[row["predicted"]], "rows": row["rows"]} for row in rows
    ]
    seen = [classes[place] for place in sorted({row[side] for row in rows for side in ("actual", "predicted")})]
    x, y = (
        charts.category(side, side, scale={"domain": seen}, axis={"labelAngle": 0}) for side in ("predicted", "actual")
    )
    shade = charts.amount("rows", zero=True, scale={"range": [0.1, 0.8]}, legend=None)
    charts.draw(cells, "rect", caption="rows" if len(seen) <= 12 else None, x=x, y=y, opacity=shade)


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
    ("ROC", "thresholds", _roc),
    ("Precision and recall", "thresholds", _precision_recall),
    ("Calibration", "calibration", _calibration),
    ("Confusion matrix", "confusion", _confusion),
    ("Residuals", "residuals", _residuals),
    ("NDCG by depth", "ndcg", _ndcg),
)
