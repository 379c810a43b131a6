"""What became of a run's rows, and what its columns hold."""

from datetime import datetime, timedelta

import streamlit as st

from shardwise.components.validate.profiles import QUANTILES, Profile, Profiles
from shardwise.errors import ShardwiseError, counted, listing, spell_bytes
from shardwise.flows.stages.outputs import ShardOutput, SplitOutput, ValidateOutput
from shardwise.metadata.reports import read_output
from shardwise.reporting import RunStatus
from shardwise.ui import charts, failure_view
from shardwise.ui.widgets import figure, findings, heading, table, workspace

_MOST_BARS = 200


def show(status: RunStatus) -> None:
    if not status.rows.read:
        st.caption("Rows and columns appear here once ingest has read the sources.")
        return
    database = workspace().database
    _rows(status)
    if status.findings:
        heading("Findings")
        findings(status.findings)
    if status.rows.bad and not (status.error and status.error.kind == "bad_rows"):
        heading("Bad rows")
        failure_view.bad_rows(status, key="data")
    if split_output := read_output(database, status.run, "split", SplitOutput):
        _splits(split_output)
    if validated := read_output(database, status.run, "validate", ValidateOutput):
        _columns(validated)
    if sharded := read_output(database, status.run, "shard", ShardOutput):
        _shards(sharded)


def _rows(status: RunStatus) -> None:
    rows = status.rows
    counts = {name: count for name, count in rows if name not in ("read", "sampled_out")}
    if not rows.train:
        counts = {"bad": rows.bad, "filtered": rows.filtered, "not yet split": rows.read - rows.bad - rows.filtered}
    heading("Rows")
    for column, (name, count) in zip(st.columns(6), {"read": rows.read, **counts}.items(), strict=False):
        share = "under 0.1%" if 0 < count < rows.read / 1000 else f"{count / rows.read:.1%}"
        with column:
            figure(name, f"{count:,}", "the sum of the others" if name == "read" else share)
    if rows.sampled_out:
        st.caption(f"The sample leaves {rows.sampled_out:,} of the training rows unused.")


def _splits(split_output: SplitOutput) -> None:
    heading("Splits")
    proof = split_output.proof
    table(
        [
            {
                "split": name,
                "rows": f"{summary.rows:,}",
                **({"groups": f"{proof.groups[index]:,}"} if proof else {}),
                "label": listing(
                    (
                        f"{key}: {value:.4g}" if len(summary.labels) == 1 else f"{key}: {value:.1%}"
                        for key, value in summary.labels.items()
                    ),
                    10,
                ),
            }
            for index, (name, summary) in enumerate(split_output.splits.items())
        ]
    )
    if proof is None:
        st.caption("No group is set, so each row was placed by itself.")
    elif proof.overlapping:
        st.warning(f"In more than one split: {counted(proof.overlapping, 'group')}.")
    else:
        st.success(f"Checked on the written splits: none of the {sum(proof.groups):,} groups is in two.")


def _columns(validated: ValidateOutput) -> None:
    heading("Columns")
    try:
        profiles = Profiles.model_validate_json(workspace().store().read_text(validated.profiles)).columns
    except ShardwiseError:
        st.caption("The profiles' file is gone. A restart makes it again.")
        return
    roles = dict.fromkeys(validated.features, "feature") | {validated.target.label: "label"}
    overview = [
        {
            "column": profile.name,
            "role": roles.get(profile.name, ""),
            "type": profile.type,
            "missing": profile.missing / profile.rows,
            "distinct": profile.distinct,
            "range": ""
            if profile.minimum is None
            else f"{_spell(profile, profile.minimum)} to {_spell(profile, profile.maximum or 0)}",
            "shape": profile.bars or [count for _, count in profile.commonest],
        }
        for profile in profiles
    ]
    formats = {
        "missing": st.column_config.NumberColumn(format="percent"),
        "distinct": st.column_config.NumberColumn("distinct, about", format="localized"),
        "shape": st.column_config.BarChartColumn(color=charts.BLUE, y_min=0),
    }
    table(overview, column_config=formats)
    by_name = {profile.name: profile for profile in profiles}
    label = list(by_name).index(validated.target.label)
    _profile(by_name[st.selectbox("A closer look at", list(by_name), label, width=360)])


def _profile(profile: Profile) -> None:
    left, right = st.columns(2)
    if profile.commonest:
        with left:
            charts.bars(dict(profile.commonest), "rows with the commonest values")
    if profile.bars:
        scale = 1000 if profile.type == "timestamp" else 1
        edges = [edge * scale for edge in profile.bar_edges]
        rows = [{"from": a, "to": b, "rows": n} for a, b, n in zip(edges, edges[1:], profile.bars, strict=False)]
        start = {
            "field": "from",
            "type": "temporal" if scale > 1 else "quantitative",
            "title": None,
            "scale": {"zero": False},
        }
        with right:
            charts.draw(rows, "rect", x=start, x2={"field": "to"}, y=charts.amount("rows", zero=True), y2={"datum": 0})
            st.text(
                "   ".join(f"{q:.0%}: {_spell(profile, v)}" for q, v in zip(QUANTILES, profile.quantiles, strict=True))
            )


def _shards(sharded: ShardOutput) -> None:
    sizes = [shard.rows for shard in sharded.shards]
    stored = spell_bytes(sum(shard.artifact.size for shard in sharded.shards))
    spread = f", of {min(sizes):,} to {max(sizes):,} rows" if len(sizes) > 1 else ""
    heading("Shards", f"{counted(len(sizes), 'shard')}{spread}; {stored} on disk.")
    if len(sizes) > 1:
        rows = [
            {"shard": index + 1, "rows": sizes[index]} for index in range(0, len(sizes), 1 + len(sizes) // _MOST_BARS)
        ]
        shards = {"field": "shard", "type": "ordinal", "axis": {"labelOverlap": True, "labelAngle": 0}}
        charts.draw(rows, "bar", height=180, x=shards, y=charts.amount("rows", zero=True))


def _spell(profile: Profile, value: float) -> str:
    if profile.type == "timestamp" and 0 < value + 6e10 < 3e11:  # the years that Python can show
        return f"{datetime(1970, 1, 1) + timedelta(seconds=value):%Y-%m-%d}"
    return f"{value:,.6g}"
