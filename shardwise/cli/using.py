"""Commands that use, check and clear what runs have left."""

from pathlib import Path
from typing import Annotated

import typer

from shardwise.cli.common import (
    DataArgument,
    JsonOption,
    ModelArgument,
    OutputOption,
    RunArgument,
    SetOption,
    answer,
    app,
    say,
    warn_of_earlier_model,
)
from shardwise.errors import counted, listing, spell_bytes
from shardwise.records import Split


@app.command()
def predict(
    model: ModelArgument,
    output: OutputOption,
    data: DataArgument = None,
    keep: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Copy this column to the output.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add each feature's contribution.")] = False,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score files with a model: a row out for every row in, in order."""
    from shardwise.components.predict.folder import read_spec
    from shardwise.config.document import parse_overrides
    from shardwise.flows.commands.load_model import folder_of
    from shardwise.flows.commands.predict import predict_to_file
    from shardwise.flows.pools.child_processes import block_optional_imports

    overrides, folder = parse_overrides(assignments or []), folder_of(model)
    if not read_spec(folder).transforms.hook:
        block_optional_imports()
    done = predict_to_file(folder, data or [], output, keep or [], overrides, explain=explain)
    warnings = [finding.message for finding in done.findings]
    answer(done, [f"Wrote {counted(done.rows, 'prediction')} to {output}", *warnings], as_json)


@app.command()
def evaluate(
    model: ModelArgument,
    data: DataArgument = None,
    against: Annotated[str | None, typer.Option(metavar="MODEL", help="Compare with it, on the same rows.")] = None,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Judge a model on labelled files, as its run judged it."""
    from shardwise.config.document import parse_overrides
    from shardwise.flows.commands.evaluate import evaluate_model

    evaluated = evaluate_model(model, data or [], against, parse_overrides(assignments or []))
    answer(evaluated, evaluated.lines(), as_json)


@app.command()
def export_model(
    model: ModelArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The .onnx file to write.")],
    as_json: JsonOption = False,
) -> None:
    """Write a model as one ONNX graph, with its encoders, calibration and threshold."""
    from shardwise.flows.commands.export_model import export_model as export_graph

    exported = export_graph(model, output)
    answer(exported, [f"Wrote {output}", *exported.lines()], as_json)


@app.command()
def export(
    output: OutputOption,
    run: RunArgument = None,
    split: Annotated[Split | None, typer.Option(help="Only this split's rows.")] = None,
) -> None:
    """Write a run's transformed rows, with their splits."""
    from shardwise.flows.commands.export import export_rows
    from shardwise.flows.workspace import Workspace

    with Workspace.current() as workspace:
        say(f"Wrote {counted(export_rows(workspace, run, output, split), 'row')} to {output}")
        warn_of_earlier_model(workspace.status(run), "rows and splits")


@app.command()
def verify(run: RunArgument = None, as_json: JsonOption = False) -> None:
    """Check every artifact of a run against its checksum."""
    from shardwise.flows.commands.verify import verify_run
    from shardwise.flows.workspace import Workspace

    with Workspace.current() as workspace:
        found = verify_run(workspace, run)
    lines = [f"{damage.stage} ({damage.unit}): {damage.message}" for damage in found.damaged]
    checked = f"Run {found.run}: {counted(found.artifacts, 'artifact')}, {spell_bytes(found.bytes)}"
    restart = f"`shardwise restart {found.run}`"
    if not lines:
        verdict = "all intact."
    elif found.collected:
        verdict = f"{len(lines):,} missing, since `gc` has removed its work. {restart} does it again."
    else:
        verdict = f"{len(lines):,} damaged or missing. {restart} rebuilds just those."
    answer(found, [*lines, f"{checked}, {verdict}"], as_json)
    raise typer.Exit(1 if lines else 0)


@app.command()
def gc(
    keep: Annotated[int, typer.Option(min=0, metavar="N", help="Keep the work of the newest N runs of each name.")] = 3,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Free the disk of drafts and of old runs' artifacts. Model folders and metrics stay."""
    from shardwise.flows.commands.gc import collect_garbage
    from shardwise.flows.workspace import Workspace

    with Workspace.current() as workspace:
        freed = collect_garbage(workspace, keep, dry_run=dry_run)
    amount = f"{'Would free' if dry_run else 'Freed'} {spell_bytes(freed.bytes)} in {counted(freed.files, 'file')}."
    answer(freed, [f"{amount} Runs whose work is kept: {listing(freed.kept_runs, 20) or 'none'}."], as_json)
