"""Types never lose information, and never depend on where parts are cut."""

from collections import Counter

import pyarrow as pa
import pytest

from shardwise import ShardwiseError, load_model
from shardwise.components.ingest.notation import Notation
from shardwise.components.ingest.values import type_column
from shardwise.flows.stages.outputs import SplitOutput, TrainOutput


def column(project, values, **settings):
    text = "x,y\n" + "".join(f"{value},1\n" for value in values)
    whole, cut = (project.read("a.csv", text, size=size, **settings) for size in ("1MB", 40))
    assert (whole.cells, whole.types, whole.bad_rows) == (cut.cells, cut.types, cut.bad_rows)
    return cut


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["007", "7", "070"], ["007", "7", "070"]),
        ([*["7"] * 50, "007"], [*["7"] * 50, "007"]),
        (["9007199254740992", "", "9007199254740993"], [2**53, None, 2**53 + 1]),
        (["18446744073709551614", "", "18446744073709551615"], [str(2**64 - 2), None, str(2**64 - 1)]),
        (["9007199254740993", *["1"] * 20, "0.5"], ["9007199254740993", *["1"] * 20, "0.5"]),
        (["12e45678", "34e56789"], ["12e45678", "34e56789"]),
        ([*["1"] * 3, "0x1F"], [*["1"] * 3, "0x1F"]),
        (["NA", "NG", ""], ["NA", "NG", None]),
        ([*["NA"] * 30, "NG"], [*["NA"] * 30, "NG"]),
        (["12.5", "NA", "40.0"], [12.5, None, 40.0]),
        ([*["1"] * 50, "2.5"], [*[1.0] * 50, 2.5]),
        ([*[""] * 50, "2.5"], [*[None] * 50, 2.5]),
        (["1", "\N{MINUS SIGN}2"], [1, -2]),
        (["+5", "-0.5", "1e3", "-inf", "0"], [5.0, -0.5, 1000.0, float("-inf"), 0.0]),
    ],
)
def test_values_keep_all_that_they_said(project, values, expected):
    cells = column(project, values).cells["x"]
    assert (cells, list(map(type, cells))) == (expected, list(map(type, expected)))


def test_a_stray_word_among_numbers_is_a_bad_row(project):
    values = [*range(60), "n/a yet", 61]
    with pytest.raises(
        ShardwiseError, match=r"(?s)line 62, column 'x': not an integer.*ingest\.types.*ingest\.null_values"
    ):
        column(project, values)
    assert column(project, values, bad_rows={"max": 1}).cells["x"] == [*range(60), 61]
    assert column(project, values, null_values=["N/A Yet"]).cells["x"] == [*range(60), None, 61]


def test_a_numeric_missing_marker_is_matched_by_value(project):
    assert column(project, ["-999.0", "1.5", "-999"], null_values=[-999]).cells["x"] == [None, 1.5, None]


def test_a_new_file_changes_the_schema_but_not_how_old_parts_are_read(project):
    project.write("1.csv", "x,y\n1,1\n")
    before = project.read("*.csv").ran
    project.write("2.csv", "x,y\n1.5,1\n")
    after = project.read("*.csv")
    assert (after.cells["x"], len(after.ran), after.ran[0].fingerprint) == ([1.0, 1.5], 2, before[0].fingerprint)


def test_padded_ids_are_groups_of_their_own(project):
    project.write("a.csv", "shop,units,sold_out\n" + "007,3,1\n7,5,0\n070,2,1\n007,3,0\n7,5,1\n070,2,0\n")
    columns = {"label": "sold_out", "group": "shop"}
    job = project.inline("split", ingest={"files": "a.csv"}, columns=columns, split={"method": "balanced"})
    assert job.output(SplitOutput).proof.groups == (1, 1, 1)


def test_a_json_value_that_changes_type(project):
    project.write(
        "a.jsonl",
        '{"stars": 4.5, "place": {"city": "Leeds"}, "open": 1}\n'
        '{"open": 0, "stars": "not rated", "place": {"city": "York"}}\n{"stars": 3, "open": 1}\n',
    )
    assert list(project.read("a.jsonl").types) == ["stars", "place.city", "open"]
    job = project.read("a.jsonl", types={"stars": "float"}, bad_rows={"max": 1})
    assert [(row["line"], row["column"]) for row in job.bad_rows] == [(2, "stars")]
    assert project.read("a.jsonl", types={"stars": "float"}, null_values=["not rated"]).cells["stars"] == [4.5, None, 3]


SPELLINGS = ["+1", "+1.5", "1.", ".5", "+007", "-007", "+00.1", "00.5", "-0.0", "1.50", "1e5", "10E1", "1e", "1e400"]
SPELLINGS += ["0x1F", "nan", "-inf", " 1", "", "-", "1,5", "1_000", "9007199254740993", "9" * 20, "true", "1-2", "1f"]


@pytest.mark.parametrize("usual", ["2", "2.5"])
@pytest.mark.parametrize("declared", [None, "integer", "float"])
def test_a_value_is_typed_alike_however_far_down_a_column_it_is(usual, declared):
    def typed(values):
        found = type_column(pa.array(values), declared, Notation())
        return found.array.type, Counter(found.array.to_pylist()), found.loses_spelling

    for odd in SPELLINGS:
        assert typed([odd, *[usual] * 200]) == typed([*[usual] * 200, odd]), odd


def test_a_name_used_twice_is_refused(project):
    with pytest.raises(ShardwiseError, match="2 columns named 'a'"):
        project.read("a.csv", "a,a,y\n1,2,0\n3,4,1\n")


def test_awkward_names_train_and_are_reported_as_written(project):
    rows = "".join(f"{n % 7},{n % 5},{n % 3},{n % 11},{n % 2}\n" for n in range(400))
    project.write("a.csv", 'rate:day,net weight,net_weight,"size, [cm]",y\n' + rows)
    job = project.inline(ingest={"files": "a.csv"}, columns={"label": "y"})
    names = ["rate:day", "net weight", "net_weight", "size, [cm]"]
    assert sorted(job.output(TrainOutput).importance) == sorted(names)
    explained = load_model(job.model).predict(job.table.select(names), explain=True)
    assert [f"contribution_{name}" for name in names] == explained.column_names[2:-1]
