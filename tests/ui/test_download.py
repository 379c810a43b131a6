"""What the dashboard hands to a spreadsheet."""

import pyarrow as pa

from shardwise.ui.download import spreadsheet_csv


def test_a_downloaded_cell_cannot_be_a_formula():
    text = spreadsheet_csv([pa.table({"text": ["=1+1", " @x", "-2", "plain", None], "line": [-1, 2, 3, 4, 5]})])
    assert text.decode().splitlines()[1:] == ['"\'=1+1",-1', '"\' @x",2', '"\'-2",3', '"plain",4', ",5"]
