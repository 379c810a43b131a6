"""Arrow IPC, however it was written, gives the rows that Parquet gives, to every command."""

import gzip
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwise
from shardwise import ShardwiseError
from shardwise.flows.commands.init import write_config
from shardwise.flows.commands.plan import plan_run
from shardwise.flows.commands.predict import predict_to_file
from tests.support.project import customers


def as_ipc(table, new=pa.ipc.new_file, batch_rows=130, **options):
    sink = pa.BufferOutputStream()
    with new(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, batch_rows)
    return sink.getvalue().to_pybytes()


def from_polars(table):
    return pl.from_arrow(table).cast({"city": pl.Categorical}).write_ipc(None).getvalue()


WRITTEN = {
    "plain.arrow": as_ipc,
    "one-batch.arrow": lambda table: as_ipc(table, batch_rows=None),
    "lz4.feather": lambda table: as_ipc(table, compression="lz4"),
    "stream.arrow": lambda table: as_ipc(table, pa.ipc.new_stream, compression="zstd"),
    "polars.ipc": from_polars,
    "packed.arrow.gz": lambda table: gzip.compress(as_ipc(table)),
}


@pytest.mark.parametrize("size", ["9KB", "1MB"])
@pytest.mark.parametrize("name", WRITTEN)
def test_it_is_cut_and_joined_into_the_rows_of_the_same_table_in_parquet(project, name, size):
    table = customers(700)
    expected = project.read("a.parquet", table).cells
    job = project.read(name, WRITTEN[name](table), size=size)
    assert job.cells == expected
    assert job.table["_line"].to_pylist() == list(range(1, 701))
    assert (len(job.ran) > 5) == (size == "9KB")


def test_parts_are_bounded_by_their_decoded_size(project):
    text = pa.DictionaryArray.from_arrays(pa.array([0] * 5_000, pa.int8()), ["x" * 2_000])
    job = project.read("a.arrow", as_ipc(pa.table({"text": text}), batch_rows=None), size="1MB")
    assert max(unit.rows for unit in job.ran) <= 500


def test_init_plan_and_predict_read_it(project):
    table = customers().select(["age", "spend", "city", "left"])
    project.write("a.feather", as_ipc(table, compression="lz4"))
    text = write_config(["a.feather"], "left", [], Path("job.yaml"), {}, force=False)
    assert "files: a.feather  # arrow" in text
    assert plan_run(Path("job.yaml"), {}).rows == len(table)

    model = project.inline(ingest={"files": "a.feather"}, columns={"label": "left"}).model
    predict_to_file(str(model), ["a.feather"], Path("out.parquet"), [], {}, explain=False)
    assert pq.read_table("out.parquet") == shardwise.load_model(model).predict(table)


WHOLE = as_ipc(pa.table({"word": ["abc", "def"]}))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.arrow", WHOLE[:-20], "a.arrow is truncated, damaged or not Arrow IPC"),
        ("a.arrow", as_ipc(customers(700), pa.ipc.new_stream)[:-500], "a.arrow is truncated, damaged"),
        ("a.arrow", WHOLE.replace(b"\3\0\0\0\6\0\0\0", b"\3\0\0\x70\6\0\0\0"), "a.arrow is truncated, damaged"),
        ("a.arrow", b"x,y\n1,2\n", "not Arrow IPC"),
        ("a.arrow", b"", "not Arrow IPC"),
        ("a.arrow", as_ipc(customers().slice(0, 0)), "a.arrow is empty"),
        ("a.feather", b"FEA1" + bytes(100), "Feather's version 1"),
        ("a.bin", WHOLE, "a.bin is Arrow IPC.\nSet ingest.format to arrow"),
    ],
    ids=["cut", "cut stream", "wild offset", "text", "no bytes", "no rows", "old Feather", "other ending"],
)
def test_what_cannot_be_read_is_refused_plainly(project, name, content, message):
    with pytest.raises(ShardwiseError, match=message):
        project.read(name, content)
