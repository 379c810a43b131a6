"""The model folder: everything needed to score new rows, in open formats."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from shardwise.artifacts import Artifact, Store, artifacts_in, checksum_file, file_stamp, replace_durably
from shardwise.components.ingest.notation import Notation
from shardwise.components.predict.swap import swap_folders
from shardwise.components.shard.transform import Transforms
from shardwise.components.train.categories import Feature
from shardwise.components.validate.target import Target
from shardwise.errors import ShardwiseError, UsageError
from shardwise.records import ColumnType, Record

FORMAT = 1
SPEC_FILE = "shardwise.json"
MODEL_FILE = "model.txt"
_TABLES = "tables"


class ModelSpec(Record):
    format: int = FORMAT
    ingest: dict[str, Any]
    """The `ingest` settings that say how to read a file."""
    notation: Notation
    """What was detected in the training files. It settles a new file that is ambiguous."""
    source_columns: dict[str, ColumnType]
    training_only: tuple[str, ...]
    """Source columns that only the label, the weight, the split or the filter were seen to use."""
    transforms: Transforms
    features: tuple[Feature, ...]
    target: Target


class Contents(NamedTuple):
    spec: ModelSpec
    trees: str
    tables: dict[Artifact, pa.Table]


def folder_files(store: Store, spec: ModelSpec, model: Artifact, texts: Mapping[str, str]) -> dict[str, Artifact]:
    """Return the folder as artifacts, from which any workspace can write it."""
    tables = {f"{_TABLES}/{table.name}": table for table in artifacts_in(spec.model_dump())}
    texts = {SPEC_FILE: spec.model_dump_json(indent=1), **texts}
    return tables | {MODEL_FILE: model} | {name: store.write_text(".txt", text) for name, text in texts.items()}


def write_folder(store: Store, folder: Path, files: Mapping[str, Artifact]) -> None:
    """Make the folder appear whole, in the place of any that was there. Scratch must be on its filesystem."""
    draft = store.scratch_file()
    (draft / _TABLES).mkdir(parents=True)
    for name, artifact in files.items():
        replace_durably(shutil.copyfile(store.fetch(artifact), draft / uuid4().hex), draft / name)
    folder.parent.mkdir(parents=True, exist_ok=True)
    if folder.exists():
        swap_folders(draft, folder)
    else:
        replace_durably(draft, folder)


def folder_holds(folder: Path, files: Mapping[str, Artifact]) -> bool:
    paths = {folder / name: artifact for name, artifact in files.items()}
    return all(path.is_file() and checksum_file(path) == artifact.checksum for path, artifact in paths.items())


def _read_spec(folder: Path) -> ModelSpec:
    if not (folder / SPEC_FILE).is_file():
        raise UsageError(
            f"{folder} is not a model folder: it has no {SPEC_FILE}.", "Give a run's number or its folder."
        )
    try:
        data = json.loads((folder / SPEC_FILE).read_bytes())
        if data["format"] > FORMAT:
            message = f"{folder} is in model format {data['format']}, and this Shardwise reads up to {FORMAT}."
            raise ShardwiseError(message, "Upgrade Shardwise.", kind="model")
        return ModelSpec.model_validate(data)
    except (ValueError, KeyError, TypeError, ValidationError):
        raise damaged(folder / SPEC_FILE) from None


def read_folder(folder: Path) -> Contents:
    """Read all of one model, even if a newer one takes its place meanwhile. The folder is not needed afterwards."""
    while True:
        stamp = _stamp(folder)
        try:
            spec = _read_spec(folder)
            tables = {table: _read_table(folder, table) for table in artifacts_in(spec.model_dump())}
            contents = Contents(spec, _read_trees(folder), tables)
        except ShardwiseError:
            if _stamp(folder) == stamp:
                raise
        else:
            if _stamp(folder) == stamp:
                return contents


def _stamp(folder: Path) -> tuple[int, ...] | None:
    return file_stamp(folder) if folder.exists() else None


def _read_trees(folder: Path) -> str:
    try:
        text = (folder / MODEL_FILE).read_text(encoding="utf-8")
    except (OSError, UnicodeError):
        raise damaged(folder / MODEL_FILE) from None
    if "\nend of trees\n" not in text:  # LightGBM aborts the process on a model that is cut short.
        raise damaged(folder / MODEL_FILE)
    return text


def _read_table(folder: Path, artifact: Artifact) -> pa.Table:
    path = folder / _TABLES / artifact.name
    try:
        if checksum_file(path) == artifact.checksum:
            with pq.ParquetFile(path) as file:
                return file.read()
    except OSError:
        pass
    raise damaged(path)


def damaged(path: Path) -> ShardwiseError:
    return ShardwiseError(f"{path} is missing or damaged.", "Copy the whole model folder again.", kind="model")
