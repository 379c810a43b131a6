"""Set runs side by side: settings, data and metrics."""

from collections.abc import Sequence
from typing import Any

from shardwise.config.changes import changed_settings, differences, flatten
from shardwise.flows.stages.outputs import SplitOutput
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import read_output, read_setup
from shardwise.records import Record


class Comparison(Record):
    """Each list has an entry for each run."""

    runs: list[int]
    config: dict[str, list[Any]]
    """The settings that differ."""
    data: dict[str, list[Any]]
    """The row counts and the inputs that differ."""
    metrics: dict[str, list[float | None]]
    warnings: list[str]


def compare_runs(workspace: Workspace, runs: Sequence[int]) -> Comparison:
    setups, statuses = [read_setup(workspace.database, run) for run in runs], [workspace.status(run) for run in runs]
    inputs = differences(
        *({n: (s or "?")[:8] for each in setup.inputs.values() for n, s in each.items()} for setup in setups)
    )
    rows = differences(*({"rows": status.rows.model_dump()} for status in statuses))
    metrics = [flatten(status.metrics) for status in statuses]
    outputs = {run: read_output(workspace.database, run, "split", SplitOutput) for run in runs}
    warnings = [
        f"Run {status.run} is {status.state}. Its metrics are those of {status.run}.{status.version}, "
        "which may have had other settings or data."
        for status in statuses
        if status.has_earlier_model
    ]
    if len({output.test_rows for output in outputs.values() if output}) > 1:
        warnings.append(
            "The runs were tested on different rows or labels, so their metrics are not directly comparable."
        )
    return Comparison(
        runs=list(runs),
        config=changed_settings(*(setup.config for setup in setups)),
        data=rows | inputs,
        metrics={
            name: [each.get(name) for each in metrics] for name in dict.fromkeys(n for each in metrics for n in each)
        },
        warnings=warnings,
    )
