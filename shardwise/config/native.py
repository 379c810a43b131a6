"""Ask LightGBM's shared library about parameters. It loads in milliseconds; importing the package takes a second."""

import ctypes
import json
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from shardwise.config import native_check
from shardwise.errors import ShardwiseError


def spell(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(f"[{spell(item)}]" if isinstance(item, list) else spell(item) for item in value)
    return str(value)


def complaints_about(params: Mapping[str, Any]) -> dict[str, str]:
    """Have LightGBM parse each parameter by itself, and return its complaints by name."""
    complaints, texts = {}, {}
    for name, value in params.items():
        if isinstance(value, dict) or re.search(r"\s", spell(value)):
            complaints[name] = "must be a number, a word or a list."
        else:
            texts[name] = f"{name}={spell(value)}"
    refused = _refused_among(tuple(texts.values())) if texts else {}
    for name, text in texts.items():
        if text in refused:
            complaints[name] = f"LightGBM refuses {params[name]!r}: {_reworded(refused[text])}."
    return complaints


def whole_among(names: Iterable[str]) -> set[str]:
    """Return the parameters that take only whole numbers."""
    complaints = complaints_about(dict.fromkeys(names, 1.5))
    return {name for name, complaint in complaints.items() if "type int" in complaint}


@cache
def _refused_among(texts: tuple[str, ...]) -> dict[str, str]:
    command = [sys.executable, "-I", "-S", native_check.__file__, _library()._name]
    done = subprocess.run(command, input=json.dumps(texts), capture_output=True, text=True, check=True)
    refused: dict[str, str] = json.loads(done.stdout.splitlines()[-1])  # LightGBM's warnings may come first.
    return refused


def _reworded(complaint: str) -> str:
    complaint = re.sub(r" at /.*|[()]", "", complaint.strip())
    return re.sub("Unknown token.*", "it needs a number", complaint).replace("Check failed:", "it needs")


@cache
def main_names() -> dict[str, str]:
    buffer = ctypes.create_string_buffer(1 << 20)
    _library().LGBM_DumpParamAliases(ctypes.c_int64(len(buffer)), ctypes.byref(ctypes.c_int64()), buffer)
    return {alias: name for name, aliases in json.loads(buffer.value).items() for alias in (name, *aliases)}


@cache
def _library() -> ctypes.CDLL:
    spec = find_spec("lightgbm")
    assert spec is not None
    assert spec.origin is not None
    name = "lib_lightgbm.dylib" if sys.platform == "darwin" else "lib_lightgbm.so"
    # A wheel keeps the library in the package; conda keeps it in the environment.
    found = [*Path(spec.origin).parent.rglob(name), Path(sys.prefix, "lib", name)]
    try:
        return ctypes.CDLL(str(found[0]))
    except OSError as error:
        hint = "It needs OpenMP: `brew install libomp` on macOS, the libgomp1 package on Debian."
        raise ShardwiseError(f"LightGBM cannot be loaded: {error}", hint, kind="install") from None
