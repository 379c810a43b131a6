"""Small immutable values that cross processes and are stored as JSON."""

from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict

Stage = Literal["ingest", "shard", "validate", "split", "train"]
STAGES: tuple[Stage, ...] = get_args(Stage)

Split = Literal["train", "valid", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)

Task = Literal["binary", "multiclass", "regression", "ranking"]
ColumnType = Literal["text", "integer", "float", "boolean", "timestamp"]

FindingCode = Literal[
    "missing_column",
    "left_out_column",
    "skipped_lines",
    "empty_file",
    "unmatched_join",
    "leak",
    "id_feature",
    "ungrouped",
    "numeric_as_text",
    "high_cardinality",
    "constant",
    "mostly_missing",
    "imbalance",
    "duplicates",
    "drift",
    "unseen_class",
    "group_overlap",
    "uneven_split",
    "no_resume",
    "total_row",
    "unread_file",
    "date_as_text",
    "guessed_task",
    "guessed_positive",
    "label_precision",
    "label_spelling",
    "random_time_split",
    "hook_sees_other_rows",
    "no_effect",
    "uncalibrated",
    "no_better_than_constant",
    "still_improving",
    "stopped_early",
    "valid_test_gap",
    "few_test_rows",
    "weak_segment",
    "threshold_unmet",
    "guessed_notation",
    "padded_text",
    "shifted_indices",
]

# Those that put a model's score in doubt.
UNDERMINING: tuple[FindingCode, ...] = (
    "leak",
    "ungrouped",
    "duplicates",
    "group_overlap",
    "random_time_split",
    "hook_sees_other_rows",
    "no_better_than_constant",
    "valid_test_gap",
    "few_test_rows",
    "threshold_unmet",
)

# Of new rows, which a model scores or is judged on.
ScoringCode = Literal[
    "drift",
    "unseen_category",
    "unmatched_join",
    "lost_spelling",
    "absent_key",
    "missing_exposure",
    "skipped_lines",
    "shifted_indices",
    "set_aside",
    "earlier_folder",
    "other_label",
]


class Record(BaseModel):
    # Building validators on first use keeps the commands that need few of them quick.
    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="constants")


class Finding(Record):
    """Something that may make the model or its metrics misleading: the numbers, then the fix."""

    code: FindingCode | ScoringCode
    column: str | None = None
    message: str
