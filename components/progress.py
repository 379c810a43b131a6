"""Let a long unit tell whoever runs it how far it has come."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

listener: ContextVar[Callable[[Any], None]] = ContextVar("listener", default=lambda update: None)


def report(update: object) -> None:
    listener.get()(update)
