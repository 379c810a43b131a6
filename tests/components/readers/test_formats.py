"""Every format, compression and ordinary way of saving a file gives the same rows."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from datetime import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardwise import ShardwiseError
from tests.support.project import public

CLEAN = "name,price,day,open\nAnn,1.5,2024-01-31,true\nBo,1234.25,2024-02-01,false\nZoë,,2024-03-15,true\n"
CELLS = {
    "name": ["Ann", "Bo", "Zoë"],
    "price": [1.5, 1234.25, None],
    "day": [datetime(2024, 1, 31), datetime(2024, 2, 1), datetime(2024, 3, 15)],
    "open": [True, False, True],
}
SEMICOLONS = CLEAN.replace(",", ";")
SAVED = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no final newline": CLEAN.rstrip(),
    "blank lines": "\n\n" + CLEAN.replace("\n", "\n\n  \n"),
    "empty rows": CLEAN.replace("false\n", "false\n,,,\n"),
    "title": "Prices\nas of March\n\n" + CLEAN,
    "padded title": "Prices,,,\nMade on,2024-04-01,,\n,,,\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "spaces": CLEAN.replace(",", " , "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "quoted after spaces": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "letter case": CLEAN.replace("true", "TRUE").replace("false", "False").replace(",,", ",nUll,"),
    "iso spellings": CLEAN.replace("01-31", "01-31T00:00Z")
    .replace("2024-02-01", "2024/02/01")
    .replace("-15", "-15 02:00:00+02:00"),
    "day first": CLEAN.replace("2024-01-31", "31.01.2024")
    .replace("2024-02-01", "01/02/2024")
    .replace("2024-03-15", "15/3/2024"),
    "month names": CLEAN.replace("2024-01-31", "31 Jan 2024").replace("2024-02-01", '"February 1, 2024"'),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "points for thousands": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "commas for thousands": CLEAN.replace("1234.25", '"1,234.25"'),
}


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_rows(project, form):
    assert project.read("a.csv", SAVED[form]).cells == CELLS
    assert project.read("a.csv", size=1).cells == CELLS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_and_then_read(project, encoding):
    with pytest.raises(ShardwiseError, match=r"(?s)UTF-8.*ingest\.encoding"):
        project.read("a.csv", CLEAN.encode(encoding))
    assert project.read("a.csv", encoding=encoding).cells == CELLS


@pytest.mark.parametrize(
    ("text", "setting", "settled", "value"),
    [
        ("x,y\n01/02/2024,1\n03/04/2024,2\n", "timestamp_format", "%d/%m/%Y", datetime(2024, 2, 1)),
        ("x;y\n1,234;1\n5,678;2\n", "decimal", ",", 1.234),
        ("x;y\n1,234;1\n5,678;2\n", "thousands", ",", 1234),
        ("x;y\n1.234;1,5\n5.678;2,5\n", "thousands", ".", 1234),
    ],
)
def test_an_ambiguous_file_names_the_setting_that_settles_it(project, text, setting, settled, value):
    with pytest.raises(ShardwiseError, match=rf"(?s)ambiguous.*ingest\.{setting}"):
        project.read("a.csv", text)
    assert project.read("a.csv", **{setting: settled}).cells["x"][0] == value


def prices_beside_counts(price, odd_counts):
    counts = [*odd_counts, *range(len(odd_counts), 100)]
    return "price;count\n" + "".join(f"{price};{count}\n" for count in counts)


@pytest.mark.parametrize(
    ("price", "stray", "decimal", "value"),
    [
        ("1.125", "1.500,5", ".", 1.125),
        ("1.125", "1.234.567", ".", 1.125),
        ("0.25", "1.234.567", ".", 0.25),
        ("1,125", "1,234,567", ",", 1.125),
    ],
)
def test_a_stray_value_does_not_decide_how_another_column_is_read(project, price, stray, decimal, value):
    with pytest.raises(ShardwiseError, match=r"'price' are ambiguous: a stray value in 'count'"):
        project.read("a.csv", prices_beside_counts(price, [stray]))
    assert project.read("a.csv", decimal=decimal, bad_rows={"max": 1}).cells["price"] == [value] * 99


def test_a_stray_decimal_comma_does_not_turn_thousands_into_fractions(project):
    with pytest.raises(ShardwiseError, match=r"'price' are ambiguous: a stray value in 'count'"):
        project.read("a.csv", prices_beside_counts("1,125", ["1,5"]))
    assert project.read("a.csv", thousands=",", bad_rows={"max": 1}).cells["price"] == [1125] * 99


def test_a_notation_that_one_value_of_the_column_settles_is_reported(project):
    text = "price;count\n1,5;0\n" + "1,234;7\n" * 99
    guessed = project.read("a.csv", text)
    assert (guessed.cells["price"][:2], guessed.codes) == ([1.5, 1.234], {("guessed_notation", "price")})
    assert not project.read("a.csv", decimal=",").codes
    assert project.read("a.csv", decimal=".", thousands=",", bad_rows={"max": 1}).cells["price"] == [1234] * 99
    assert not project.read("a.csv", text + "0,25;1\n" * 9).codes
    assert not project.read("a.csv", "price;count\n1,5;0\n1,234;7\n").codes


def test_points_that_two_stray_values_turn_into_groups_are_reported(project):
    job = project.read("a.csv", "price;count\n1,5;1.234.567\n" + "1.125;7\n" * 99)
    assert (job.cells["price"][1], job.codes) == (1125, {("guessed_notation", "price")})


def test_a_few_amounts_among_whole_numbers_still_tell_the_notation(project):
    cells = project.read("a.csv", prices_beside_counts("45.000", ["1.500,5", "512,3"])).cells
    assert (cells["price"][0], cells["count"][:3]) == (45_000, [1500.5, 512.3, 2])


def test_quotes_escaped_with_backslashes_are_read(project):
    job = project.read("a.csv", 'text,n\n"say \\"hi\\" and\nthen go",1\nplain,2\n', size=1)
    assert job.cells == {"text": ['say "hi" and\nthen go', "plain"], "n": [1, 2]}


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_compressed_files_of_several_members_are_read_whole(project, ending):
    compress, data = COMPRESSORS[ending], CLEAN.encode()
    assert project.read(f"a.csv.{ending}", compress(data[:30]) + compress(data[30:])).cells == CELLS
    with pytest.raises(ShardwiseError, match=rf"a\.csv\.{ending} is truncated"):
        project.read(f"a.csv.{ending}", compress(data)[:-9])


def test_an_archive_s_members_are_files_of_their_own(project):
    pq.write_table(pa.table(CELLS), parquet := io.BytesIO())
    members = {"a.csv": CLEAN, "b/c.parquet": parquet.getvalue(), "__MACOSX/._a.csv": "junk", "README.md": "Hello"}
    job = project.read("all.zip", zipped(members))
    assert job.cells == {name: values * 2 for name, values in CELLS.items()}
    assert job.table["_file"].unique().to_pylist() == ["all.zip/a.csv", "all.zip/b/c.parquet"]
    assert job.table["_line"].to_pylist() == [2, 3, 4, 1, 2, 3]
    assert project.read("a.parquet.gz", gzip.compress(parquet.getvalue())).cells == CELLS


def test_files_are_matched_by_column_name(project):
    project.write("d/1.csv", "a,b\n1,x\n")
    project.write("d/2.csv", "b;a\ny;2\n")
    project.write("d/10.jsonl", '{"a": 3}\n')
    project.write("d/11.csv", "")
    job = project.read("d")
    assert job.cells == {"a": [1, 2, 3], "b": ["x", "y", None]}
    assert job.codes == {("missing_column", "b"), ("empty_file", None)}


def test_json_objects_become_dotted_columns_and_lists_are_left_out(project):
    rows = [{"a": {"b": {"c": 1}}, "tags": [1], "id": 2**64}, {"a": None, "tags": None, "x/y": 1.0}, {}]
    for size in (1, "1MB"):
        job = project.read("a.jsonl", "\n".join(map(json.dumps, rows)), size=size)
        assert job.cells == {"a.b.c": [1, None, None], "id": [str(2**64), None, None], "x/y": [None, 1.0, None]}
        assert job.codes == {("left_out_column", "tags")}


def test_a_json_key_is_only_text_to_the_query_that_extracts_it(project):
    row = {"it's": 1, "']) --": 2, "a\\": 3, "a\N{NO-BREAK SPACE}b": 4, "?": 5}
    assert project.read("a.jsonl", json.dumps(row)).cells == {key: [value] for key, value in row.items()}


def test_a_json_row_whose_keys_give_one_column_two_values_is_bad(project):
    rows = [{"a.b": 1}, {"a": {"b": 2}}, {"a.b": 3, "a": {"b": 3}}, {"a.b": 4, "a": {"b": 5}}, {"a.b": 6, "a.b ": 7}]
    for size in (1, "1MB"):
        job = project.read("a.jsonl", "\n".join(map(json.dumps, rows)), size=size, bad_rows={"max": 2})
        assert job.cells == {"a.b": [1, 2, 3]}
        assert [(row["line"], row["column"]) for row in job.bad_rows] == [(4, "a.b"), (5, "a.b")]


def test_a_parquet_folder_gives_its_partitions_as_columns(project):
    table = pa.table({"price": [Decimal("1.10")], "blob": [b"\xff"], "word": [b"ok"], "s": [{"t": 1}]})
    for folder in ("year=2023/shop=007", "year=2024/shop=a%20b"):
        project.write(f"d/{folder}/part-0.parquet", table)
    project.write("d/_SUCCESS", "")
    job = project.read("d")
    assert job.cells == {
        "price": [1.1] * 2,
        "word": ["ok"] * 2,
        "s.t": [1, 1],
        "year": [2023, 2024],
        "shop": ["007", "a b"],
    }
    assert job.codes == {("left_out_column", "blob")}


@pytest.mark.parametrize("size", [50, 3_000, "1MB"])
def test_parquet_row_groups_are_cut_and_joined_without_loss(project, size):
    pq.write_table(pa.table({"n": range(700)}), "a.parquet", row_group_size=130)
    table = project.read("a.parquet", size=size).table
    assert table["n"].to_pylist() == list(range(700))
    assert table["_line"].to_pylist() == list(range(1, 701))


@pytest.mark.parametrize("size", [1, "1MB"])
def test_libsvm_takes_queries_from_qid_or_from_the_file_beside_it(project, size):
    job = project.read("a.svm", "# made by hand\n2 qid:8 1:0.5 10:1 # first\n0 qid:3 2:0.7\n", size=size)
    assert job.cells == {"label": [2, 0], "qid": [8, 3], "f1": [0.5, 0], "f2": [0, 0.7], "f10": [1, 0]}
    project.write("b.train.query", "2\n1\n")
    job = project.read("b.train", "1 1:1\n0 1:2\n\n1 1:3\n", format="libsvm", size=size)
    assert job.cells["qid"] == ["b.train:1", "b.train:1", "b.train:2"]
    with pytest.raises(ShardwiseError, match=r"b\.train\.query counts 3 rows, but b\.train has 1"):
        project.read("b.train", "1 1:1\n", format="libsvm")


@pytest.mark.parametrize("size", [1, "1MB"])
def test_libsvm_files_that_count_from_different_indices_are_a_finding(project, size):
    project.write("d/a.svm", "1 0:1 1:2\n0 2:3\n")
    project.write("d/b.svm", "1 1:1 2:2\n0 3:3\n")
    [finding] = project.read("d", size=size).findings["ingest"]
    assert finding.code == "shifted_indices"
    assert finding.message.startswith("The indices run from 0 to 2 in d/a.svm, but reach 3 and are never 0 in d/b.svm.")


@pytest.mark.parametrize(
    "rows",
    [("1 0:1 2:3", "0 1:1 2:3"), ("1 1:1 2:3", "0 2:1 3:3"), ("1 0:1 2:3", "0 0:1 3:3"), ("1 0:1 2:3", "0 9:3", "0")],
    ids=["one lacks 0", "neither has 0", "both have 0", "far apart"],
)
def test_libsvm_files_may_use_different_indices(project, rows):
    for number, row in enumerate(rows):
        project.write(f"d/{number}.svm", row)
    assert project.read("d").codes == set()


def test_csv_spectrum(project):
    files = sorted(public("csv-spectrum/csvs").iterdir())
    assert len(files) >= 11
    for path in files:
        expected = json.loads((path.parent.parent / "json" / f"{path.stem}.json").read_text())
        job = project.read(path, types=dict.fromkeys(expected[0], "text"))
        rows = job.table.select(list(job.types)).to_pylist()
        assert [{name: cell or "" for name, cell in row.items()} for row in rows] == expected, path.name


def test_parquet_testing(project):
    compared = 0
    for path in sorted(public("parquet-testing").glob("*.parquet")):
        expected, table = pq.read_table(path, coerce_int96_timestamp_unit="us"), project.read(path).table
        for field in expected.schema:
            if pa.types.is_nested(field.type):
                continue
            theirs = expected[field.name]
            if pa.types.is_binary(field.type) or pa.types.is_fixed_size_binary(field.type):
                try:
                    theirs = theirs.cast(pa.string())
                except pa.ArrowInvalid:
                    assert field.name not in table.column_names
                    continue
            ours = table[field.name]
            if pa.types.is_timestamp(field.type):
                ours, theirs = ours.cast(pa.int64()), theirs.cast(pa.timestamp("us")).cast(pa.int64())
            values = [float(v) if isinstance(v, Decimal) else v for v in theirs.to_pylist()]
            np.testing.assert_equal(ours.to_pylist(), values, f"{path.name}: {field.name}")
            compared += 1
    assert compared > 200


def test_a_file_that_leaves_its_points_in_doubt_follows_the_files_beside_it(project):
    project.write("1.csv", "x;y\n8.123,5;1\n")
    project.write("2.csv", "x;y\n8.000;1\n750;1\n")
    project.write("3.csv", "x;y\n8.000;1\n7.5;1\n")
    assert project.read("*.csv").cells["x"] == project.read("*.csv", size=1).cells["x"] == [8123.5, 8000, 750, 8, 7.5]


def test_an_archive_with_two_members_of_one_name_is_refused(project):
    with pytest.raises(ShardwiseError, match=r"holds two files named a\.csv"):
        project.read("a.zip", zipped({"a.csv": CLEAN, "b.csv": CLEAN}).replace(b"b.csv", b"a.csv"))


def test_parquet_parts_are_bounded_by_their_decoded_size(project):
    project.write("a.parquet", pa.table({"text": ["x" * 2_000] * 5_000}))
    assert max(unit.rows for unit in project.read("a.parquet", size="1MB").ran) <= 500


@pytest.mark.parametrize(
    ("header", "names"), [("id,2021,2022", ["id", "a", "b"]), ("0,1,2", None), ("0,1,2", [*"abc"])]
)
def test_a_header_of_numbers_is_not_taken_for_a_row_in_silence(project, header, names):
    first = "c{}" if header.startswith("id") else "{}.25"
    project.write("a.csv", header + "\n" + "".join(f"{first.format(row)},-0.{row}5,0.{row}1\n" for row in range(50)))
    with pytest.raises(ShardwiseError, match=r"(?s)unclear whether the first row.*ingest\.header"):
        project.read("a.csv", names=names)
    assert project.read("a.csv", names=names, header=True).rows.read == 50


def test_codes_that_look_like_exponents_stay_apart(project):
    job = project.fit("c,y\n1E2,0\n10E1,1\n", "ingest", columns={"label": "y", "categorical": "c"})
    assert job.cells["c"] == ["1E2", "10E1"]
