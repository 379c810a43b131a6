"""Know a file by its header, where it is plainly laid out as the one before it. That costs far less than detection."""

from shardwise.components.readers.base.blocks import Block
from shardwise.components.readers.base.cutting import Start
from shardwise.components.readers.base.layout import Dialect
from shardwise.config.sections.ingest import IngestConfig

# With these about, a file might quote or escape its fields in a way of its own.
_OTHER_QUOTING = (b"'", b"\\")


def recognize_delimited(data: bytes, offset: int, earlier: Dialect, settings: IngestConfig) -> Start | None:
    """Return what detection would, if the first line names the earlier file's columns and every row has as many."""
    text, names, syntax = data[offset:], earlier.names, earlier.syntax
    is_plain = len(names) > 1 and syntax.quote == '"' and not syntax.backslash_escapes
    if not is_plain or settings.header is False or any(mark in text for mark in _OTHER_QUOTING):
        return None
    headers = (syntax.delimiter.join(names), syntax.delimiter.join(f'"{name}"' for name in names))
    block = Block(text, syntax)
    if not len(block) or text[: block.offsets[1]].rstrip(b"\r\n") not in map(str.encode, headers):
        return None
    if (block.field_counts() != len(names)).any():
        return None
    dialect = earlier.model_copy(update={"header": (), "has_row_names": False})
    return Start(dialect, offset + int(block.offsets[1]))
