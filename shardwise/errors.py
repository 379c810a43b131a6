"""Failures that the user can fix. Each gives the fact, the place and the next step."""

import errno
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

FREE_SOME_SPACE = (
    "Free some space (`shardwise gc` removes old runs' files), or move SHARDWISE_WORKSPACE. Nothing is lost."
)


class ShardwiseError(Exception):
    """A failure the user can fix, shown without a traceback.

    `kind` is a stable word for scripts. `fix` holds settings that would let the run go on,
    spelled as `--set` takes them. `details` is supporting text, such as a hook's traceback.
    """

    def __init__(
        self,
        message: str,
        hint: str | None = None,
        *,
        kind: str = "data",
        fix: Mapping[str, Any] | None = None,
        details: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.kind = kind
        self.fix = dict(fix or {})
        self.details = details
        self.unit: str | None = None

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message

    def __reduce__(self) -> tuple[Any, ...]:
        # Errors cross processes, and the default would call each subclass with the wrong arguments.
        return Exception.__new__, (type(self), self.message), self.__dict__


class UsageError(ShardwiseError):
    """The call is wrong: nothing was tried."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint, kind="usage")


class Problem(NamedTuple):
    """One mistake in a config, at a key such as `("train", "rounds")`."""

    key: tuple[str | int, ...]
    message: str


class ConfigError(UsageError):
    """The config is wrong. The message lists every mistake found, one a line."""

    def __init__(self, mistakes: Sequence[str], hint: str | None = None) -> None:
        super().__init__("\n".join(mistakes), hint)
        self.kind = "config"


class DiskFilled(ShardwiseError):
    """A write to the folder found no room."""

    def __init__(self, folder: Path, free_bytes: int, *, needed_bytes: int = 0) -> None:
        message = f"The disk that holds {folder} is full ({spell_bytes(free_bytes)} free)."
        if needed_bytes:
            message += f" The whole run needs about {spell_bytes(needed_bytes)} there."
        super().__init__(message, FREE_SOME_SPACE, kind="disk_full")
        self.folder = folder


def is_full_disk(error: BaseException) -> bool:
    """Return whether the system refused a write for want of room, and no one has said yet on which disk."""
    if isinstance(error, ShardwiseError):
        return False
    # DuckDB, and at times Arrow, give the system's words without its number.
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left on device" in str(error)


def suggest(name: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the nearest choice, or else lists some."""
    choices = list(choices)
    if close := nearest(name, choices):
        return f"Did you mean {close!r}?"
    return f"Choose from: {listing(choices, 20)}."


def nearest(name: str, choices: Iterable[str]) -> str | None:
    folded = {choice.casefold(): choice for choice in choices}
    close = get_close_matches(name.casefold(), folded, n=1, cutoff=0.7)
    return folded[close[0]] if close else None


def listing(items: Iterable[object], most: int = 5) -> str:
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def as_setting(key: str, value: object) -> str:
    """Spell a setting for a message, so that it can be pasted into a config."""
    return f"`{key}: {json.dumps(value, ensure_ascii=False)}`"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def spell_bytes(count: float) -> str:
    for unit, size in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} bytes"


def spell_seconds(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes = round(seconds) // 60
    return f"{minutes} min {round(seconds) % 60} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def spell_moment(value: float, *, is_timestamp: bool) -> str:
    return f"{datetime(1970, 1, 1) + timedelta(seconds=value)}" if is_timestamp else f"{value:.15g}"


def spell_estimate(seconds: float, rounds: int) -> str:
    """Say a time no more exactly than it is known."""
    if seconds < 90:
        rough = f"{5 * max(1, round(seconds / 5))} seconds"
    elif seconds < 90 * 60:
        rough = f"{seconds / 60:.0f} minutes"
    else:
        rough = f"{seconds / 3600:,.0f} hours"
    return f"roughly {rough}, if boosting goes through all {counted(rounds, 'round')}"


def spell_number(value: float | None) -> str:
    if value is None:
        return ""
    if 1e4 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    is_ordinary = value == 0 or 1e-3 <= abs(value) < 1e4
    return f"{value:.4f}" if is_ordinary else f"{value:.4g}"


def spell_value(value: float) -> str:
    """For a column's own values, which need no zeros at the end."""
    return re.sub(r"\.0+$|(\.\d*[1-9])0+$", r"\1", spell_number(value))


def aligned(rows: Sequence[Sequence[object]]) -> list[str]:
    """Lay the rows out as aligned columns."""
    cells = [["" if cell is None else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
