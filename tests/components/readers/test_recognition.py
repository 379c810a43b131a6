"""A file that is known by its neighbour's header is read just as detection would read it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwise.components.readers import reader_for
from shardwise.config.sections.ingest import IngestConfig

READER, SETTINGS = reader_for("csv"), IngestConfig(files="a.csv")
NAMES = ["id", "city", "y", "n", "unit price", "Leeds", "2023", "t", "no", "NA", "inf", "a;b", "Jan 2024"]
CELLS = ["1", "2.5", "", "NA", "true", "Leeds", "a b", '"a,b"', '"x""y"', '"two\nlines"', "a;b", "a|b", "2024-01-31"]


def detected(text):
    return READER.detect("a.csv", text.encode(), 0, SETTINGS)


def recognized(text, after):
    return READER.recognize(text.encode(), 0, detected(after).dialect, SETTINGS)


@given(
    names=st.lists(st.sampled_from(NAMES), min_size=2, max_size=2, unique=True),
    rows=st.lists(st.lists(st.sampled_from(CELLS), min_size=2, max_size=2), max_size=5),
    delimiter=st.sampled_from(",,; "),
    quote=st.sampled_from(["", '"']),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_it_never_differs_from_detection(names, rows, delimiter, quote, line_end):
    def header(quote):
        return delimiter.join(f"{quote}{name}{quote}" for name in names)

    text = line_end.join([header(quote), *map(delimiter.join, rows), ""])
    start = recognized(text, after=header('"') + f"\n1.5{delimiter}7.5\n2.5{delimiter}8.5\n")
    assert start is None or start == detected(text)


@pytest.mark.parametrize("text", ["y,city\n0,Hull\n", '"y","city"\r\ntrue,"Hull, East"\r\n', "y,city\n"])
def test_a_plain_file_is_known_by_its_header(text):
    assert recognized(text, after="y,city\n1,York\n") == detected(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1,York\n2,Hull\n",
        "city,id\nYork,1\n",
        "id;city\n1;York\n",
        "Report\nid,city\n1,York\n",
        "id,city\nrow1,1,York\nrow2,2,Hull\n",
        "id,city\n1,'York'\n",
        'id,city\n1,"the \\"old\\" town"\n',
    ],
)
def test_any_other_file_is_left_to_detection(text):
    assert recognized(text, after="id,city\n1,York\n") is None
