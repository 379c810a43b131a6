"""`init` writes a config that runs as it stands."""

import numpy as np
import pytest

import shardwise
from shardwise.flows.commands.init import write_config
from shardwise.flows.commands.plan import plan_run
from tests.support.project import customers, linear, public


def init(project, data, label, time=None):
    text = write_config([str(data)], label, [], project.folder / "shardwise.yaml", {}, force=False, time=time)
    return text, shardwise.load_config("shardwise.yaml")


@pytest.mark.slow
def test_init_finds_the_group_in_parkinsons_and_the_config_runs(project):
    text, config = init(project, public("parkinsons/parkinsons_updrs.data"), "total_UPDRS")
    assert (config.columns.group, config.train.task, config.split.method) == (("subject#",), "regression", "balanced")
    assert "# time: test_time" in text
    assert shardwise.run(config).state == "completed"


@pytest.mark.slow
def test_init_points_out_ids_and_leaks_and_never_overwrites(project):
    table = customers().select(["age", "left", "amount"]).append_column("order id", [list(range(3_000))])
    text, config = init(project, project.write("my data.csv", table), "left")
    assert (config.columns.ignore, config.train.task) == (("order id",), "binary")
    assert "#   - amount  # A suspected leak" in text
    assert "csv, delimited by ','" in text
    assert (project.folder / text.splitlines()[0].partition("$schema=")[2]).exists()
    assert "pass --force" in project.cli("init", "my data.csv", "--label", "left", status=2).stderr
    assert "Did you mean 'left'" in project.cli("init", "my data.csv", "--label", "lft", "--force", status=2).stderr
    assert (project.folder / "shardwise.yaml").read_text() == text


def test_a_large_file_sorted_by_its_label_is_sized_and_gets_a_config_that_fits(project):
    path = project.write(
        "sorted.csv", customers(330_000).select(["tier", "age", "amount", "spend", "city", "customer"]).sort_by("tier")
    )
    text, config = init(project, path, "tier")
    assert (config.train.task, "# task:" in text) == (None, True)
    planned = plan_run(project.folder / "shardwise.yaml", {})
    assert planned.rows == pytest.approx(330_000, rel=0.05)
    assert planned.warnings == [
        "The start of the data shows 2 values of 'tier', and others may follow, as they do in sorted rows. "
        "With more than 2 classes, training takes more time and memory than is estimated here."
    ]


@pytest.mark.parametrize("first", [5_000, 50_000], ids=["rare", "outnumbered"])
def test_the_first_two_classes_of_a_sorted_label_bring_no_setting_for_a_binary_one(project, first):
    labels = np.repeat(["a", "b", "c"], [first, 250_000 - first, 10_000])
    text, config = init(project, project.write("sorted.csv", linear(len(labels), y=labels)), "y")
    assert "# task: binary  # A guess." in text
    assert (config.columns.positive, config.train.metric) == (None, None)


def test_a_small_table_with_a_rare_class_and_a_time_gets_backtests_of_average_precision(project):
    table = linear(day=np.arange(4_000) // 10, y=lambda _, a, b, noise: np.where(a + noise > 2.4, "broken", "sound"))
    _, config = init(project, project.write("d.csv", table), "y", time="day")
    assert (config.columns.positive, config.train.metric) == ("broken", "average_precision")
    assert (config.columns.time, config.split.method, config.split.folds) == ("day", "time", 5)


def test_a_larger_table_of_even_classes_gets_none_of_that(project):
    _, config = init(project, project.write("d.csv", linear(11_000, y=lambda _, a, b, noise: a > noise)), "y")
    assert (config.columns.positive, config.train.metric, config.split.folds) == (None, None, None)


def test_a_small_table_in_many_files_is_split_as_it_would_be_in_one(project):
    for part in range(20):
        project.write(f"parts/{part}.parquet", linear(3_000).slice(150 * part, 150))
    _, config = init(project, "parts", "y")
    assert (config.split.method, config.split.folds) == ("hash", 5)
