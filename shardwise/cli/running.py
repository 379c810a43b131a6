"""Commands that start, size and stop runs."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shardwise.cli.common import (
    ConfigArgument,
    DataArgument,
    JsonOption,
    RunArgument,
    SetOption,
    answer,
    app,
    complain,
    say,
    say_json,
)
from shardwise.errors import ShardwiseError, aligned, counted, spell_bytes, spell_estimate
from shardwise.records import Stage

if TYPE_CHECKING:
    from shardwise.flows.commands.run import Observer
    from shardwise.reporting import RunStatus

_CANCEL_SECONDS = 30


@app.command()
def init(
    label: Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")],
    data: DataArgument = None,
    group: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Its rows stay in one split.")] = None,
    time: Annotated[str | None, typer.Option(metavar="COLUMN", help="Test on the latest rows by it.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="CONFIG")] = Path("shardwise.yaml"),
    assignments: SetOption = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the config if it exists.")] = False,
) -> None:
    """Write a commented config from a look at the data."""
    from shardwise.config.document import parse_overrides
    from shardwise.config.secrets import REMOVED
    from shardwise.flows.commands.init import write_config

    overrides = parse_overrides(assignments or [])
    text = write_config(data or [], label, group or [], output, overrides, force=force, time=time)
    first = f"fill in what is {REMOVED}, then " if REMOVED in text else ""
    say(text, f"Wrote {output}. Next: {first}shardwise run {output}")


@app.command()
def plan(config: ConfigArgument, assignments: SetOption = None, as_json: JsonOption = False) -> None:
    """Say what would run and why, and the memory, disk and time it needs."""
    from shardwise.cli.training_plan import describe_training
    from shardwise.config.document import parse_overrides
    from shardwise.flows.commands.plan import plan_run
    from shardwise.flows.pools.child_processes import block_optional_imports

    block_optional_imports()
    found = plan_run(config, parse_overrides(assignments or []))
    if as_json:
        return say_json(found)
    say(*(f"{stage.name}: {stage.reason}" for stage in found.stages))
    if found.peak_memory_bytes and found.disk_bytes:
        sampled = f", of which {found.sample_fraction:.1%} fit" if (found.sample_fraction or 1) < 1 else ""
        budget = spell_bytes(found.memory_budget_bytes)
        each = f" on each of {counted(found.dask_workers, 'Dask worker')}" if found.dask_workers else ""
        free = "" if found.free_disk_bytes is None else f", with {spell_bytes(found.free_disk_bytes)} free"
        needs = [
            ("Rows:", f"about {found.rows:,}{sampled}"),
            ("Memory:", f"about {spell_bytes(found.peak_memory_bytes)}{each}, of a budget of {budget}"),
            ("Disk:", f"about {spell_bytes(found.disk_bytes)}{free}"),
        ]
        if (found.watched_fraction or 1) < 1:
            needs.append(("Watched:", f"{found.watched_fraction:.1%} of the valid rows, to stay within the budget"))
        if found.seconds and found.rounds:
            needs.append(("Time:", spell_estimate(found.seconds, found.rounds)))
        if found.fits and found.fits > 1:
            needs.append(("Fits:", f"up to {found.fits:,}"))
        say("", *aligned(needs))
        if found.training and (found.training.preset != "plain" or found.fits != 1):
            say("", *describe_training(found.training))
    elif not found.warnings:
        say("", "Memory and disk cannot be estimated from the start of this data. The run checks them before training.")
    if found.release:
        say("", found.release)
    for warning in found.warnings:
        say("", warning)
    return None


@app.command()
def run(
    config: ConfigArgument,
    assignments: SetOption = None,
    to: Annotated[Stage | None, typer.Option(help="Pause after this stage.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run a config, or resume it."""
    from shardwise.flows.attempt.prefect_server import server_unless_own

    with server_unless_own() as server:
        from shardwise.config.document import parse_overrides
        from shardwise.flows.commands.run import run_config

        overrides = parse_overrides(assignments or [])
        _follow(partial(run_config, config, overrides, server, to), as_json)


@app.command()
def restart(
    run: RunArgument = None,
    stage: Annotated[Stage | None, typer.Option(help="Redo this stage and those after it.")] = None,
    assignments: SetOption = None,
    as_json: JsonOption = False,
    after_attempt: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Carry a run on from where it stopped, with its stored config."""
    from shardwise.flows.attempt.prefect_server import server_unless_own

    with server_unless_own() as server:
        from shardwise.config.document import parse_overrides
        from shardwise.flows.commands.run import restart_run

        overrides = parse_overrides(assignments or [])
        _follow(partial(restart_run, run, stage, overrides, server, after_attempt=after_attempt), as_json)


@app.command()
def cancel(run: RunArgument = None, as_json: JsonOption = False) -> None:
    """Stop a run. Its finished work is kept."""
    from shardwise.flows.workspace import Workspace
    from shardwise.metadata.claims import request_cancel

    with Workspace.current() as workspace:
        status = workspace.status(run)
        if not request_cancel(workspace.database, status.run):
            raise ShardwiseError(f"Run {status.run} is not running: it is {status.state}.", kind="not_running")
        deadline = time.monotonic() + _CANCEL_SECONDS
        while (status := workspace.status(status.run)).state == "running":
            if time.monotonic() > deadline:
                raise ShardwiseError(
                    f"Run {status.run} has been asked to stop, but has not yet.", "Is its process suspended?"
                )
            time.sleep(0.1)
    answer(status, [f"Run {status.run} is {status.state}. To resume: shardwise restart {status.run}"], as_json)


def _follow(start: "Callable[[Observer], RunStatus]", as_json: bool) -> None:
    from shardwise.api import status as read_status
    from shardwise.cli.display import Display, next_steps, report
    from shardwise.flows.pools.child_processes import block_optional_imports

    block_optional_imports()
    with Display() as display:
        try:
            status = start(display)
            failure_code = 2 if status.error and status.error.kind == "config" else 1
            code = 0 if status.state in ("completed", "paused") else failure_code
        except KeyboardInterrupt:
            if display.run is None:
                raise
            status, code = read_status(display.run), 130
    answer(status, report(status), as_json)
    if steps := list(next_steps(status)):
        complain(*steps)
    raise typer.Exit(code)
