"""Set runs side by side: settings, data and metrics."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shardwise.components.evaluate.measured import Evaluation, Judged
from shardwise.components.evaluate.pairing import Difference, paired_difference
from shardwise.config.changes import changed_settings, differences, flatten
from shardwise.config.sections.split import as_typed
from shardwise.figures import on_one_line, spell_figure
from shardwise.flows.published import newest_output
from shardwise.flows.stages.inputs import Inputs
from shardwise.flows.stages.outputs import IngestOutput, SplitOutput
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import Setup, read_output, read_setup
from shardwise.metrics.table import direction_of, telling
from shardwise.records import Record
from shardwise.reporting import Interval, RunStatus

_REMEASURE = "shardwise restart {} --stage train"
_JUDGED: tuple[Judged, ...] = ("test", "folds")


class Comparison(Record):
    """Each list has an entry for each run."""

    runs: list[int]
    config: dict[str, list[Any]]
    """The settings that differ."""
    data: dict[str, list[Any]]
    """The row counts and the inputs that differ."""
    metrics: dict[str, list[float | None]]
    intervals: dict[str, list[Interval | None]]
    difference: dict[str, list[Difference | None]]
    """Each run's metric minus the first run's, where both were measured alike on the same rows."""
    verdicts: list[str]
    """Whether each further run is better than the first, in words."""
    warnings: list[str]
    best: int | None = None
    """The run that is clearly better than each of the others, if one is."""

    def config_table(self) -> dict[str, list[str]]:
        """Return `config` as YAML spells it."""
        return {name: [_spell_setting(name, value) for value in values] for name, values in self.config.items()}

    def data_table(self) -> dict[str, list[str | None]]:
        """Return `data` in words, so that no fingerprint is taken for a count."""
        return {name: list(map(_spell_datum, values)) for name, values in self.data.items()}

    def metrics_table(self) -> list[list[str]]:
        """Return a row of text for each metric, the test rows' first: its name, its values, and any differences."""
        rows = []
        for name in sorted(self.metrics, key=lambda name: not name.startswith("test.")):
            values = self.metrics[name]
            spans = self.intervals.get(name, [None] * len(values))
            cells = [spell_figure(value, span) or "-" for value, span in zip(values, spans, strict=True)]
            differences = self.difference.get(name, [None] * len(values))[1:] if self.difference else []
            cells += [str(each or "") for each in differences]
            rows.append([name, *cells])
        return rows

    def metrics_heading(self) -> list[str]:
        first, *others = self.runs
        differences = [f"run {run} - run {first}" for run in others if self.difference]
        return [*(f"run {run} (best)" if run == self.best else f"run {run}" for run in self.runs), *differences]


def _spell_setting(name: str, value: object) -> str:
    if value is None:
        return "unset"
    if name == "split.gap" and isinstance(value, str):
        return as_typed(value)
    return value if isinstance(value, str) else on_one_line(value)


def _spell_datum(value: int | str | None) -> str | None:
    if isinstance(value, int):
        return f"{value:,}"
    if value and re.fullmatch("[0-9a-f]{8}", value):
        return f"fingerprint {value}"
    return "unknown" if value == "?" else value


def compare_runs(workspace: Workspace, runs: Sequence[int]) -> Comparison:
    setups, statuses = [read_setup(workspace.database, run) for run in runs], [workspace.status(run) for run in runs]
    rows = differences(*({"rows": status.rows.model_dump()} for status in statuses))
    warnings = [
        f"Run {status.run} is {status.state}. Its metrics are those of {status.run}.{status.version}, "
        "which may have had other settings or data."
        for status in statuses
        if status.has_earlier_model
    ]
    # A later attempt's settings and split say nothing of how the run's metrics were measured.
    warnings += _measured_differently(workspace, [status for status in statuses if not status.has_earlier_model])
    evaluations = [_evaluation(workspace, run) for run in runs]
    warnings += [
        f"Run {run}'s figures on {' and '.join(evaluation.results.flattered)} chose its best trial, so they flatter it."
        for run, evaluation in zip(runs, evaluations, strict=True)
        if evaluation.results.flattered
    ]
    difference = _differences(evaluations)
    return Comparison(
        runs=list(runs),
        config=changed_settings(*(setup.config for setup in setups)),
        data=rows | _differing_inputs(workspace, setups),
        metrics=_by_name([flatten(status.metrics) for status in statuses]),
        intervals=_by_name([flatten(status.intervals or {}) for status in statuses]),
        difference=difference,
        verdicts=[
            _verdict(runs, place, evaluations, difference)
            for place in range(1, len(runs))
            if evaluations[0].splits and evaluations[place].splits
        ],
        warnings=warnings,
        best=_clearly_best(runs, evaluations),
    )


def _differing_inputs(workspace: Workspace, setups: Sequence[Setup]) -> dict[str, list[Any]]:
    """Touching a file changes its stamp, so the sources are left out if all of the runs read the same rows."""
    first, *others = (read_output(workspace.database, setup.run, "ingest", IngestOutput) for setup in setups)
    read_alike = first is not None and all(other == first for other in others)

    def stamps(inputs: Inputs) -> dict[str, str]:
        by_stage = [each for stage, each in inputs.items() if not (stage == "ingest" and read_alike)]
        return {name: (stamp or "?")[:8] for each in by_stage for name, stamp in each.items()}

    return differences(*(stamps(setup.inputs) for setup in setups))


def _measured_differently(workspace: Workspace, statuses: Sequence[RunStatus]) -> Iterator[str]:
    splits = [read_output(workspace.database, status.run, "split", SplitOutput) for status in statuses]
    if len({split.test_rows for split in splits if split}) > 1:
        yield "The runs were tested on different rows or labels, so their metrics are not directly comparable."
        return
    configs = [read_setup(workspace.database, status.run).config for status in statuses]
    changed = changed_settings(*configs)
    weights = {config["columns"].get("weight") for config in configs}
    if len(weights) > 1 or any(f"transform.derive.{name}" in changed for name in weights):
        yield "The runs weigh their rows differently, so their metrics are not directly comparable."
    sizes = {status.rows.valid for status in statuses if status.metrics.get("valid")}
    is_split_otherwise = any(key.startswith("split.") and key != "split.folds" for key in changed)
    if len(sizes) > 1 or (sizes and is_split_otherwise):
        yield "The runs have different valid rows, so their valid metrics and learning curves are not comparable."


def _clearly_best(runs: Sequence[int], evaluations: Sequence[Evaluation]) -> int | None:
    """They are judged by the first run's headline, on the test rows or else on the folds."""
    if not all(each.results.headline for each in evaluations):
        return None
    name = _telling(evaluations[0])
    split = next((split for split in _JUDGED if all(split in each.splits for each in evaluations)), None)
    if split is None:
        return None
    measured = {run: evaluation.splits[split] for run, evaluation in zip(runs, evaluations, strict=True)}

    def beats(run: int, other: int) -> bool:
        difference = paired_difference(measured[run], measured[other], name)
        return difference is not None and difference.verdict(direction_of(name)) == "clearly better"

    winners = (run for run in measured if all(beats(run, other) for other in measured if other != run))
    return next(winners, None) if len(measured) > 1 else None


def _by_name(by_run: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for each in by_run for name in each)
    return {name: [each.get(name) for each in by_run] for name in names}


def _evaluation(workspace: Workspace, run: int) -> Evaluation:
    trained = newest_output(workspace, run)
    return trained.evaluation if trained else Evaluation(splits={})


def _differences(evaluations: Sequence[Evaluation]) -> dict[str, list[Difference | None]]:
    first, *others = evaluations
    found = {}
    for split, measured in first.splits.items():
        for name in measured.metrics:
            row = [
                paired_difference(each.splits[split], measured, name) if split in each.splits else None
                for each in others
            ]
            if any(row):
                found[f"{split}.{name}"] = [None, *row]
    return found


def _telling(evaluation: Evaluation) -> str:
    headline = evaluation.results.headline or ""
    is_binary = any("auc" in metrics for metrics in evaluation.metrics.values())
    return telling(headline, "binary") if is_binary else headline


def _verdict(
    runs: Sequence[int],
    place: int,
    evaluations: Sequence[Evaluation],
    differences: Mapping[str, Sequence[Difference | None]],
) -> str:
    first, run = runs[0], runs[place]
    for each in (0, place):
        if not evaluations[each].results.headline:
            return f"Run {runs[each]} is from before there were intervals. To get them: {_REMEASURE.format(runs[each])}"
    headlines = [_telling(evaluations[each]) for each in (place, 0)]
    names = dict.fromkeys([*headlines, *(name for each in evaluations[0].metrics.values() for name in each)])
    for key in (f"{split}.{name}" for name in names for split in _JUDGED):
        difference = differences[key][place] if key in differences else None
        split, name = key.split(".", 1)
        if difference and direction_of(name):
            judgement = difference.verdict(direction_of(name))
            where = "test rows" if split == "test" else "folds"
            aside = "" if name in headlines else f" They do not measure {headlines[0]} alike."
            evidence = f"on the same {where}, {name} differs by {difference}"
            return f"Run {run} is {judgement} than run {first}: {evidence}.{aside}"
    return (
        f"Runs {first} and {run} were not measured on the same rows, labels, weights and groups, "
        "so it cannot be said which is better."
    )
