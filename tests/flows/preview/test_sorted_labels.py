"""The start of a file that is sorted by its label shows only some of the label's values."""

import numpy as np
import pytest

from shardwise.errors import ConfigError
from shardwise.flows.commands.plan import plan_run
from tests.support.project import linear

ROWS = 200_000  # The sample takes nearly half of them.
COUNTS = np.repeat(np.arange(40), [60_000, 64_000, *[2_000] * 38])
DOUBT = (
    "The start of the data shows 2 values of 'y', and others may follow, as they do in sorted rows. "
    "With more than 2 classes, training takes more time and memory than is estimated here."
)


def plan(project, labels, files=1, **train):
    table = linear(len(labels), y=labels)
    for number in range(files):
        project.write(f"d{number}.csv", table)
    return plan_run(project.configure(ingest={"files": "d*.csv"}, columns={"label": "y"}, train=train), {})


@pytest.mark.parametrize("files", [1, 4])
def test_a_setting_is_not_refused_for_the_task_that_the_first_labels_suggest(project, files):
    assert plan(project, COUNTS, files, metric="rmse").warnings == []


@pytest.mark.parametrize("files", [1, 4])
def test_a_plan_says_that_its_estimates_may_be_low(project, files):
    assert plan(project, COUNTS, files).warnings == [DOUBT]


@pytest.mark.slow
def test_a_run_says_before_any_work_that_its_estimates_may_be_low(project):
    project.write("d.csv", linear(ROWS, y=COUNTS))
    config = project.configure(ingest={"files": "d.csv"}, columns={"label": "y"}, train={"rounds": 1})
    said = project.cli("run", config).stderr
    places = [said.index(words) for words in ("Expecting about", "It should take", "others may follow", "ingest: done")]
    assert places == sorted(places)


@pytest.mark.parametrize("labels", [np.arange(ROWS) % 2, np.arange(1_000) // 500], ids=["mixed", "seen whole"])
def test_labels_that_hide_nothing_still_settle_the_task_before_any_work(project, labels):
    assert plan(project, labels).warnings == []
    with pytest.raises(ConfigError, match="binary"):
        plan(project, labels, metric="rmse")


def test_a_rare_class_is_not_taken_for_sorting(project):
    assert plan(project, (np.arange(ROWS) % 100_000 == 500).astype(int)).warnings == []


@pytest.mark.parametrize("train", [{"task": "binary"}, {"metric": "auc"}, {"calibrate": True}], ids=str)
def test_the_estimates_stand_where_the_config_needs_a_binary_label(project, train):
    assert plan(project, np.arange(ROWS) // 150_000, **train).warnings == []
