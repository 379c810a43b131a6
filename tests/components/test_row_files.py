import numpy as np
import pyarrow as pa
import pytest

from shardwise.artifacts import Store
from shardwise.components.row_files import read_row_file, write_row_file
from shardwise.components.tables import read_table, write_rows, write_table

ROWS = 40_000
RNG = np.random.default_rng(0)


def saved(path, **columns):
    rows = pa.record_batch(columns)
    write_row_file(rows, path)
    return pa.table(rows)


def with_gaps(values, kind=None):
    return pa.array(np.resize(values, ROWS), kind, mask=np.arange(ROWS) % 7 == 3)


@pytest.mark.parametrize("bits", [7, 15, 31, 62])
def test_integers_on_either_side_of_a_limit_come_back_as_they_were(tmp_path, bits):
    limit = 2**bits
    ends = {"within": [-limit, limit - 1], "above": [0, limit], "below": [-limit - 1, 0]}
    table = saved(tmp_path / "a", **{name: with_gaps(values) for name, values in ends.items()})
    assert read_row_file(tmp_path / "a").equals(table, check_metadata=True)


@pytest.mark.parametrize("values", [1, 127, 128, 129, 32_768, 32_769])
def test_text_comes_back_as_it_was_however_many_values_it_has(tmp_path, values):
    codes = with_gaps(np.arange(values)[::-1], pa.int32())
    table = saved(tmp_path / "a", text=pa.DictionaryArray.from_arrays(codes, np.arange(values).astype(str)))
    assert read_row_file(tmp_path / "a").equals(table, check_metadata=True)


def test_other_columns_keep_their_types_and_any_can_be_read_alone(tmp_path):
    kinds = [pa.int16(), pa.int32(), pa.int64(), pa.uint64(), pa.float64(), pa.timestamp("us")]
    columns = {str(kind): with_gaps([1, 2, 3], kind) for kind in kinds}
    table = saved(tmp_path / "a", **columns, empty=pa.nulls(ROWS, pa.int64()), untyped=pa.nulls(ROWS))
    assert read_row_file(tmp_path / "a") == table
    assert read_row_file(tmp_path / "a", ["int64", "int16"]) == table.select(["int64", "int16"])
    assert saved(tmp_path / "b", untyped=pa.nulls(ROWS)) == read_row_file(tmp_path / "b")


@pytest.mark.parametrize("write", [write_rows, write_table])
@pytest.mark.parametrize("places", [[], [3], [39_999, 0, 3, 0, 200]])
def test_chosen_rows_come_back_in_their_order_and_with_their_types(tmp_path, write, places):
    numbers = with_gaps(np.arange(300))
    table = pa.table({"number": numbers, "text": numbers.cast(pa.string()).dictionary_encode(), "other": numbers})
    store, rows = Store(tmp_path / "store", tmp_path / "scratch"), np.array(places, int)
    found = read_table(store, write(store, table), ["text", "number"], rows=rows)
    wanted = table.select(["text", "number"]).take(rows)
    assert found.schema == wanted.schema
    assert found.to_pylist() == wanted.to_pylist()


def test_small_integers_take_a_byte_each_and_what_compresses_well_is_compressed(tmp_path):
    saved(tmp_path / "small", n=RNG.integers(-100, 100, ROWS))
    assert ROWS < (tmp_path / "small").stat().st_size < 1.05 * ROWS
    addresses = pa.array([f"https://example.com/products/garden/{n}" for n in range(ROWS)]).dictionary_encode()
    table = saved(tmp_path / "text", address=addresses)
    assert (tmp_path / "text").stat().st_size < table.nbytes / 3
    table = saved(tmp_path / "sorted", amount=np.append(RNG.random(ROWS // 10), np.zeros(ROWS)))
    assert (tmp_path / "sorted").stat().st_size < table.nbytes / 3
