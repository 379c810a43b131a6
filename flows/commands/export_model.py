"""`export-model`: write a model as one ONNX graph, once that has been seen to agree with it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardwise.artifacts import publishing
from shardwise.components.onnx.check import check_graph, rows_at_the_splits
from shardwise.components.onnx.graph import graph_of, inputs_of, missing_text
from shardwise.components.predict.trained import Trained
from shardwise.components.split.assign import TEST, VALID
from shardwise.components.tables import NUMBER, matches, read_table, vector
from shardwise.components.train.categories import Feature
from shardwise.errors import ShardwiseError, UsageError, aligned, counted, listing
from shardwise.flows.commands.load_model import folder_of, is_of_workspace
from shardwise.flows.published import find_published
from shardwise.flows.workspace import Workspace
from shardwise.records import ColumnType, Record

_ROWS, _MOST_SHARDS = 2_000, 4
_SPELLINGS: dict[ColumnType, str] = {"boolean": "1 or 0", "timestamp": "seconds since 1970, in UTC"}


class Input(Record):
    name: str
    type: str
    note: str


class Exported(Record):
    inputs: list[Input]
    outputs: list[str]
    held_out_rows: int
    made_up_rows: int

    def lines(self) -> Iterator[str]:
        held_out = f"{counted(self.held_out_rows, 'held-out row')} and " if self.held_out_rows else ""
        yield f"It agrees with the model on {held_out}{self.made_up_rows:,} rows made up from its splits."
        yield "Inputs, each with one value a row. A missing number is NaN, and missing text is empty:"
        yield from aligned([("", each.name, each.type, each.note) for each in self.inputs])
        yield f"Outputs: {listing(self.outputs, 12)}"


def export_model(model: str, path: Path) -> Exported:
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"{path} must end in .onnx.")
    if not path.parent.is_dir():
        raise UsageError(f"The folder {path.parent} does not exist.")
    trained = Trained(folder_of(model))
    if trained.encoder.is_sparse:
        message = "A model of wide sparse rows cannot be exported: ONNX's trees take dense rows."
        raise ShardwiseError(message, "Score with `predict` or `load_model`.", kind="model")
    graph = graph_of(trained)
    held_out = list(_held_out_rows(model, trained)) if is_of_workspace(model) else []
    check_graph(graph.SerializeToString(), trained, [*held_out, rows_at_the_splits(trained, _ROWS)])
    with publishing(path) as draft:
        draft.write_bytes(graph.SerializeToString())
    return Exported(
        inputs=[_input(trained, name, is_text) for name, is_text in inputs_of(trained).items()],
        outputs=[output.name for output in graph.graph.output],
        held_out_rows=sum(map(len, held_out)),
        made_up_rows=_ROWS,
    )


def _held_out_rows(model: str, trained: Trained) -> Iterator[pa.Table]:
    """There are none if `gc` has taken the run's work."""
    with Workspace.current() as workspace:
        store, shards = workspace.store(), find_published(workspace, model).output.shards
        for each in shards[-_MOST_SHARDS:]:  # Under a time split, they are the last.
            if store.has(each.shard) and store.has(each.assignment):
                splits = vector(read_table(store, each.assignment, ["split"])["split"])
                rows = np.flatnonzero(np.isin(splits, [VALID, TEST]))[:_ROWS]
                if len(rows):
                    yield read_table(store, each.shard, [*trained.encoder.columns, *trained.inputs], rows=rows)


def _input(trained: Trained, name: str, is_text: bool) -> Input:
    spec = trained.spec
    feature = next((each for each in spec.features if each.column == name), Feature(column=name, type="float"))
    notes = [_spelling_of_category(trained, feature) if is_text else _SPELLINGS.get(feature.type)]
    if padding := trained.paddings.get(name):
        notes.append(f"with its outer spaces, as in {padding.padded[0].as_py()!r}")
    if is_text and missing_text(trained, name):
        notes.append(f"empty text is a category here, and missing is {missing_text(trained, name)}")
    lookup = next((lookup for lookup in spec.transforms.lookups if name in lookup.columns), None)
    if name in dict(spec.transforms.derive):
        notes.append(f"derived: {dict(spec.transforms.derive)[name]}")
    elif lookup:
        notes.append(f"joined on {listing(lookup.keys)}")
    if spec.transforms.hook:
        notes.append("as the hook leaves it")
    return Input(name=name, type="string" if is_text else "double", note="; ".join(filter(None, notes)))


def _spelling_of_category(trained: Trained, feature: Feature) -> str | None:
    """Words have one spelling, but a number or a time has several."""
    known = trained.encoder.known_values(feature)
    examples = known.filter(matches(known, f"^{NUMBER}$")) if feature.type == "text" else known
    return f"spelled as in {listing(map(repr, examples.to_pylist()), 5)}" if len(examples) else None
