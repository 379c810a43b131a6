"""Put one folder in the place of another, so that a reader finds the old or the new, and never neither."""

import ctypes
import os
from pathlib import Path

_CURRENT_FOLDER, _EXCHANGE = -100, 2  # AT_FDCWD and RENAME_EXCHANGE


def swap_folders(one: Path, other: Path) -> None:
    """Only Linux does this in one step, on most filesystems. Elsewhere `other` is absent for an instant."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    if rename and rename(_CURRENT_FOLDER, os.fsencode(one), _CURRENT_FOLDER, os.fsencode(other), _EXCHANGE) == 0:
        return
    aside = other.rename(one.with_name(f"{one.name}.aside"))
    one.rename(other)
    aside.rename(one)
