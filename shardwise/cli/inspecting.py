"""Commands that look at runs."""

import json
from typing import Annotated

import typer

from shardwise.cli.common import JsonOption, RunArgument, answer, app, say, say_json, warn_of_earlier_model
from shardwise.errors import UsageError, aligned, spell_number, spell_seconds


@app.command()
def status(run: RunArgument = None, as_json: JsonOption = False) -> None:
    """Show how far a run is, and how it ended."""
    from shardwise import api
    from shardwise.cli.display import next_steps, report

    found = api.status(run)
    answer(found, [*report(found), *next_steps(found)], as_json)


@app.command()
def runs(as_json: JsonOption = False) -> None:
    """List the runs, the newest first."""
    from shardwise.flows.workspace import Workspace
    from shardwise.metadata.reports import list_runs, no_runs

    with Workspace.current() as workspace:
        found = list_runs(workspace.database) if workspace.exists else []
    rows = [
        (
            r.run,
            r.name,
            r.state,
            r.stage,
            f"{r.started:%Y-%m-%d %H:%M}",
            spell_seconds(r.seconds),
            r.metric and f"{r.metric} {spell_number(r.value)}",
        )
        for r in found
    ]
    table = aligned([("run", "name", "state", "stage", "started", "time", "metric"), *rows])
    answer(found, table if found else [str(no_runs())], as_json)


@app.command()
def trials(run: RunArgument = None, as_json: JsonOption = False) -> None:
    """List the trials of a run's search, and the best one's parameters."""
    from shardwise.figures import describe_tuning, trials_table
    from shardwise.flows.workspace import Workspace
    from shardwise.metadata.reports import read_search

    with Workspace.current() as workspace:
        status = workspace.status(run)
        found = read_search(workspace.database, status.run)
    if not found or not status.tuning:
        hint = "A search begins in the train stage, with train.tune or the preset good or best."
        return answer(found, [f"Run {status.run} has no trials. {hint}"], as_json)
    warn_of_earlier_model(status, "trials")
    failures = [f"Trial {trial.number} failed: {trial.note}" for trial in found if trial.state == "failed"]
    table = aligned(trials_table(found, status.tuning).rows)
    return answer(found, [*table, *failures, *describe_tuning(status.tuning)], as_json)


@app.command()
def logs(run: RunArgument = None, as_json: JsonOption = False) -> None:
    """Print a run's log, over all its attempts."""
    from shardwise.flows.workspace import Workspace
    from shardwise.metadata.reports import read_log

    with Workspace.current() as workspace:
        lines = read_log(workspace.database, workspace.status(run).run)
    answer(lines, [f"{line.time:%Y-%m-%d %H:%M:%S}  {line.message}" for line in lines], as_json)


@app.command("bad-rows")
def bad_rows(run: RunArgument = None, as_json: JsonOption = False) -> None:
    """List the bad rows, each with its file, line and cause."""
    from shardwise.components.bad_rows import describe_bad_rows
    from shardwise.flows.commands.bad_rows import find_bad_rows
    from shardwise.flows.workspace import Workspace

    with Workspace.current() as workspace:
        tables, count = find_bad_rows(workspace, run), 0
        for table in tables:  # There may be millions, so they are printed as they are read.
            if as_json:
                print("," if count else "[", ",\n".join(map(json.dumps, table.to_pylist())), sep="\n", end="")
            else:
                say(*describe_bad_rows(table))
            count += len(table)
    if as_json:
        print("\n]" if count else "[]")
    elif not count:
        say("There are no bad rows.")


@app.command()
def compare(
    runs: Annotated[list[int], typer.Argument(metavar="RUN RUN...", help="Two or more runs' numbers.")],
    as_json: JsonOption = False,
) -> None:
    """Show how runs differ in config, data and metrics."""
    from shardwise.flows.commands.compare import compare_runs
    from shardwise.flows.workspace import Workspace

    if len(runs) < 2:
        raise UsageError("Give at least two runs to compare.", "`shardwise runs` lists them.")
    with Workspace.current() as workspace:
        found = compare_runs(workspace, runs)
    heading = found.metrics_heading()
    rows: list[list[object]] = [["", *heading[: len(runs)]]]
    for title, section in (("Config", found.config_table()), ("Data", found.data_table())):
        rows.append([f"{title}:" if section else f"{title}: the same", *[""] * len(runs)])
        for name, values in section.items():
            rows.append([f"  {name}", *(value or "-" for value in values)])
    metrics = [["Metrics:", *heading], *([f"  {name}", *cells] for name, *cells in found.metrics_table())]
    lines = list(aligned(rows))
    if found.metrics:
        lines += aligned(metrics)
    answer(found, [*lines, *found.warnings, *found.verdicts], as_json)


@app.command()
def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    from shardwise.config.root import Config

    say_json(Config.model_json_schema())


@app.command()
def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 8501,
    host: Annotated[
        str, typer.Option(help="The address to listen on. On any but loopback, it is read-only.")
    ] = "127.0.0.1",
) -> None:
    """Open the dashboard."""
    from shardwise.ui.serve import serve

    serve(host, port)
