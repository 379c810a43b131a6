"""A model as one ONNX graph, in 64-bit floats throughout."""

from importlib.util import find_spec

from shardwise.errors import ShardwiseError

if not (find_spec("onnx") and find_spec("onnxruntime")):
    raise ShardwiseError(
        "export-model needs ONNX and ONNX Runtime.", "Install Shardwise's `onnx` extra.", kind="install"
    )
