"""Ask LightGBM's shared library about parameters. It loads in milliseconds; importing the package takes a second."""

import ctypes
import json
import os
import re
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from shardwise.errors import ShardwiseError


def spell(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(f"[{spell(item)}]" if isinstance(item, list) else spell(item) for item in value)
    return str(value)


def complaint_about(name: str, value: Any) -> str | None:
    """Have LightGBM parse one parameter, through the cheapest call that does, and return its complaint."""
    if isinstance(value, dict) or re.search(r"\s", spell(value)):
        return "must be a number, a word or a list."
    text = f"{name}={spell(value)} verbosity=-1".encode()
    sys.stderr.flush()
    kept, silence = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(silence, 2)  # It prints the complaint too.
    try:
        failed = _library().LGBM_GetSampleCount(1, text, ctypes.byref(ctypes.c_int()))
    finally:
        os.dup2(kept, 2)
        os.close(kept)
        os.close(silence)
    if not failed:
        return None
    complaint = re.sub(r" at /.*|[()]", "", _library().LGBM_GetLastError().decode().strip())
    complaint = re.sub("Unknown token.*", "it needs a number", complaint)
    return f"LightGBM refuses {value!r}: {complaint.replace('Check failed:', 'it needs')}."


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
        library = ctypes.CDLL(str(found[0]))
    except OSError as error:
        hint = "It needs OpenMP: `brew install libomp` on macOS, the libgomp1 package on Debian."
        raise ShardwiseError(f"LightGBM cannot be loaded: {error}", hint, kind="install") from None
    library.LGBM_GetLastError.restype = ctypes.c_char_p
    return library
