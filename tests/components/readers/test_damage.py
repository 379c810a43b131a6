"""Bad rows are found at their line, and input past a limit is refused."""

import gzip
import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shardwise import ShardwiseError
from shardwise.components.readers.base.blocks import MAX_RECORD_BYTES
from tests.components.readers.test_formats import COMPRESSORS


def test_each_bad_row_has_its_place_cause_and_text(project):
    data = b'note,size,kept\n"two\nlines",1,1\nfine,2,0\nbr\xfbken,3,1\nshort,4\nfine,five,0\n' + b"fine,6,1\n" * 3
    job = project.read("a.csv", data, types={"size": "integer"}, bad_rows={"max_fraction": 0.375})
    assert [tuple(row.values()) for row in job.bad_rows] == [
        ("a.csv", 5, data.index(b"br"), "note", "not valid UTF-8", "br\\xfbken,3,1"),
        ("a.csv", 6, data.index(b"short"), None, "expected 3 fields, found 2", "short,4"),
        ("a.csv", 7, data.index(b"fine,five"), "size", "not an integer", "fine,five,0"),
    ]
    assert job.table["_line"].to_pylist() == [2, 4, 8, 9, 10]
    with pytest.raises(ShardwiseError, match=r"3 bad rows in 8, where ingest\.bad_rows allows 2"):
        project.read("a.csv", types={"size": "integer"}, bad_rows={"max": 2})


def test_one_bad_byte_in_a_million_rows_is_found_at_its_line(project):
    lines = [b"n,word"] + [b"%d,w%d" % (n, n % 97) for n in range(1_000_000)]
    lines[737_213 - 1] += b"\xfe"
    data = b"\n".join(lines)
    for name, content in {"a.csv": data, "a.csv.gz": gzip.compress(data, 1)}.items():
        job = project.read(name, content, size="4MB", bad_rows={"max": 1})
        assert [(row["line"], row["column"]) for row in job.bad_rows] == [(737_213, "word")], name
        assert len(job.table) == 999_999


def test_a_title_and_bad_rows_together_lose_no_row(project):
    job = project.read("a.csv", "Report\na;b;c\n1;2;3\n4;5\n6;7;8;9\n" + "1;2;3\n" * 5, bad_rows={"max": 2})
    assert (list(job.types), len(job.table), [row["line"] for row in job.bad_rows]) == (["a", "b", "c"], 6, [4, 5])


def test_a_stray_quote_never_swallows_rows_in_silence(project):
    project.write(
        "a.tsv", 'title\tpages\tliked\n"Tall tales\t120\t1\nPlain\t80\t0\nA ruler of 12"\t15\t0\nLast\t200\t1\n'
    )
    with pytest.raises(ShardwiseError, match=r"(?s)line 2.*ingest\.quote"):
        project.read("a.tsv")
    assert project.read("a.tsv", quote="").cells["pages"] == [120, 80, 15, 200]
    with pytest.raises(ShardwiseError, match=r"(?s)line 3.*ingest\.quote"):
        project.read("a.csv", 'a,b\n"x",1\n"open,2\nplain,3\n"y",4\n')
    assert project.read("a.csv", 'a,b\n12" ruler,1\n"x,y",2\n').cells["a"] == ['12" ruler', "x,y"]


def test_a_last_line_cut_inside_quotes_is_a_bad_row(project):
    job = project.read("a.csv", 'a,b\n1,"x"\n2,"y"\n3,"z', bad_rows={"max": 1})
    assert [(row["line"], row["reason"]) for row in job.bad_rows] == [(4, "a quote is never closed")]


def test_a_file_of_nothing_but_bad_rows_stops_early(project):
    with pytest.raises(ShardwiseError, match=r"of the first 1,\d{3} rows are bad, so the rest were not read"):
        project.read("a.jsonl", "{broken\n" * 100_000, size="2KB")
    with pytest.raises(ShardwiseError, match=r"of the first 2,\d{3} rows are bad"):
        project.read("a.jsonl", size="2KB", bad_rows={"max_fraction": 0.01})


def test_broken_json_and_libsvm_lines_are_bad_rows(project):
    deep = '{"a":' * 100_000 + "1" + "}" * 100_000
    job = project.read("a.jsonl", f'{{"a": 1}}\n{{"a": \n[1]\n{deep}\n{{"b": "{"[" * 99}"}}\n', bad_rows={"max": 3})
    assert [row["reason"] for row in job.bad_rows] == [
        "broken JSON",
        "JSON, but no object",
        "nested more than 64 levels deep",
    ]
    job = project.read("a.svm", "1 1:1\n0 1:x\n1:2 2:1\n1 1:1 1:2\n", bad_rows={"max": 3})
    assert [row["line"] for row in job.bad_rows] == [2, 3, 4]


def test_a_record_of_16_megabytes_is_read_at_any_shard_size(project):
    cell = "long line\n" * 1_700_000 + "end"
    assert project.read("a.csv", f'a,b\nx,1\n"{cell}",2\ny,3\n', size="1KB").cells["a"] == ["x", cell, "y"]


def test_ten_thousand_columns_are_read(project):
    text = ",".join(f"c{n}" for n in range(10_000)) + "\n" + (",".join(["1.5"] * 10_000) + "\n") * 2
    assert len(project.read("a.csv", text).types) == 10_000


def sqlite_file():
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE orders (id)")
        return database.serialize()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", lambda: b"x" * (MAX_RECORD_BYTES * 2), "line 1: the record that starts here is over 32 MiB"),
        (
            "a.csv",
            lambda: b"a,b\n" + b"1,2\n" * 600 + b'"' + b"1,2\n" * 2**24,
            "(?s)line 602.*over 32 MiB.*never closed",
        ),
        ("a.csv", lambda: ",".join(f"c{n}" for n in range(20_001)), "20,001 columns, and the limit is 20,000"),
        ("a.svm", lambda: "1 4000000000:1\n", "a.svm uses the index 4,000,000,000, and the limit is 10,000,000"),
        ("a.csv", lambda: "", "a.csv is empty"),
        ("a.jsonl", lambda: "\n\n", "a.jsonl is empty"),
        ("a.csv", lambda: "a,b\n", "a.csv has a header, but no rows"),
        ("a.json", lambda: '[{"a": 1}]', "one JSON document, not JSON Lines"),
        ("a.csv", lambda: gzip.compress(b"a,b\n1,2\n"), "a.csv is compressed"),
        ("a.csv", lambda: "\n<!DOCTYPE html>\n<html>\n<p>Sign in, please</p>\n", "(?s)a.csv is a web page.*login"),
        ("a.jsonl", lambda: '<HTML lang="en">Sign in', "a.jsonl is a web page"),
        ("a.csv.gz", lambda: gzip.compress(gzip.compress(b"a,b\n1,2\n")), "a.csv.gz is compressed twice"),
        ("a.db", sqlite_file, "(?s)a.db is an SQLite database.*ingest.sql"),
        ("a.parquet", lambda: "PAR1 and no more", "a.parquet is truncated, damaged or not Parquet"),
        ("a.zip", lambda: "PK", "a.zip is truncated, damaged"),
    ],
)
def test_what_cannot_be_read_is_refused_plainly(project, name, content, message):
    with pytest.raises(ShardwiseError, match=message):
        project.read(name, content())


_TEXTS = st.text('ab,;\t"\n é', max_size=6).map(lambda text: f"t{text}t")
_ROWS = st.lists(
    st.tuples(
        st.integers(-(10**12), 10**12), _TEXTS, st.sampled_from([None] * 4 + ["byte", "short", "word"]), st.booleans()
    ),
    max_size=25,
)


def _record(form, number, text, damage):
    """Write a row, with its damage, in the form."""
    number = "oops" if damage == "word" else number
    if form == "jsonl":
        line = json.dumps({"n": number, "text": text, "end": 1}, ensure_ascii=False)[
            : -1 if damage == "short" else None
        ]
    elif form == "svm":
        line = f"{number} 1:1" + " 2" * (damage == "short")
    else:
        delimiter = "\t" if form == "tsv" else ","
        cell = '"' + text.replace('"', '""') + '"' if any(mark in text for mark in f'{delimiter}"\n') else text
        line = delimiter.join([str(number), cell, *["1"] * (damage != "short")])
    return (b"\xff" if damage == "byte" else b"") + line.encode()


@settings(suppress_health_check=list(HealthCheck))
@given(
    rows=_ROWS,
    form=st.sampled_from(["csv", "tsv", "jsonl", "svm"]),
    ending=st.sampled_from([None, *COMPRESSORS]),
    newline=st.sampled_from([b"\n", b"\r\n"]),
    size=st.integers(1, 600),
)
def test_any_damaged_table_comes_back_as_good_rows_plus_bad_rows(project, rows, form, ending, newline, size):
    rows = [(0, "first", None, False), *rows]
    data = {"csv": b"n,text,end" + newline, "tsv": b"n\ttext\tend" + newline}.get(form, b"")
    good, bad = [], []
    for number, text, damage, blank_line_after in rows:
        line = data.count(b"\n") + 1
        bad.append((line, len(data))) if damage else good.append((line, number, text))
        data += _record(form, number, text, damage) + newline * (1 + blank_line_after)
    name, first = f"a.{form}" + (f".{ending}" if ending else ""), "label" if form == "svm" else "n"
    content = COMPRESSORS[ending](data) if ending else data
    job = project.read(name, content, size=size, types={first: "integer"}, quote='"', bad_rows={"max": len(bad)})

    table = job.table.to_pydict()
    assert list(zip(table["_line"], table[first], strict=True)) == [row[:2] for row in good]
    assert form == "svm" or table["text"] == [row[2] for row in good]
    assert [(row["line"], row["byte_offset"]) for row in job.bad_rows] == bad
    assert (job.rows.read, job.rows.bad) == (len(rows), len(bad))
