"""`predict`: score files with a model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from shardwise.artifacts import Store
from shardwise.components.export import check_output, spare_inputs, write_output
from shardwise.components.predict.files import predict_files, reading_settings
from shardwise.components.predict.model import Scorer
from shardwise.components.sources.files import locate
from shardwise.components.sources.remote import Remote
from shardwise.flows.commands.load_model import load_model


def predict_to_file(
    model: str, files: Sequence[str], path: Path, keep: Sequence[str], overrides: Mapping[str, Any], *, explain: bool
) -> tuple[int, list[str]]:
    """Return the number of rows scored, and any warnings."""
    check_output(path)
    scorer = Scorer(load_model(model), keep, explain)
    remote = Remote(reading_settings(scorer, files, overrides))
    sources = locate(files, Path.cwd(), remote)
    spare_inputs(path, [Path(source.address) for source in sources])
    # Downloads go beside the output, since the system's temporary folder is often held in memory.
    with TemporaryDirectory(prefix=".shardwise-", dir=path.parent) as folder:
        rows = write_output(path, predict_files(scorer, sources, remote, Store(Path(folder), Path(folder))))
    return rows, list(scorer.warnings())
