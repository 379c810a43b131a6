"""What the dashboard hands to a spreadsheet."""

import shutil
import subprocess

import pyarrow as pa
import pytest
from python_calamine import CalamineWorkbook

from shardwise.ui.download import spreadsheet_csv


def test_a_downloaded_cell_cannot_be_a_formula():
    text = spreadsheet_csv([pa.table({"text": ["=1+1", " @x", "-2", "plain", None], "line": [-1, 2, 3, 4, 5]})])
    assert text.decode("utf-8-sig").splitlines()[1:] == ['"\'=1+1",-1', '"\' @x",2', '"\'-2",3', '"plain",4', ",5"]


@pytest.mark.slow
def test_a_spreadsheet_program_keeps_accents_zeros_and_equals_signs(project, lacking):
    if not shutil.which("ssconvert"):
        lacking("Gnumeric is not installed")
    texts = ["Zoë,Ærø,東京", "007", "007,0042,x", "=1+1", "+44 20", 'a "quoted"\nline']
    content = spreadsheet_csv([pa.table({"line": range(len(texts)), "text": texts})])
    assert content.startswith(b"\xef\xbb\xbf")
    subprocess.run(["ssconvert", project.write("rows.csv", content), "rows.xlsx"], check=True, capture_output=True)
    with CalamineWorkbook.from_path("rows.xlsx") as book:
        heading, *rows = book.get_sheet_by_index(0).to_python()
    assert heading == ["line", "text"]
    assert [text.removeprefix("'") for _, text in rows] == texts
