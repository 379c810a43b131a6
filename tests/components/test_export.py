"""Files that `predict` and `export` write."""

import pandas as pd
import pyarrow as pa

from shardwise.components.export import write_output


def test_a_missing_prediction_keeps_its_row_in_a_file_of_one_column(tmp_path):
    write_output(tmp_path / "out.csv", [pa.table({"prediction": [1.5, None, 2.5]})])
    assert pd.read_csv(tmp_path / "out.csv")["prediction"].isna().tolist() == [False, True, False]
