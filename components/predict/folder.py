"""The model folder: everything needed to score new rows, in open formats."""

import json
import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from shardwise.artifacts import Artifact, Store, artifacts_in, checksum_file, file_stamp, replace_durably
from shardwise.components.evaluate.decision import Decision
from shardwise.components.evaluate.judging import Judging
from shardwise.components.evaluate.profile import Profile
from shardwise.components.ingest.notation import Notation
from shardwise.components.predict.swap import swap_folders
from shardwise.components.shard.transform import Transforms
from shardwise.components.train.categories import Feature
from shardwise.components.validate.target import Target
from shardwise.errors import ShardwiseError, UsageError
from shardwise.records import ColumnType, Record

FORMAT = 3
"""The newest. A model is written in the oldest that can hold it, so that older releases read what they can."""
SPEC_FILE = "shardwise.json"
MODEL_FILE = "model.txt"
_TABLES = "tables"
_SINCE_FORMAT_2 = {"decision", "exposure", "quantiles"}


class ModelSpec(Record):
    format: int = 1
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
    decision: Decision = Decision()
    exposure: str | None = None
    """The column by which the trees' prediction is multiplied."""
    quantiles: tuple[float, ...] = ()
    profile: Profile = Profile()
    judging: Judging | None = None
    """Like the profile, it changes no prediction, so a release that does not know it may ignore it."""

    @property
    def model_files(self) -> list[str]:
        return [MODEL_FILE, *(f"model-q{level}.txt" for level in self.quantiles)]

    def of_features(self) -> "ModelSpec":
        """Return it as if its features, and any exposure, were the source columns."""
        columns = dict.fromkeys(filter(None, [self.exposure]), "float") | {f.column: f.type for f in self.features}
        as_they_are = {"ingest": {}, "notation": Notation(), "training_only": (), "transforms": Transforms()}
        return self.model_copy(update=as_they_are | {"source_columns": columns})

    def as_json(self) -> str:
        if any(feature.encoding == "sparse" for feature in self.features):
            return self.model_copy(update={"format": 3}).model_dump_json(indent=1)
        if self.model_dump(include=_SINCE_FORMAT_2, exclude_defaults=True):
            return self.model_copy(update={"format": 2}).model_dump_json(indent=1)
        return self.model_dump_json(indent=1, exclude=_SINCE_FORMAT_2)


class Contents(NamedTuple):
    spec: ModelSpec
    trees: dict[str, str]
    """By file."""
    tables: dict[Artifact, pa.Table]


def folder_files(
    store: Store, spec: ModelSpec, forests: Sequence[Artifact], texts: Mapping[str, str]
) -> dict[str, Artifact]:
    """Return the folder as artifacts, from which any workspace can write it."""
    tables = {f"{_TABLES}/{table.name}": table for table in artifacts_in(spec.model_dump())}
    texts = {SPEC_FILE: spec.as_json(), **texts}
    models = dict(zip(spec.model_files, forests, strict=True))
    return tables | models | {name: store.write_text(".txt", text) for name, text in texts.items()}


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


def store_folder(store: Store, folder: Path) -> dict[str, Artifact]:
    """Return what scoring needs of a folder as artifacts, which workers anywhere can read."""
    spec = read_spec(folder)
    tables = [f"{_TABLES}/{table.name}" for table in artifacts_in(spec.model_dump())]
    names = [SPEC_FILE, *spec.model_files, *tables]
    return {name: store.write(Path(name).suffix, partial(shutil.copyfile, folder / name)) for name in names}


def folder_holds(folder: Path, files: Mapping[str, Artifact]) -> bool:
    paths = {folder / name: artifact for name, artifact in files.items()}
    return all(path.is_file() and checksum_file(path) == artifact.checksum for path, artifact in paths.items())


def read_spec(folder: Path) -> ModelSpec:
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
            spec = read_spec(folder)
            tables = {table: _read_table(folder, table) for table in artifacts_in(spec.model_dump())}
            contents = Contents(spec, {name: _read_trees(folder / name) for name in spec.model_files}, tables)
        except ShardwiseError:
            if _stamp(folder) == stamp:
                raise
        else:
            if _stamp(folder) == stamp:
                return contents


def _stamp(folder: Path) -> tuple[int, ...] | None:
    return file_stamp(folder) if folder.exists() else None


def _read_trees(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8")
    except (OSError, UnicodeError):
        raise damaged(path) from None
    if "\nend of trees\n" not in text:  # LightGBM aborts the process on a model that is cut short.
        raise damaged(path)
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
