"""A sheet gives what the same rows give as CSV."""

import sys
from datetime import date, datetime, timedelta

import openpyxl
import pytest

import shardwise
from shardwise.flows.commands.init import write_config
from shardwise.flows.commands.plan import plan_run
from tests.support.project import TASKS, customers


def save(path, hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)


def rows_of(table):
    return [table.column_names, *(list(row.values()) for row in table.to_pylist())]


def test_a_sheet_gives_the_table_the_split_and_the_predictions_of_a_csv(project):
    table = customers(600)
    project.write("data.csv", table)
    titled = [["Customers, 2024"], [], *([None, *row] for row in rows_of(table))]
    save("data.xlsx", Notes=[["Read me"], ["Figures are net."]], Data=titled, Empty=[], Old=titled, hidden=["Old"])
    text, book = (project.inline(ingest={"files": name}, shard={"size": "10KB"}) for name in ("data.csv", "data.xlsx"))
    assert book.exported.drop_columns(["_file", "_line"]).equals(text.exported.drop_columns(["_file", "_line"]))
    last = book.exported.to_pylist()[-1]
    assert (last["_file"], last["_line"]) == ("data.xlsx#Data", 603)
    assert project.predict(text.model, "data.xlsx")[0].equals(project.predict(book.model, "data.csv")[0])


def test_cells_keep_their_meaning(project):
    header = ["code", "day", "Net\namount", "note", "paid", "took"]
    first = ["00123", date(2024, 1, 2), 1.234, 'two\nlines\tand "quotes"', True, timedelta(minutes=2)]
    second = [45, datetime(2024, 1, 3, 12, 30), "#DIV/0!", "été", False, timedelta(hours=30)]
    save("a.xlsx", Data=[header, first, second, [None, None, 2.125]])
    for settings in ({}, {"decimal": ",", "encoding": "cp1252", "delimiter": ";"}):
        job = project.read("a.xlsx", **settings)
        assert job.cells == {
            "code": ["00123", "45", None],
            "day": [datetime(2024, 1, 2), datetime(2024, 1, 3, 12, 30), None],
            "Net amount": [1.234, None, 2.125],
            "note": ['two\nlines\tand "quotes"', "été", None],
            "paid": [True, False, None],
            "took": [120, 108_000, None],
        }
        assert job.table["_line"].to_pylist() == [2, 3, 4]


@pytest.mark.parametrize("settings", [{}, {"decimal": ",", "thousands": "."}])
def test_a_number_that_is_stored_as_text_follows_the_notation(project, settings):
    save("a.xlsx", Data=[["id", "amount"], *enumerate(["250", "2.500", "1.250.000", 2.125])])
    assert project.read("a.xlsx", **settings).cells["amount"] == [250, 2_500, 1_250_000, 2.125]
    save("b.xlsx", Data=[["id", "amount"], *enumerate(["2.500", 2.125])])
    assert project.read("b.xlsx", **settings).cells["amount"] == [2_500 if settings else 2.5, 2.125]


def test_a_bad_row_has_its_sheet_and_its_row(project):
    rows = [["note", "n"], *([f"line\n{n}", n] for n in range(50))]
    save("a.xlsx", Jan=rows, Feb=[[], [], *rows[:10], ["x", "many"], *rows[10:]], Notes=[["a", "b"], [1, 2]])
    job = project.read("a.xlsx", sheet=["Jan", "F*"], bad_rows={"max": 1})
    [bad] = job.bad_rows
    assert (len(job.table), bad["file"], bad["line"], bad["column"]) == (100, "a.xlsx#Feb", 13, "n")


def test_what_cannot_be_read_says_why(project, monkeypatch):
    rows = [["a", "b"], [1, 2]]
    save("a.xlsx", Jan=rows, Feb=rows)
    with pytest.raises(shardwise.ShardwiseError, match="several sheets with a table: 'Jan', 'Feb'") as failure:
        project.read("a.xlsx")
    assert len(project.read("a.xlsx", sheet=failure.value.fix["ingest.sheet"]).table) == 1
    with pytest.raises(shardwise.ShardwiseError, match=r"no sheet 'jan'.\nDid you mean 'Jan'"):
        project.read("a.xlsx", sheet="jan")
    with pytest.raises(shardwise.ShardwiseError, match=r"cut\.xlsx is damaged"):
        project.read("cut.xlsx", (project.folder / "a.xlsx").read_bytes()[:900])
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(shardwise.ShardwiseError, match="`excel` extra"):
        project.read("a.xlsx")


def test_a_lookup_table_may_be_another_sheet_of_the_same_workbook(project):
    rivers = [["city", "river"], ["York", "Ouse"], ["Leeds", "Aire"]]
    save("a.xlsx", Data=rows_of(customers(100)), Rivers=rivers)

    def joined(**settings):
        join = {"files": "a.xlsx", "keys": "city"} | settings
        return project.inline("shard", ingest={"files": "a.xlsx", "sheet": "Data"}, transform={"join": [join]})

    with pytest.raises(shardwise.ShardwiseError, match=r"(?s)several sheets.*in transform\.join\.sheet") as failure:
        joined()
    assert failure.value.fix == {}
    with pytest.raises(shardwise.ShardwiseError, match=r"Did you mean 'Rivers'\? transform\.join\.sheet names it\.$"):
        joined(sheet="River")
    project.write("cut.xlsx", (project.folder / "a.xlsx").read_bytes()[:900])
    with pytest.raises(shardwise.ShardwiseError, match=r"Save it again.*A lookup table follows no such setting"):
        joined(files="cut.xlsx")
    assert set(joined(sheet="Rivers").shards[0]["river"].to_pylist()) == {"Ouse", "Aire", None}


def test_init_names_a_header_that_is_further_down_and_a_label_with_no_values(project):
    def init(name):
        return write_config([name], "y", [], project.folder / "new.yaml", {}, force=True)

    rows = [[n, n % 3, n % 5, n % 2] for n in range(200)]
    save("plain.xlsx", Data=[["a", "b", "c", "y"], *rows])
    assert "files: plain.xlsx  # xlsx\n" in init("plain.xlsx")
    save("two.xlsx", Data=[[None, "Sales", None, "Costs"], ["a", "b", "c", "y"], *rows])
    with pytest.raises(shardwise.ShardwiseError, match=r"further down, set ingest\.skip_rows"):
        init("two.xlsx")
    save("unsaved.xlsx", Data=[["a", "b", "c", "y"], *([*row[:3], "=A2+1"] for row in rows)])
    with pytest.raises(shardwise.ShardwiseError, match=r"unsaved\.xlsx#Data, line 2, column 'y': missing label"):
        init("unsaved.xlsx")


def test_init_and_plan_read_a_folder_of_workbooks_one_of_which_is_open(project):
    project.write("books/~$a.xlsx", "lock")
    save("books/a.xlsx", Data=rows_of(customers(500)))
    write_config(["books"], TASKS["binary"]["label"], [], project.folder / "job.yaml", {}, force=False, time=None)
    assert plan_run(project.folder / "job.yaml", {}).rows == 500
