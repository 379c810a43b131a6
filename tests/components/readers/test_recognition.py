"""A file that is known by its neighbour's header is read just as detection would read it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwise.components.readers import reader_for
from shardwise.config.sections.ingest import IngestConfig

READER, SETTINGS = reader_for("csv"), IngestConfig(files="a.csv")
CELLS = ["1", "2.5", "", "NA", "true", "Leeds", "a b", '"a,b"', '"x""y"', '"two\nlines"', "a;b", "a|b", "2024-01-31"]


def detected(text):
    return READER.detect("a.csv", text.encode(), 0, SETTINGS)


def recognized(text, after):
    return READER.recognize(text.encode(), 0, detected(after).dialect, SETTINGS)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    header=st.sampled_from(["id,city,spend", '"id","city","spend"']),
    rows=st.lists(st.lists(st.sampled_from(CELLS), min_size=3, max_size=3).map(",".join), max_size=6),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_it_agrees_with_detection(header, rows, line_end):
    text = line_end.join([header, *rows, ""])
    assert recognized(text, after="id,city,spend\n1,York,2\n") == detected(text)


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
