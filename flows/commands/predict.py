"""`predict`: score files with a model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from shardwise.artifacts import Store
from shardwise.components.export import check_output, spare_inputs, write_output
from shardwise.components.predict.files import predict_files, reading_settings
from shardwise.components.predict.scorer import Scorer
from shardwise.components.predict.trained import Trained
from shardwise.components.sources.files import locate
from shardwise.components.sources.remote import Remote
from shardwise.errors import ShardwiseError
from shardwise.flows.commands.load_model import ModelName, folder_of
from shardwise.flows.commands.project_folder import input_files
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import list_runs, read_setup
from shardwise.records import Finding, Record


class Predicted(Record):
    rows: int
    findings: list[Finding]


def predict_to_file(
    model: ModelName,
    files: Sequence[str],
    path: Path,
    keep: Sequence[str],
    overrides: Mapping[str, Any],
    *,
    explain: bool,
) -> Predicted:
    check_output(path)
    model_folder = folder_of(model)
    trained = Trained(model_folder)
    scorer = Scorer(trained, keep, explain)
    remote = Remote(reading_settings(scorer, files, overrides))
    if remote.settings.sql and (key := remote.settings.sql.partition_by):
        scorer = Scorer(trained, [key, *keep], explain)  # The rows come in its order, not the query's.
    sources = locate(files, Path.cwd(), remote, remote.settings.versions())
    spare_inputs(path, [Path(source.address) for source in sources])
    if path.exists():
        spare_inputs(path, [*model_folder.glob("tables/*"), *_training_files(model_folder)])
    # Downloads go beside the output, since the system's temporary folder is often held in memory.
    with TemporaryDirectory(prefix=".shardwise-", dir=path.parent) as folder:
        rows = write_output(path, predict_files(scorer, sources, remote, Store(Path(folder), Path(folder))))
    return Predicted(rows=rows, findings=scorer.findings)


def _training_files(folder: Path) -> list[Path]:
    """Return the files that the model's run read. For a folder from elsewhere, those that any run here read."""
    with Workspace.current() as workspace:
        own = workspace.run_of_model(folder)
        try:
            runs = [own] if own else [run.run for run in list_runs(workspace.database)]
            return [path for run in runs for path in input_files(workspace, read_setup(workspace.database, run))]
        except ShardwiseError:  # A folder needs no workspace.
            return []
