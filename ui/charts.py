"""Charts, as Vega-Lite specifications. Their labels are drawn as plain text."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import streamlit as st

from shardwise.ui.widgets import Rows

BLUE, GRAY = "#3b82f6", "#9ca3af"
_SERIES = [BLUE, "#f59e0b", "#10b981", "#ec4899", "#8b5cf6", "#06b6d4"]
_MOST_POINTS = 400

Channel = dict[str, Any]


def amount(field: str, title: str | None = None, *, zero: bool = False, **more: Any) -> Channel:
    scale = {"zero": zero} | more.pop("scale", {})
    return {"field": field, "type": "quantitative", "title": title or field, "scale": scale, **more}


def share(field: str, title: str) -> Channel:
    return amount(field, title, scale={"domain": [0, 1]}, axis={"tickCount": 5})


def category(field: str, title: str | None = None, **more: Any) -> Channel:
    return {"field": field, "type": "nominal", "title": title, "sort": None, **more}


def series(field: str, colors: Sequence[str] = _SERIES) -> Channel:
    return category(field, scale={"range": list(colors)}, legend={"orient": "top"})


def draw(
    rows: Rows,
    mark: str | Mapping[str, Any],
    *,
    height: int = 260,
    under: Rows = (),
    under_mark: Mapping[str, Any] | None = None,
    marked: Mapping[str, Any] | None = None,
    caption: str | None = None,
    **channels: Channel,
) -> None:
    """`under` is a line of reference, and `marked` one point, in the same fields. `caption` is written on each mark."""
    style = {"color": BLUE, "tooltip": True} | ({"type": mark} if isinstance(mark, str) else dict(mark))
    layers: list[dict[str, Any]] = [{"mark": style, "encoding": channels}]
    axes = {name: channels[name] for name in "xy"}
    if caption:
        ink = "#fafafa" if st.context.theme.type == "dark" else "#1f2937"
        text = {"field": caption, "type": "quantitative", "format": ","}
        layers.append({"mark": {"type": "text", "color": ink, "fontSize": 13}, "encoding": axes | {"text": text}})
    if under:
        guide = {"type": "line", "color": GRAY, "strokeDash": [4, 4], "strokeWidth": 1, **(under_mark or {})}
        layers.insert(0, {"data": {"values": list(under)}, "mark": guide, "encoding": axes})
    if marked:
        dot = {"type": "circle", "color": _SERIES[1], "size": 120, "opacity": 1}
        layers.append({"data": {"values": [marked]}, "mark": dot, "encoding": axes})
    st.vega_lite_chart(pa.Table.from_pylist(list(rows)), {"layer": layers}, height=height, width="stretch")


def bars(values: Mapping[str, float], title: str, **axis: Any) -> None:
    rows = [{"name": name, "value": value} for name, value in values.items()]
    names = category("name", axis={"labelLimit": 220, "labelOverlap": False})
    draw(rows, "bar", height=70 + 24 * len(rows), x=amount("value", title, zero=True, axis=axis), y=names)


def learning_curves(curves: Mapping[str, Sequence[float | None]], metric: str) -> None:
    rows = [
        {"round": index + 1, "value": values[index], "run": name}
        for name, values in curves.items()
        for index in sorted({*range(0, len(values), 1 + len(values) // _MOST_POINTS), len(values) - 1})
    ]
    color = series("run") | ({"legend": None} if "" in curves else {})
    rounds = amount("round", axis={"tickMinStep": 1, "format": ",d", "tickCount": 8})
    draw(rows, "line", x=rounds, y=amount("value", f"valid {metric}"), color=color)
