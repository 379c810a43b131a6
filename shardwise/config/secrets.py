"""Keep passwords, tokens and signed query strings out of all that is stored or shown."""

import os
import re
from typing import Any
from urllib.parse import quote

from shardwise.errors import ShardwiseError

REMOVED = "<removed>"
HOW_TO_PUT_BACK = "Put it back, or write ${NAME} to read it from the environment."

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_URL = re.compile(r"(?P<scheme>[a-z][\w+]*://)(?:(?P<login>[^/?]*)@)?(?P<place>[^?]*)(?:\?(?P<query>.*))?", re.I | re.S)
# `Bearer ${TOKEN}`, `user:${PASSWORD}` and `a=${A}&b=${B}` tell nothing secret.
_ONLY_VARIABLES = re.compile(r"(?:(?:[\w.-]+[ :=])?\$\{\w+\}[&:]?)+")


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def looks_like_url(text: str) -> bool:
    """Tell whether text without a scheme has a login or a query string, as a mistyped URL may."""
    return re.search(r"^[^/]*:.*@|^[^/]*@[^/]*/|\?[^/]*=|:/[^/].*@", text) is not None


def expand_variables(text: str) -> str:
    return _VARIABLE.sub(_look_up, text)


def expand_url(url: str) -> str:
    """In a login, a variable's `/`, `?` or `#` is part of the password, and must not end the host's name."""
    match = _URL.fullmatch(url)
    if not match or not match["login"]:
        return expand_variables(url)
    login = quote(expand_variables(match["login"]), safe="%:")
    return match["scheme"] + login + expand_variables(url[match.end("login") :])


def public_url(url: str) -> str:
    """Return the URL without its login and query string."""
    match = _URL.fullmatch(url)
    return match["scheme"] + match["place"] if match else url


def without_secrets(value: Any, *, key: str = "") -> Any:
    """Copy a config's plain data, with a mark in the place of each literal secret."""
    if isinstance(value, dict):
        if key == "headers":
            return {name: _masked(str(text)) for name, text in value.items()}
        return {name: without_secrets(child, key=name) for name, child in value.items()}
    if isinstance(value, list | tuple):
        if key == "urls":  # A notice's address may hold its token anywhere.
            return [_masked(url) for url in value]
        return [without_secrets(child) for child in value]
    # In an S3 address, `?` is a wildcard.
    if isinstance(value, str) and not value.startswith("s3://") and (match := _URL.fullmatch(value)):
        login = f"{_masked(match['login'])}@" if match["login"] else ""
        query = f"?{_masked(match['query'])}" if match["query"] else ""
        return match["scheme"] + login + match["place"] + query
    return value


def with_secrets(stored: Any, current: Any, *, key: str = "") -> Any:
    """Undo `without_secrets`, taking each secret from the same place in the config as it is now."""
    if isinstance(stored, dict):
        current = current if isinstance(current, dict) else {}
        return {
            name: with_secrets(child, current.get(name), key=f"{key}.{name}".lstrip("."))
            for name, child in stored.items()
        }
    if isinstance(stored, list):
        current = current if isinstance(current, list) else [current]
        padded = [*current, *[None] * len(stored)]
        return [with_secrets(child, now, key=key) for child, now in zip(stored, padded, strict=False)]
    if not isinstance(stored, str) or REMOVED not in stored:
        return stored
    if current is not None and (stored == REMOVED or public_url(str(current)) == public_url(stored)):
        return current
    message = f"{key} held a secret ({stored}), which is never stored, and the config file no longer has it."
    raise ShardwiseError(message, f"Put it back in the file, or pass it with --set {key}=...", kind="secret")


def _look_up(variable: re.Match[str]) -> str:
    name = variable[1]
    if name not in os.environ:
        message = f"The config uses ${{{name}}}, but that environment variable is not set."
        raise ShardwiseError(message, f"Set it with `export {name}=...`.", kind="secret")
    return os.environ[name]


def _masked(text: str) -> str:
    return text if _ONLY_VARIABLES.fullmatch(text) else REMOVED
