"""A worker process: it calls the functions that it is sent. It imports neither Prefect nor the database."""

import gc
import pickle
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from shardwise.errors import ShardwiseError
from shardwise.flows.pools.child_processes import block_optional_imports, die_with_parent


def serve(connection: Connection) -> None:
    # Loaded before the first unit arrives, while the coordinator is still getting ready.
    gc.disable()
    import pyarrow

    from shardwise.components import sql

    pyarrow.enable_signal_handlers(False)  # It would set them up for each call, and a worker is sent no Ctrl-C.
    sql.apply("value", pyarrow.array([0]))
    gc.freeze()
    gc.enable()
    while True:
        function, arguments = connection.recv()
        try:
            reply: tuple[bool, Any] = (True, function(**arguments))
        except Exception as error:
            reply = (False, portable(error))
        del arguments
        connection.send(reply)


def call_packed(packed: bytes, scratch: Path) -> bytes:
    """Do a call from another machine. It stays packed until here, so that Dask's own processes load none of it."""
    function, arguments = pickle.loads(packed)
    if "store" in arguments:
        arguments = {**arguments, "store": arguments["store"].with_scratch(scratch)}
    return pickle.dumps(function(**arguments))


def portable(error: Exception) -> Exception:
    """Return the error in a form that survives the trip, with its traceback as a note if the fault is ours."""
    if isinstance(error, ShardwiseError):
        return error
    trace = "".join(traceback.format_exception(error)).rstrip()
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"In the worker:\n{trace}")
    return error


if __name__ == "__main__":
    die_with_parent()
    if "lean" in sys.argv:
        block_optional_imports()
    serve(Connection(int(sys.argv[1])))
