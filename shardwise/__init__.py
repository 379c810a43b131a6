"""Train LightGBM on tabular data that is too large or too dirty for a script.

The names below, and `shardwise.flows.pipeline`, are the public interface. Everything else is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardwise.api import evaluate, load_model, promote, restart, run, status
    from shardwise.components.predict.model import Model
    from shardwise.config.loading import load_config
    from shardwise.config.root import Config
    from shardwise.errors import ConfigError, ShardwiseError
    from shardwise.reporting import RunFailed, RunStatus

__all__ = [
    "Config",
    "ConfigError",
    "Model",
    "RunFailed",
    "RunStatus",
    "ShardwiseError",
    "evaluate",
    "load_config",
    "load_model",
    "promote",
    "restart",
    "run",
    "status",
]

_HOMES = {
    **dict.fromkeys(["evaluate", "load_model", "promote", "restart", "run", "status"], "api"),
    **dict.fromkeys(["ConfigError", "ShardwiseError"], "errors"),
    **dict.fromkeys(["RunFailed", "RunStatus"], "reporting"),
    "Config": "config.root",
    "Model": "components.predict.model",
    "load_config": "config.loading",
}


def __getattr__(name: str) -> Any:
    # Every worker and every command imports this package, so it loads nothing until asked.
    if name == "flows":
        return import_module("shardwise.flows")
    if name not in _HOMES:
        raise AttributeError(f"module 'shardwise' has no attribute {name!r}")
    return getattr(import_module(f"shardwise.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "flows"]
