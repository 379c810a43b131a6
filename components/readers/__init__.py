"""One module a format, behind `Reader`. `shardwise.config.formats` is their table."""

from functools import cache
from pkgutil import resolve_name

from shardwise.components.readers.base.reader import Reader
from shardwise.components.sources.names import format_of
from shardwise.config.formats import DEFAULT_FORMAT, FORMATS, Format


@cache
def reader_for(file_format: Format) -> Reader:
    reader: Reader = resolve_name(f"{__name__}.{FORMATS[file_format].reader}")(file_format)
    return reader


def reader_for_file(name: str, declared: Format | None) -> Reader:
    return reader_for(declared or format_of(name) or DEFAULT_FORMAT)
