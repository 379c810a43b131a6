"""What became of a run's rows, and what its columns hold."""

import streamlit as st

from shardwise.errors import counted, listing, spell_bytes, spell_number
from shardwise.flows.stages.outputs import ShardOutput, SplitOutput, ValidateOutput
from shardwise.metadata.reports import read_output
from shardwise.reporting import RunStatus
from shardwise.ui import charts, columns_view, failure_view
from shardwise.ui.widgets import figure, findings, heading, table, workspace

_MOST_BARS = 200


def show(status: RunStatus) -> None:
    if not status.rows.read:
        st.caption("Rows and columns appear here once ingest has read the sources.")
        return
    database = workspace().database
    split_output = read_output(database, status.run, "split", SplitOutput)
    _rows(status, split_output.rows_in_gap if split_output else 0)
    if status.findings:
        heading("Findings")
        findings(status.findings)
    if status.rows.bad and not (status.error and status.error.kind == "bad_rows"):
        heading("Bad rows")
        failure_view.bad_rows(status, key="data")
    if split_output:
        _splits(split_output)
    if validated := read_output(database, status.run, "validate", ValidateOutput):
        columns_view.overview(status.run, validated)
    if sharded := read_output(database, status.run, "shard", ShardOutput):
        _shards(sharded)


def _rows(status: RunStatus, in_gap: int) -> None:
    rows = status.rows
    counts = {name: count for name, count in rows if name not in ("read", "sampled_out")}
    if not rows.train:
        counts = {"bad": rows.bad, "filtered": rows.filtered, "not yet split": rows.read - rows.bad - rows.filtered}
    heading("Rows")
    for column, (name, count) in zip(
        st.container(key="rows").columns(6), {"read": rows.read, **counts}.items(), strict=False
    ):
        share = "under 0.1%" if 0 < count < rows.read / 1000 else f"{count / rows.read:.1%}"
        with column:
            figure(name, f"{count:,}", "the sum of the others" if name == "read" else share)
    if in_gap:
        st.caption(
            f"Of the filtered rows, {in_gap:,} lie in `split.gap`, just before the valid or the test rows begin."
        )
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
                        f"{key}: {spell_number(value)}" if len(summary.labels) == 1 else f"{key}: {value:.1%}"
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
