"""Files as tools really save them, from ../shared/inputs/cases. Each gives the right rows, or advice that does."""

import shutil
from collections import Counter
from datetime import datetime

import pandas as pd
import pytest

import shardwise
from shardwise import ShardwiseError
from shardwise.config.document import read_document
from tests.support.project import ROOT, advice_in


@pytest.fixture
def case(project):
    def run(name, to="ingest", **overrides):
        folder = ROOT.parent / "shared" / "inputs" / "cases" / name
        if not folder.exists():
            pytest.skip(f"the case {name} is not in ../shared/inputs/cases")
        shutil.copytree(folder, project.folder, dirs_exist_ok=True)
        return project.inline(to, overrides=overrides, **read_document(folder / "job.yaml").data)

    return run


def row_at(job, line, file=None):
    [row] = [row for row in job.table.to_pylist() if row["_line"] == line and file in (None, row["_file"])]
    return tuple(row[name] for name in job.types)


@pytest.mark.parametrize(
    ("name", "rows", "line", "expected"),
    [
        ("first_row_marker", 60, 1, (None, "red", "yes")),
        ("first_row_all_text", 60, 1, ("red", "small", "keep")),
        ("header_kept_as_row", 200, 2, ("red", "small", "keep")),
        ("header_trailing_comma", 60, 2, (17, 72, 0)),
        ("hive_ctrl_a", 60, 1, (26, "red", 1)),
        ("r_write_table", 60, 2, (1, 26, "red", 1)),
        ("parquet_decimal_ids", 60, 1, (1_000_000_000_000_000_001, 17, 0)),
        ("spark_temporary_glob", 60, 1, (17, 0)),
        ("zero_dates", 150, 2, (datetime(2023, 1, 1), 137, 0)),
    ],
)
def test_every_row_is_read_as_written(case, name, rows, line, expected):
    job = case(name)
    assert (job.rows.read, job.rows.bad, row_at(job, line)) == (rows, 0, expected)


@pytest.mark.parametrize(
    ("name", "column", "counts"),
    [
        ("hive_null_text", "colour", {"red": 27, "blue": 27, None: 6}),
        ("padded_decimal_codes", "code", dict.fromkeys(["003.1", "03.1", "250.10", "250.1", "038.9", "401.9"], 10)),
        ("zero_dates", "closed", {None: 25}),
        ("parquet_decimal_ids", "account", {10**18 + 1: 1, 10**18 + 2: 1, 10**18 + 1025: 1}),
        ("jsonl_thousands", "price", {1.125: 1, 2.375: 1, 1250.5: 1}),
        ("jsonl_decimal_comma", "price", {1.125: 1, 40.25: 1, 138.82: 1}),
    ],
)
def test_values_are_neither_merged_nor_misread(case, name, column, counts):
    found = Counter(case(name).cells[column])
    assert {value: found[value] for value in counts} == counts


@pytest.mark.parametrize(
    ("name", "message", "advice", "rows"),
    [
        (
            "late_backslash",
            "(?s)line 522: a backslash.*ingest.escape to backslash",
            {"ingest.escape": "backslash"},
            524,
        ),
        ("repeated_header", "(?s)line 102: the header again.*max to 1", {"ingest.bad_rows.max": 1}, 200),
        ("column_added_midfile", "(?s)line 22: a second header.*skip_rows to 21", {"ingest.skip_rows": 21}, 40),
        ("letor_txt", "ingest.format to libsvm", {"ingest.format": "libsvm"}, 80),
    ],
)
def test_a_refusal_names_its_cause_and_a_setting_that_works(case, name, message, advice, rows):
    with pytest.raises(ShardwiseError, match=message):
        case(name)
    job = case(name, **advice)
    assert len(job.table) == rows
    assert name != "late_backslash" or row_at(job, 522)[0] == 'the "big" one'


def test_weights_in_a_libsvm_label_are_named_and_never_offered_for_dropping(case):
    with pytest.raises(ShardwiseError, match="XGBoost's label:weight") as refusal:
        case("libsvm_label_weight")
    assert refusal.value.fix == {}


@pytest.mark.parametrize(
    ("name", "code", "column", "expected"),
    [
        ("two_digit_years", "date_as_text", "opened", lambda values: values[1] == datetime(2023, 1, 14)),
        (
            "excel_serials",
            "date_as_text",
            "opened",
            lambda days: len(set(days)) == 25 and datetime(2023, 10, 14) in days,
        ),
        ("units_in_cells", "numeric_as_text", "rate", lambda values: values[0] == 12),
        ("total_row", "total_row", "y", lambda values: len(values) == 150 and max(values) <= 90),
        ("label_trailing_dot", "label_spelling", "y", lambda values: set(values) == {"high", "low"}),
        ("large_label", "label_precision", "y", lambda values: set(values) == {0, 40}),
    ],
)
def test_a_finding_s_advice_works_when_followed(case, name, code, column, expected):
    finding = case(name, "validate").finding(code)
    job = case(name, "validate", **advice_in(finding.message))
    assert (code, finding.column) not in job.codes
    assert expected([value for shard in job.shards for value in shard[column].to_pylist()])


def test_a_file_of_weights_is_not_passed_over_in_silence(case):
    assert "train.svm.weight" in case("weight_side_file").finding("unread_file").message


@pytest.mark.parametrize(("name", "features"), [("pandas_index_csv", ["x"]), ("r_write_table", ["age", "colour"])])
def test_saved_row_names_are_no_feature(case, name, features):
    assert case(name, "validate").features == features
    assert case(name, "validate", **{"columns.features": ["column0"]}).features == ["column0"]


@pytest.mark.parametrize(
    ("name", "file", "expected"),
    [
        ("names_override_header", "other_order.csv", [1, 0]),
        ("bool_for_01", "new.csv", [90.5, 10.5]),
        ("zip_as_integer", "new.csv", [10.89, 60.36]),
    ],
)
def test_what_training_took_is_scored_in_another_spelling(project, case, name, file, expected):
    model = case(name, "train").model
    predicted, warnings = project.predict(model, file)
    assert (predicted["prediction"].to_pylist()[:2], warnings) == (pytest.approx(expected, abs=0.01), [])
    assert shardwise.load_model(model).predict(pd.read_csv(file)) == predicted


def test_a_column_that_was_always_empty_cannot_stop_a_prediction(project, case):
    predicted, _ = project.predict(case("empty_then_filled", "train").model, "new.csv")
    assert (len(predicted), len(predicted["prediction"].unique())) == (3, 1)


def test_a_category_that_pandas_has_made_missing_is_pointed_out(project, case, caplog):
    model = case("none_category", "train").model
    shardwise.load_model(model).predict(pd.read_csv("new.csv"))
    assert "the category 'None', which pandas reads as missing" in caplog.text
    as_advised = pd.read_csv("new.csv", keep_default_na=False, na_values=[""])
    assert shardwise.load_model(model).predict(as_advised) == project.predict(model, "new.csv")[0]


def test_a_delta_table_gives_its_current_rows(case):
    assert len(case("delta_table").table) == 60
