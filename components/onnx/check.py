"""Run a graph in ONNX Runtime, and hold it to what `predict` gives."""

from collections.abc import Iterable

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.components.onnx.graph import inputs_of, missing_text
from shardwise.components.onnx.trees import thresholds_of
from shardwise.components.predict.scorer import Scorer
from shardwise.components.predict.trained import Trained
from shardwise.components.tables import Vector, as_floats, as_text, vector
from shardwise.components.train.trees import ModelText
from shardwise.errors import ShardwiseError

_TOLERANCE = 1e-7


def check_graph(graph: bytes, trained: Trained, tables: Iterable[pa.Table]) -> None:
    """The tables hold the feature columns."""
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    missing = {name: missing_text(trained, name) for name, is_text in inputs_of(trained).items() if is_text}
    for table in tables:
        expected = Scorer(trained, (), explain=False).predict(table)
        feed = {name: _fed(table[name], missing.get(name)) for name in inputs_of(trained)}
        for name, values in zip(expected.column_names, session.run(expected.column_names, feed), strict=True):
            if differing := np.count_nonzero(~_agree(values, expected[name])):
                message = f"The graph's {name} differs from the model's in {differing:,} of {len(table):,} rows."
                raise ShardwiseError(message, "Nothing was written. Use the model folder instead.", kind="model")


def rows_at_the_splits(trained: Trained, count: int) -> pa.Table:
    """Make up rows on and just past the trees' thresholds, with missing values and unknown categories."""
    thresholds, rng = thresholds_of(ModelText.parse(trained.booster.model_to_string())), np.random.default_rng(0)
    columns = dict.fromkeys(filter(None, [trained.spec.exposure]), rng.uniform(0, 2, count))
    for place, feature in enumerate(trained.spec.features):
        if feature.encoding == "number":
            edges = thresholds.get(place, np.ones(1))
            edges = edges[np.abs(edges) < 1e300]
            usual, odd = pa.array(np.concatenate([[1], edges, np.nextafter(edges, np.inf)])), pa.array([0, np.nan])
        else:
            usual, odd = trained.encoder.known_values(feature), pa.array(["\x1f unknown", None])
        is_odd = rng.random(count) < (0.2 if len(usual) else 1)
        places = np.where(
            is_odd, rng.integers(len(odd), size=count), len(odd) + rng.integers(len(usual) or 1, size=count)
        )
        columns[feature.column] = pa.concat_arrays([odd, usual]).take(places)
    return pa.table(columns)


def _fed(column: pa.ChunkedArray, missing: str | None) -> Vector:
    return as_floats(column) if missing is None else vector(as_text(column).dictionary_decode(), missing)


def _agree(values: Vector, expected: pa.ChunkedArray) -> Vector:
    if pa.types.is_floating(expected.type):
        return np.isclose(values, as_floats(expected), rtol=_TOLERANCE, atol=_TOLERANCE, equal_nan=True)
    return vector(pc.equal(pa.array(values).cast(expected.type), expected))
