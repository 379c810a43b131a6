"""The table of file formats. It names each reader rather than importing it, so that a config loads without Arrow."""

from typing import TYPE_CHECKING, Literal, NamedTuple


class FileFormat(NamedTuple):
    reader: str
    """`module:Class`, in `shardwise.components.readers`."""
    endings: tuple[str, ...]


FORMATS = {
    "csv": FileFormat("delimited:CsvReader", (".csv",)),
    "tsv": FileFormat("delimited:TsvReader", (".tsv", ".tab")),
    "jsonl": FileFormat("json_lines:JsonLinesReader", (".jsonl", ".ndjson", ".json")),
    "parquet": FileFormat("parquet:ParquetReader", (".parquet", ".parq", ".pq")),
    "libsvm": FileFormat("libsvm:LibsvmReader", (".libsvm", ".svm", ".svmlight")),
    "arrow": FileFormat("arrow_ipc:ArrowReader", (".arrow", ".arrows", ".feather", ".ipc")),
    "xlsx": FileFormat("workbook:WorkbookReader", (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")),
    "sql": FileFormat("query_rows:QueryReader", ()),  # no file's, so `ingest.format` cannot name it
}
DEFAULT_FORMAT = "csv"

if TYPE_CHECKING:
    Format = str
else:
    Format = Literal[tuple(name for name, entry in FORMATS.items() if entry.endings)]
