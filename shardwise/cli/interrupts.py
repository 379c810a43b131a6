"""Have Ctrl-C end a command quietly, whatever code it lands in."""

import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_PAUSE_SECONDS = 0.02
_PATIENCE_SECONDS = 5
"""An import that takes longer may be a user's hook that hangs."""


@contextmanager
def ending_on_ctrl_c() -> Iterator[None]:
    pressed_at: list[float] = []

    def interrupt(_: int, frame: FrameType | None) -> None:
        pressed_at.append(time.monotonic())
        if _could_be_lost(frame) and pressed_at[-1] - pressed_at[0] < _PATIENCE_SECONDS:
            _press_again_soon()
        else:
            raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # A shell has its background jobs ignore it.
        signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = _on_ignored_exception
    try:
        yield
    except (KeyboardInterrupt, Exception):
        if not pressed_at:
            raise
        sys.exit(130)  # DuckDB and Pydantic turn the interrupt into errors of their own.


def _could_be_lost(frame: FrameType | None) -> bool:
    """In an import, a library may swallow the interrupt, or abort the process. In our hook, Python drops it."""
    callers = [each.f_code for each, _ in traceback.walk_stack(frame)]
    is_importing = any(code.co_filename == "<frozen importlib._bootstrap>" for code in callers)
    return is_importing or _on_ignored_exception.__code__ in callers


def _on_ignored_exception(ignored: "sys.UnraisableHookArgs") -> None:
    """Python drops what a finalizer or a callback raises."""
    if ignored.exc_type is KeyboardInterrupt:
        _press_again_soon()
    else:
        sys.__unraisablehook__(ignored)


def _press_again_soon() -> None:
    timer = threading.Timer(_PAUSE_SECONDS, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT])
    timer.daemon = True
    timer.start()
