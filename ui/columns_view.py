"""A run's columns: what each holds, and how much the model makes of it."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

import streamlit as st

from shardwise.components.validate.profiles import QUANTILES, Profile, Profiles
from shardwise.errors import ShardwiseError, spell_value
from shardwise.flows.published import newest_output
from shardwise.flows.stages.outputs import ValidateOutput
from shardwise.metadata.reports import read_output, read_setup
from shardwise.ui import charts
from shardwise.ui.widgets import heading, table, workspace

_MOST_LETTERS, _LETTER_PIXELS, _MARGIN_PIXELS = 50, 7, 40


def overview(run: int, validated: ValidateOutput) -> None:
    heading(
        "Columns",
        "Distinct values, counts, shapes and quantiles are estimates. "
        "Missing shares, and the ranges of the finite values, are from all rows.",
    )
    profiles = _profiles(validated)
    if not profiles:
        return
    roles = _roles(run, validated)
    rows = [
        {
            "column": name,
            "role": roles.get(name, ""),
            "type": profile.type,
            "missing": profile.missing / profile.rows,
            "distinct": profile.distinct,
            "range": _range(profile),
            "shape": profile.bars or [count for _, count in profile.commonest],
        }
        for name, profile in profiles.items()
    ]
    formats = {
        "column": _wide_enough_for(profiles),
        "missing": st.column_config.NumberColumn(format="percent"),
        "distinct": st.column_config.NumberColumn("distinct, about", format="localized"),
        "shape": st.column_config.BarChartColumn(color=charts.BLUE, y_min=0),
    }
    table(rows, column_config=formats)
    trained = newest_output(workspace(), run)
    shares = trained.importance if trained else {}
    _find(profiles, shares, first=validated.target.label)


def importance(run: int, shares: Mapping[str, float]) -> None:
    if not shares:
        return
    heading("Feature importance", "Each feature's share of the total gain.")
    bar = st.column_config.ProgressColumn("share", format="percent", max_value=max(shares.values()) or 1, color="blue")
    rows = [{"feature": name, "share": share} for name, share in shares.items()]
    table(rows, column_config={"feature": _wide_enough_for(shares), "share": bar})
    validated = read_output(workspace().database, run, "validate", ValidateOutput)
    _find(_profiles(validated) if validated else {}, shares, first=next(iter(shares)))


def _wide_enough_for(names: Iterable[str]) -> Any:
    """Left to itself, a table cuts off a name that is much longer than the others."""
    letters = min(_MOST_LETTERS, max(len(name) for name in names))
    return st.column_config.TextColumn(width=_MARGIN_PIXELS + _LETTER_PIXELS * letters)


def _roles(run: int, validated: ValidateOutput) -> dict[str, str]:
    columns = read_setup(workspace().database, run).config["columns"]
    roles = dict.fromkeys(columns.get("group") or (), "group")
    roles |= {columns[role]: role for role in ("query", "time", "weight", "exposure") if columns.get(role)}
    return roles | dict.fromkeys(validated.features, "feature") | {validated.target.label: "label"}


def _profiles(validated: ValidateOutput) -> dict[str, Profile]:
    try:
        profiles = Profiles.model_validate_json(workspace().store().read_text(validated.profiles))
    except ShardwiseError as error:
        st.text(f"The profiles cannot be shown. {error}")
        return {}
    return {profile.name: profile for profile in profiles.columns}


@st.fragment
def _find(profiles: Mapping[str, Profile], shares: Mapping[str, float], first: str) -> None:
    names = list({**shares, **profiles})
    name = st.selectbox(
        "A closer look at", names, names.index(first), help="Type any part of a name.", filter_mode="contains"
    )
    lines = [name]
    if name in shares:
        lines.append(f"{shares[name]:.2%} of the gain, in place {list(shares).index(name) + 1:,} of {len(shares):,}.")
    if profile := profiles.get(name):
        missing = f"{profile.missing:,} of {profile.rows:,} rows are missing"
        lines.append(f"{profile.type.capitalize()}, with about {profile.distinct:,} values; {missing}.")
    st.text("\n".join(lines))
    if profile:
        _profile(profile)


def _range(profile: Profile) -> str:
    if profile.minimum is None or profile.maximum is None:
        return ""
    return f"{_spell(profile, profile.minimum)} to {_spell(profile, profile.maximum)}"


def _profile(profile: Profile) -> None:
    cells = iter(st.columns(2))
    if any(count > 1 for _, count in profile.commonest):
        with next(cells):
            charts.bars(dict(profile.commonest), "rows with the commonest values, about")
    if profile.bars:
        scale = 1000 if profile.type == "timestamp" else 1
        edges = [edge * scale for edge in profile.bar_edges]
        rows = [{"from": a, "to": b, "rows": n} for a, b, n in zip(edges, edges[1:], profile.bars, strict=False)]
        start = {
            "field": "from",
            "type": "temporal" if scale > 1 else "quantitative",
            "title": None,
            "scale": {"type": "utc"} if scale > 1 else {"zero": False},
        }
        with next(cells):
            height = charts.amount("rows", "rows, about", zero=True)
            charts.draw(rows, "rect", x=start, x2={"field": "to"}, y=height, y2={"datum": 0})
            pairs = zip(QUANTILES, profile.quantiles, strict=True)
            st.text("Quantiles, about: " + "; ".join(f"{level:.0%} {_spell(profile, value)}" for level, value in pairs))


def _spell(profile: Profile, value: float) -> str:
    if profile.type == "timestamp" and 0 < value + 6e10 < 3e11:  # the years that Python can show
        return f"{datetime(1970, 1, 1) + timedelta(seconds=value):%Y-%m-%d}"
    return spell_value(value)
