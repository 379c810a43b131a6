"""The `shardwise` command. Each command imports what it needs, so that the quick ones stay quick."""

import gc
import json
import sys
from io import TextIOWrapper

from shardwise.cli.interrupts import ending_on_ctrl_c
from shardwise.errors import ShardwiseError, UsageError


@ending_on_ctrl_c()
def main() -> None:
    gc.set_threshold(50_000, 20, 100)  # Importing makes many objects and little garbage.
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may hold letters that the locale lacks.
    from typer import TyperException

    from shardwise.cli import inspecting, releasing, running, using  # noqa: F401
    from shardwise.cli.common import app, complain

    failure: ShardwiseError
    try:
        sys.exit(app(prog_name="shardwise", standalone_mode=False))
    except TyperException as error:
        failure = UsageError(
            error.format_message().replace("Value error, ", ""), "`--help` says more." if sys.argv[1:] else None
        )
    except OSError as error:
        if error.errno is None:
            raise
        failure = ShardwiseError(f"{error.filename or 'A file'}: {error.strerror}.", kind="disk")
    except ShardwiseError as error:
        failure = error
    finally:
        gc.freeze()  # Or Python spends most of a second, on its way out, collecting what Prefect imported.
    complain(failure.message, failure.hint, failure.details)
    if "--json" in sys.argv:
        print(
            json.dumps(
                {
                    "error": {
                        "stage": None,
                        "unit": None,
                        "kind": failure.kind,
                        "message": failure.message,
                        "hint": failure.hint,
                    }
                }
            )
        )
    sys.exit(2 if isinstance(failure, UsageError) else 1)
