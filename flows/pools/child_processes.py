"""Child processes that never outlive their parent, even one that is killed with no warning."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.abc import MetaPathFinder
from pathlib import Path


def start_child(
    module: str, descriptor: int, output: Path, environment: Mapping[str, str], arguments: Sequence[str] = ()
) -> "subprocess.Popen[bytes]":
    """Run one of our modules with a socket to talk on. Its standard input is a lifeline, which only we hold open."""
    with output.open("wb") as sink:
        return subprocess.Popen(
            # -P keeps the user's own `flows` or `random.py` from shadowing ours.
            [sys.executable, "-P", "-X", "faulthandler", "-u", "-m", module, str(descriptor), *arguments],
            stdin=subprocess.PIPE,
            stdout=sink,
            stderr=sink,
            pass_fds=[descriptor],
            env=dict(environment),
            start_new_session=True,  # Ctrl-C is for the parent, which then ends its children in order.
        )


def kill_child(process: "subprocess.Popen[bytes]") -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


def end_child(process: "subprocess.Popen[bytes]") -> None:
    kill_child(process)
    process.wait()
    if process.stdin:
        process.stdin.close()


def die_with_parent(clean_up: Callable[[], None] = lambda: None) -> None:
    """In a child: end it, and all that it started, as soon as the lifeline closes."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait() -> None:
        os.read(lifeline, 1)
        clean_up()
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=wait, daemon=True).start()


def block_optional_imports() -> None:
    """Arrow, DuckDB and LightGBM import these if they are installed, which costs each process two seconds and 100 MB.

    Call it only in a process of our own that runs no code of the user's.
    """
    sys.meta_path.insert(0, _BlockingFinder())


class _BlockingFinder(MetaPathFinder):
    def find_spec(self, name: str, *_: object) -> None:
        if name in ("pandas", "sklearn"):
            raise ModuleNotFoundError(name=name)


def last_lines(output: Path, count: int = 15) -> str:
    with suppress(OSError), output.open("rb") as file:
        file.seek(max(0, output.stat().st_size - 20_000))
        lines = file.read().decode(errors="replace").partition("\nExtension modules:")[0].strip().splitlines()
        # After a crash, Python lists every thread's stack. The crash itself is named at the top of that.
        crash = next((index for index, line in enumerate(lines) if line.startswith("Fatal Python error")), None)
        return "\n".join(lines[-count:] if crash is None else lines[max(0, crash - 5) : crash + count])
    return ""
