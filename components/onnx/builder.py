"""Write a graph's nodes as one would write calls."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

ML = "ai.onnx.ml"
_OPSETS = {"": 21, ML: 5}
_IR_VERSION = 10


class Builder:
    """A value is known by its name. Inputs and outputs have one entry a row; most others are matrices."""

    def __init__(self) -> None:
        self._graph = helper.make_graph([], "shardwise", [], [])

    def input(self, name: str, kind: int) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, kind, ["rows"]))
        return name

    def output(self, name: str, value: str, kind: int = onnx.TensorProto.DOUBLE) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, kind, ["rows"]))

    def call(self, operator: str, *operands: Any, outputs: int = 1, **attributes: Any) -> str:
        """Return the first result. An operand that is no name becomes a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in operands]
        # The spaces keep them apart from a user's columns, whose names are trimmed.
        results = [f" {operator} {len(self._graph.node)}.{index}" for index in range(outputs)]
        self._graph.node.append(helper.make_node(operator, names, results, **attributes))
        return results[0]

    def column(self, matrix: str, place: int) -> str:
        return self.call("Gather", matrix, place, axis=1)

    def model(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
        return helper.make_model(self._graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="shardwise")

    def _constant(self, value: Any) -> str:
        name = f" constant {len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name
