"""Know a file by its header, where it is plainly laid out as the one before it. That costs far less than detection.

Which file came before depends on kills and on workers, so only cases that detection would settle alike are taken.
"""

import re

from shardwise.components.readers.base.blocks import Block
from shardwise.components.readers.base.cutting import Start
from shardwise.components.readers.base.layout import Dialect
from shardwise.components.tables import MARKER, NUMBER
from shardwise.config.sections.ingest import IngestConfig

_OTHER_QUOTING = (b"'", b"\\")
_WORDS = re.compile(r"[^\W\d][\w .()-]*")
_VALUE = re.compile(rf"{NUMBER}|{MARKER}|(?i:true|false|t|f|yes|no|epoch)")


def recognize_delimited(data: bytes, offset: int, earlier: Dialect, settings: IngestConfig) -> Start | None:
    """Return what detection would, if the first line names the earlier file's columns and every row has as many."""
    text, names, delimiter = data[offset:], earlier.names, earlier.syntax.delimiter
    if not _is_plain(earlier, settings) or any(mark in text for mark in _OTHER_QUOTING):
        return None
    block = Block(text, earlier.syntax)
    if not len(block) or (block.field_counts() != len(names)).any():
        return None
    first_line, rows = text[: block.offsets[1]], text[block.offsets[1] :]
    headers = (delimiter.join(names), delimiter.join(f'"{name}"' for name in names))
    may_be_a_row = all(name.encode() in rows for name in names)
    if may_be_a_row or first_line.rstrip(b"\r\n") not in map(str.encode, headers):
        return None
    return Start(earlier.model_copy(update={"header": (), "has_row_names": False}), offset + len(first_line))


def _is_plain(dialect: Dialect, settings: IngestConfig) -> bool:
    syntax, names = dialect.syntax, dialect.names
    is_usual = syntax.delimiter in tuple(",;|\t") and syntax.quote == '"' and not syntax.backslash_escapes
    are_words = all(_WORDS.fullmatch(name) and not _VALUE.fullmatch(name) for name in names)
    may_be_header = settings.header is not False and set(names).isdisjoint(settings.null_values)
    return is_usual and len(names) > 1 and are_words and may_be_header
