"""LightGBM's trees and objective as ONNX operators. The usual converter's 32-bit floats would lose our times."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import numpy_helper

from shardwise.components.onnx.builder import ML, Builder
from shardwise.components.tables import Vector
from shardwise.components.train.trees import ModelText

# The bits of LightGBM's `decision_type`.
_IS_CATEGORY, _MISSING_GOES_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8
_ZERO = float(np.float32(1e-35))  # LightGBM reads anything up to this size as 0, and splits at it and at its negative.
# ONNX's modes of a node.
_AT_MOST, _MEMBER = 0, 6
_TENSORS = {"nodes_modes": np.uint8, "nodes_splits": float, "leaf_weights": float, "membership_values": float}
_LONE_LEAF = {"split_feature": "0", "threshold": "0", "decision_type": "0", "left_child": "-1", "right_child": "-1"}


def scores_of(graph: Builder, model: ModelText, matrix: str, width: int) -> str:
    """Return what `Booster.predict` gives, with a column for each class."""
    is_zero = graph.call("LessOrEqual", graph.call("Abs", matrix), _ZERO)
    as_read, zero_as_missing = (graph.call("Where", is_zero, value, matrix) for value in (0.0, np.nan))
    both = graph.call("Concat", as_read, zero_as_missing, axis=1)
    raw = graph.call("TreeEnsemble", both, domain=ML, n_targets=model.trees_a_round, **_ensemble(model, width))
    if "average_output\n" in model.header:
        raw = graph.call("Div", raw, len(model.trees) / model.trees_a_round)
    [objective] = re.findall(r"^objective=(.*)$", model.header, flags=re.M)
    return _link(graph, raw, *objective.split())


def thresholds_of(model: ModelText) -> dict[int, Vector]:
    """By the matrix's column."""
    found = defaultdict(list)
    for tree in map(_fields, model.trees):
        for column, threshold in zip(tree["split_feature"].split(), tree["threshold"].split(), strict=True):
            found[int(column)].append(float(threshold))
    return {column: np.array(values) for column, values in found.items()}


def _link(graph: Builder, raw: str, objective: str, *settings: str) -> str:
    slope = next((float(each.removeprefix("sigmoid:")) for each in settings if each.startswith("sigmoid:")), 1.0)
    if objective in ("binary", "cross_entropy"):
        return graph.call("Sigmoid", graph.call("Mul", raw, slope))
    if objective == "multiclassova":
        each_alone = graph.call("Sigmoid", graph.call("Mul", raw, slope))
        return graph.call("Div", each_alone, graph.call("ReduceSum", each_alone, [1]))
    if objective == "multiclass":
        return graph.call("Softmax", raw, axis=1)
    if objective in ("poisson", "gamma", "tweedie"):
        return graph.call("Exp", raw)
    return graph.call("Mul", raw, graph.call("Abs", raw)) if "sqrt" in settings else raw


def _ensemble(model: ModelText, width: int) -> dict[str, Any]:
    parts: dict[str, list[Vector]] = defaultdict(list)
    nodes = leaves = 0
    for number, text in enumerate(model.trees):
        tree = _tree(_fields(text), width, nodes, leaves)
        tree["leaf_targetids"] = np.full(len(tree["leaf_weights"]), number % model.trees_a_round)
        nodes, leaves = nodes + len(tree["nodes_modes"]), leaves + len(tree["leaf_weights"])
        for name, values in tree.items():
            parts[name].append(values)
    joined = {name: np.concatenate(arrays).astype(_TENSORS.get(name, int)) for name, arrays in parts.items()}
    return {
        name: numpy_helper.from_array(values) if name in _TENSORS else values.tolist()
        for name, values in joined.items()
        if len(values)
    }


def _fields(tree: str) -> dict[str, str]:
    fields = dict(re.findall(r"^(\w+)=(.*)$", tree, flags=re.M))
    return fields | _LONE_LEAF if fields["num_leaves"] == "1" else fields


def _tree(fields: Mapping[str, str], width: int, first_node: int, first_leaf: int) -> dict[str, Vector]:
    """The columns in which zero counts as missing follow the `width` others."""

    def read(name: str, kind: type = int) -> Vector:
        return np.array(fields.get(name, "").split(), kind)

    kinds, thresholds = read("decision_type"), read("threshold", float)
    is_category, zero_is_missing = kinds & _IS_CATEGORY > 0, kinds & _ZERO_IS_MISSING > 0
    # A node that met no missing value in training takes one for zero.
    missing_goes_left = np.where(
        kinds & (_ZERO_IS_MISSING | _NAN_IS_MISSING), kinds & _MISSING_GOES_LEFT, thresholds >= 0
    )
    bitsets = np.split(read("cat_threshold").astype("<u4"), read("cat_boundaries")[1:-1])
    tree = {
        "tree_roots": np.array([first_node]),
        "nodes_featureids": read("split_feature") + width * (zero_is_missing & ~is_category),
        "nodes_modes": np.where(is_category, _MEMBER, _AT_MOST),
        "nodes_splits": thresholds,
        "nodes_missing_value_tracks_true": (missing_goes_left > 0) & ~is_category,
        "membership_values": _members([bitsets[int(place)] for place in thresholds[is_category]]),
        "leaf_weights": read("leaf_value", float),
    }
    for branch, children in (("true", read("left_child")), ("false", read("right_child"))):
        tree[f"nodes_{branch}leafs"] = children < 0
        tree[f"nodes_{branch}nodeids"] = np.where(children < 0, first_leaf + ~children, first_node + children)
    return tree


def _members(bitsets: Sequence[Vector]) -> Vector:
    """NaN ends each set."""
    sets = (np.flatnonzero(np.unpackbits(bits.view(np.uint8), bitorder="little")) for bits in bitsets)
    return np.concatenate([[], *(np.append(members, np.nan) for members in sets)])
