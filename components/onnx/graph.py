"""The whole graph: from the feature columns, through encoders and trees, to the columns that `predict` gives."""

import numpy as np
import onnx
import pyarrow as pa
from onnx import TensorProto, helper

from shardwise.components.onnx.builder import ML, Builder
from shardwise.components.onnx.trees import scores_of
from shardwise.components.predict.trained import Trained
from shardwise.components.tables import vector
from shardwise.components.train.categories import Feature
from shardwise.components.train.trees import ModelText
from shardwise.errors import ShardwiseError
from shardwise.metrics.formulas import TINY

# A threshold is some row's own probability, which is not to miss it by the last digit.
_ROUNDING = 1e-12


def graph_of(trained: Trained) -> onnx.ModelProto:
    graph, spec = Builder(), trained.spec
    if not trained.usable_features:
        raise ShardwiseError("The model predicts a constant, so there is nothing to export.", kind="model")
    is_text = inputs_of(trained)
    for name in is_text:
        graph.input(name, TensorProto.STRING if is_text[name] else TensorProto.DOUBLE)
    matrix, width = _matrix(graph, trained), len(trained.encoder.sources)
    scores, *quantiles = (
        scores_of(graph, ModelText.parse(booster.model_to_string()), matrix, width)
        for booster in (trained.booster, *trained.quantile_boosters)
    )
    if spec.target.classes:
        _classify(graph, trained, scores)
    else:
        prediction = graph.column(scores, 0)
        graph.output("prediction", _exposed(graph, prediction, spec.exposure) if spec.exposure else prediction)
    if quantiles:
        rising = graph.call("TopK", graph.call("Concat", *quantiles, axis=1), [len(quantiles)], largest=0, outputs=2)
        for place, level in enumerate(spec.quantiles):
            graph.output(f"prediction_q{level}", graph.column(rising, place))
    model = graph.model()
    if clashes := [output.name for output in model.graph.output if output.name in is_text]:
        raise ShardwiseError(f"The feature {clashes[0]!r} has the name of an output.", "Rename it.", kind="model")
    return model


def inputs_of(trained: Trained) -> dict[str, bool]:
    """Tell for each whether it is text. The others are numbers."""
    categories = {feature.column for feature in trained.spec.features if feature.encoding != "number"}
    return {name: name in categories for name in trained.inputs}


def missing_text(trained: Trained, column: str) -> str:
    """Empty text stands for missing, unless it is a category of its own, as it can be in Parquet."""
    [feature] = [each for each in trained.spec.features if each.column == column]
    return "\\N" if "" in trained.encoder.known_values(feature).to_pylist() else ""


def _matrix(graph: Builder, trained: Trained) -> str:
    columns: dict[int, str] = {}
    for source, feature in enumerate(trained.spec.features):
        if feature.column in trained.usable_features:
            outputs = [feature.column] if feature.encoding == "number" else _encoded(graph, trained, feature)
            matrices = (graph.call("Unsqueeze", output, [1]) for output in outputs)
            columns |= dict(zip(trained.encoder.places[source], matrices, strict=True))
    unused = next(iter(columns.values()))  # No tree asks about the others, so any values will do.
    return graph.call("Concat", *(columns.get(place, unused) for place in range(len(trained.encoder.sources))), axis=1)


def _encoded(graph: Builder, trained: Trained, feature: Feature) -> list[str]:
    known = trained.encoder.known_values(feature).to_pylist()
    slots = {value: slot for slot, value in enumerate([*known, missing_text(trained, feature.column)])}
    slot = graph.call(
        "LabelEncoder",
        feature.column,
        domain=ML,
        keys_strings=list(slots),
        values_int64s=list(slots.values()),
        default_int64=len(known) + 1,
    )
    return [graph.call("Gather", values.astype(float), slot) for values in trained.encoder.by_slot(feature)]


def _classify(graph: Builder, trained: Trained, scores: str) -> None:
    target, decision = trained.spec.target, trained.spec.decision
    if target.task == "binary":
        probability = graph.column(scores, 0)
        if decision.calibration:
            inside = graph.call("Clip", probability, TINY, 1 - TINY)
            log_odds = graph.call("Log", graph.call("Div", inside, graph.call("Sub", 1.0, inside)))
            line = graph.call(
                "Add", graph.call("Mul", log_odds, decision.calibration.slope), decision.calibration.intercept
            )
            probability = graph.call("Sigmoid", line)
        limit = 0.5 if decision.threshold is None else decision.threshold - _ROUNDING
        chosen = graph.call("Cast", graph.call("Greater", probability, limit), to=TensorProto.INT64)
        probabilities = {"probability": probability}
    else:
        chosen = graph.call("ArgMax", scores, axis=1, keepdims=0)
        probabilities = {
            f"probability_{name}": graph.column(scores, place) for place, name in enumerate(target.classes)
        }
    labels = target.decode(np.arange(len(target.classes)))
    classes = vector(labels.cast(pa.string()) if target.type == "timestamp" else labels)
    graph.output("prediction", graph.call("Gather", classes, chosen), helper.np_dtype_to_tensor_dtype(classes.dtype))
    for name, value in probabilities.items():
        graph.output(name, value)


def _exposed(graph: Builder, rate: str, exposure: str) -> str:
    return graph.call("Where", graph.call("GreaterOrEqual", exposure, 0.0), graph.call("Mul", rate, exposure), np.nan)
