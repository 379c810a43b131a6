"""Show a run: as it goes, with bars in a terminal and plain lines in a pipe, and as it stands."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from shardwise.cli.common import printable
from shardwise.config.changes import restart_command
from shardwise.errors import aligned, spell_number, spell_seconds
from shardwise.figures import describe_blend, describe_release, describe_tuning, result_tables, spell_units
from shardwise.flows.commands.run import Observer
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import read_log
from shardwise.records import STAGES
from shardwise.reporting import RunStatus, StageStatus

_PLAIN_LINE_SECONDS = 15


class Display(Observer):
    """Writes to standard error, which leaves standard output to the result."""

    def __init__(self) -> None:
        self.run: int | None = None
        self._workspace = Workspace.current()
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
        layout = (
            TextColumn("{task.description:<8}"),
            BarColumn(24),
            TaskProgressColumn(),
            TextColumn("{task.fields[detail]}"),
        )
        self._bars = Progress(*layout, console=self._console, transient=True, auto_refresh=False, redirect_stdout=False)
        self._tasks = {stage: self._bars.add_task(stage, total=1, detail="") for stage in STAGES}
        self._last_line, self._printed_at = 0, time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars.live.is_started:
            self._bars.stop()
        self._workspace.__exit__()

    def notice(self, message: str) -> None:
        with suppress(OSError):  # A closed terminal is no reason to end a run.
            if self._bars.live.is_started:
                self._console.print(printable(message))
            else:
                print(printable(message), file=sys.stderr, flush=True)
        self._printed_at = time.monotonic()

    def up_to_date(self, run: int) -> None:
        self.notice(f"Run {run} is up to date: there is nothing to do.")

    def tick(self, run: int) -> None:
        database = self._workspace.database
        if self.run is None:
            self.run, self._last_line = run, read_log(database, run, last=1, kinds=["attempt"])[0].id - 1
        for line in read_log(database, run, after=self._last_line):
            self._last_line = line.id
            if line.kind not in ("error", "end"):  # The report at the end says those.
                self.notice(line.message)
        if sys.stderr.isatty():
            status = self._workspace.status(run)
            for stage in status.stages:
                self._bars.update(self._tasks[stage.name], completed=stage.fraction, detail=_detail(stage, status))
            with suppress(OSError):
                self._bars.start()
                self._bars.refresh()
        elif time.monotonic() - self._printed_at >= _PLAIN_LINE_SECONDS:
            status = self._workspace.status(run)
            for stage in status.stages:
                if stage.state == "running":
                    self.notice(f"{stage.name}: {stage.fraction:.0%}, {_detail(stage, status)}")


def report(status: RunStatus) -> Iterator[str]:
    yield f"Run {status.run} ({status.name}): {status.state}"
    yield from aligned([("", stage.name, stage.state, _detail(stage, status)) for stage in status.stages])
    if status.rows.read:
        counts = (f"{count:,} {name.replace('_', ' ')}" for name, count in status.rows if count or name == "bad")
        yield f"Rows: {', '.join(counts)}"
    for table in result_tables(status.metrics, status.baseline, status):
        yield f"{table.title}:"
        yield from aligned([("", *row) for row in table.rows])
        if table.note:
            yield f"  {table.note}"
    if status.tuning:
        yield from describe_tuning(status.tuning)
    if status.blend:
        yield describe_blend(status.blend)
    if status.findings:
        yield "Findings:"
        yield from (f"  {finding.code}: {finding.message}" for finding in status.findings)
    if status.model:
        yield f"Model: {status.model}"
    if status.release:
        yield f"Release: {describe_release(status.name, status.release)}"
    if status.has_earlier_model:
        yield f"The model and metrics are those of {status.run}.{status.version}, until the run completes again."


def next_steps(status: RunStatus) -> Iterator[str]:
    """Say why a run stopped, and how to carry it on."""
    if error := status.error:
        place = f"{error.stage or 'The run'}{f' ({error.unit})' if error.unit else ''}"
        yield f"\n{place} {status.state}: {error.message}"
        if error.details:
            yield "\n".join(f"    {line}" for line in error.details.splitlines())
        if error.hint:
            yield error.hint
        if error.fix:
            yield f"To resume with that change: {restart_command(status.run, error.fix)}"
        if error.kind in ("config", "expression", "finding", "label", "split", "ambiguous", "format", "quote"):
            yield "If you change the config file, `shardwise run` it again: finished work is reused."
    if status.state not in ("completed", "running"):
        yield f"To resume: shardwise restart {status.run}"


def _detail(stage: StageStatus, status: RunStatus) -> str:
    if stage.state == "pending":
        return ""
    if stage.state == "completed" and not stage.units:
        return "nothing to do"
    facts = [spell_units(stage)]
    if stage.name == "train" and status.tuning:
        facts.append(f"{status.tuning.done:,}/{status.tuning.trials:,} trials")
        if status.tuning.best:
            facts.append(f"best {status.tuning.metric} {spell_number(status.tuning.best.score)}")
    if stage.name == "train" and status.training.round and not (status.tuning and stage.state == "completed"):
        facts.append(f"round {status.training.round:,}")
    if stage.state == "running" and stage.rows_per_second:
        facts.append(f"{stage.rows_per_second:,.0f} rows/s")
    facts.append(f"{spell_seconds(stage.seconds_left)} left" if stage.seconds_left else spell_seconds(stage.seconds))
    return ", ".join(facts)
