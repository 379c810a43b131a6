"""`evaluate`: judge a model on labelled files, alone or against another."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from shardwise.artifacts import Store
from shardwise.components.evaluate.judging import Judging
from shardwise.components.evaluate.measured import Measured
from shardwise.components.evaluate.pairing import FEWEST_ROWS, Difference, paired_difference
from shardwise.components.predict.comparing import differing_labels, why_not_comparable
from shardwise.components.predict.files import prepare_files, reading_settings
from shardwise.components.predict.labelled import Examination
from shardwise.components.predict.model import Model
from shardwise.components.sources.files import locate
from shardwise.components.sources.remote import Remote
from shardwise.errors import UsageError, aligned, counted, listing
from shardwise.figures import spell_figure, spell_like
from shardwise.flows.commands.earlier_folders import judging_of
from shardwise.flows.commands.load_model import ModelName, load_model
from shardwise.metrics.table import direction_of, telling
from shardwise.records import Finding, Record
from shardwise.reporting import Interval


class Evaluated(Record):
    rows: int
    """That were judged."""
    filtered: int
    bad: int
    headline: str
    metrics: dict[str, float]
    intervals: dict[str, Interval]
    baseline: dict[str, float]
    findings: list[Finding]
    against: dict[str, float] | None = None
    difference: dict[str, Difference] | None = None
    """This model's metric minus the other's."""
    verdict: str | None = None

    def lines(self) -> Iterator[str]:
        yield f"Rows: {self.rows:,} judged, {self.filtered:,} filtered, {self.bad:,} bad"
        rows = [["", "", "this model", "constant prediction"]]
        if self.against is not None:
            rows[0] += ["the other", "difference"]
        for name in sorted(self.metrics, key=lambda name: name != self.headline):
            span = self.intervals.get(name)
            rows.append(["", name, spell_figure(self.metrics[name], span), spell_like(self.baseline.get(name), span)])
            if self.against is not None and self.difference is not None:
                rows[-1] += [spell_like(self.against.get(name), span), str(self.difference.get(name, ""))]
        yield from aligned(rows)
        if self.intervals:
            yield "  In brackets: 95% intervals."
        if self.verdict:
            yield self.verdict
        if self.findings:
            yield "Findings:"
            yield from (f"  {finding.code}: {finding.message}" for finding in self.findings)


def evaluate_model(
    model: Model | ModelName, files: Sequence[str], against: Model | ModelName | None, overrides: Mapping[str, Any]
) -> Evaluated:
    models = [each if isinstance(each, Model) else load_model(each) for each in (model, against) if each is not None]
    trained = [each._trained for each in models]
    if why := why_not_comparable(trained[0].spec, trained[-1].spec):
        raise UsageError(f"The two models cannot be compared: {why}.")
    judging, caveats = judging_of(models[0])
    if labels := differing_labels(trained[0].spec, trained[-1].spec):
        message = f"The labels differ: {labels}. Both models are judged by the first."
        caveats.append(Finding(code="other_label", message=message))
    # Scores and downloads go here if they can, since the system's temporary folder is often held in memory.
    with TemporaryDirectory(prefix=".shardwise-", dir="." if os.access(".", os.W_OK) else None) as folder:
        store = Store(Path(folder).absolute(), Path(folder).absolute())
        examination = Examination(store, trained, judging)
        remote = Remote(reading_settings(examination.scorers[0], files, overrides))
        sources = locate(files, Path.cwd(), remote, remote.settings.versions())
        for records, tables in prepare_files(examination.scorers, sources, remote, store, examination.set_aside):
            examination.add(records, tables)
        own, *others = examination.measure()
    evaluated = Evaluated(
        rows=own.rows,
        filtered=examination.filtered,
        bad=examination.bad,
        headline=judging.headline,
        metrics=own.metrics,
        intervals=own.intervals,
        baseline=own.baseline if trained[0].spec.judging else {},
        findings=[*caveats, *_undefined(judging, own), *examination.findings],
    )
    return evaluated.model_copy(update=_comparison(judging, own, others[0])) if others else evaluated


def _undefined(judging: Judging, measured: Measured) -> Iterator[Finding]:
    if names := [name for name in judging.yardstick.names if name not in measured.metrics]:
        message = f"These rows do not define {listing(names)}: they may be too few, weigh nothing, or have one class."
        yield Finding(code="few_test_rows", message=message)
    elif measured.rows < FEWEST_ROWS:
        yield Finding(code="few_test_rows", message=f"{counted(measured.rows, 'row')} cannot judge a model.")


def _comparison(judging: Judging, own: Measured, other: Measured) -> dict[str, Any]:
    paired = own.metrics if own.rows >= FEWEST_ROWS else ()
    differences = {name: found for name in paired if (found := paired_difference(own, other, name))}
    names = [telling(judging.headline, judging.yardstick.task), *differences]
    name = next((name for name in names if name in differences and direction_of(name)), None)
    verdict = f"On {counted(own.rows, 'row')}, it cannot be said which model is better."
    if name:
        judgement = differences[name].verdict(direction_of(name))
        verdict = f"This model is {judgement} than the other: on the same rows, {name} differs by {differences[name]}."
    return {"against": other.metrics, "difference": differences, "verdict": verdict}
