"""What the pages say, drawn without a browser."""

import numpy as np
import pyarrow as pa
import pytest

import shardwise
from shardwise.flows.commands.plan_restart import news_for_restart, plan_redo
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import read_attempts
from tests.support.pages import draw, draw_all, redraw, words
from tests.support.project import TASKS, customers, linear

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("task", "chart"), [("multiclass", "Confusion matrix"), ("regression", "Residuals"), ("ranking", "NDCG")]
)
def test_every_task_s_views_draw_and_a_read_only_dashboard_has_no_buttons(project, task, chart):
    project.configure(columns=TASKS[task], split={"folds": 2}, evaluate={"segments": ["city"]})
    shardwise.run("job.yaml")
    assert draw("run", "Data").button
    app = draw("run", "Model", "read-only")
    assert not app.button
    assert all(each in words(app) for each in (chart, "Folds", "By city (test)", "2 of 2 folds", " of 20"))


def test_a_leak_stands_beside_the_score_and_the_gap_the_weights_and_a_broken_rule_are_named(project):
    columns = {"y": lambda rng, a, b, noise: a + noise > 0, "day": np.arange(4_000) // 40, "w": np.arange(4_000) % 3}
    table = linear(**columns)
    project.write("data.csv", table.append_column("answer", table["y"]))
    project.configure(
        ingest={"files": "data.csv", "bad_rows": {"max": 40}},
        columns={"label": "y", "time": "day", "weight": "w"},
        validate={"rules": ["day > 0"]},
        split={"method": "time", "gap": 2},
    )
    shardwise.run("job.yaml")
    assert "'answer' all but determines the label" in words(draw("run", "Progress"))
    data, model = draw("run", "Data"), draw("run", "Model")
    assert "160 lie in `split.gap`" in words(data)
    assert data.dataframe[0].value["text"][0].startswith("day=0, a=0.1257")
    [overview] = [frame.value for frame in data.dataframe if "role" in frame.value]
    roles = dict(zip(overview["column"], overview["role"], strict=True))
    assert [roles[name] for name in ("y", "day", "w", "a")] == ["label", "time", "weight", "feature"]
    assert "Accuracy and the other metrics are weighted" in words(model)
    assert "b\n0.00% of the gain" in words(model.selectbox[0].select("b").run())


def test_a_redo_says_what_new_data_would_run_and_a_cancel_leaves_what_was_finished(project):
    project.write("day-1.csv", customers())
    project.configure(ingest={"files": "day-*.csv"}, train={"rounds": 5, "tune": {"trials": 2}}, release={})
    first = shardwise.run("job.yaml")
    process = project.start("restart", "--stage=train", holding="train: .*")
    project.wait_until(lambda status: status.state == "running", process)
    process.terminate()
    process.wait(60)
    cancelled = shardwise.status()
    assert [stage.state for stage in cancelled.stages[:-1]] == ["completed"] * 4
    assert (cancelled.state, cancelled.rows, cancelled.findings) == ("cancelled", first.rows, first.findings)
    assert cancelled.tuning.trials == len(project.json("trials")) == 2
    assert "Learning curve" in words(draw("run", "Model"))

    with Workspace.current() as workspace:
        assert [plan.action for plan in plan_redo(workspace, 1, "train").stages] == ["reuse"] * 4 + ["run"]
        assert news_for_restart(workspace, 1) is None
        project.write("day-2.csv", customers(seed=1))
        plans, consequences = plan_redo(workspace, 1, "train")
        assert "day-2.csv added" in news_for_restart(workspace, 1)
    assert consequences == ["The present model is kept as version 1.1.", "The model becomes job@production."]
    reasons = [plan.reason for plan in plans]
    assert reasons == ["day-2.csv added", "follows ingest", "follows shard", "follows validate", "as asked"]

    shardwise.run("job.yaml", overrides={"train.rounds": 2}, to="split")  # Another run has now read the new file.
    with Workspace.current() as workspace:
        assert [plan.reason for plan in plan_redo(workspace, 1, "train").stages] == reasons


def test_compare_marks_a_clear_best_and_warns_of_other_weights_and_valid_rows(project):
    project.configure()
    unlike = {"columns.weight": "importance", "split.fractions": {"train": 0.7, "valid": 0.2, "test": 0.1}}
    for overrides in ({"train.rounds": 1}, {}, unlike):
        shardwise.run("job.yaml", overrides=overrides)
    alike, unlike = (words(draw("compare", runs=runs)) for runs in ("1,2", "2,3"))
    assert ("Run 2 is clearly the best" in alike, "not comparable" in alike) == (True, False)
    assert all(each in unlike for each in ("weigh their rows differently", "different valid rows"))
    assert "clearly the best" not in unlike

    project.configure("other.yaml", task="regression")
    shardwise.run("other.yaml")
    usual = draw("compare")
    metrics, config = (frame.value for frame in usual.dataframe[:2])
    assert (usual.multiselect[0].value, metrics["metric"][0]) == ([2, 3], "test.auc")
    assert ["columns.weight", "unset", "importance"] in config.to_numpy().tolist()


def test_compare_draws_the_curve_of_the_model_whose_metrics_it_gives(project):
    project.configure(train={"rounds": 3})
    shardwise.run("job.yaml")
    shardwise.run("job.yaml", overrides={"train.rounds": 4})
    with pytest.raises(shardwise.RunFailed):
        shardwise.restart(overrides={"train.rounds": 6, "validate.fail_on": "still_improving"})
    [chart] = draw("compare", runs="1,2").get("vega_lite_chart")
    points = pa.ipc.open_stream(chart.proto.data.data).read_all()
    assert points["run"].to_pylist() == ["run 1"] * 3 + ["run 2"] * 4


def test_a_setting_that_is_cleared_gets_its_default(project):
    project.configure(train={"rounds": 3}, validate={"fail_on": "still_improving"}, split={"seed": 5})
    with pytest.raises(shardwise.RunFailed):
        shardwise.run("job.yaml")
    app = draw("run", "Progress")
    app.multiselect[0].set_value(["validate.fail_on", "split.seed", "columns.features"])
    for field in redraw(app).text_input:
        field.set_value("")
    next(each for each in app.button if each.label == "Check and restart").click()
    assert not redraw(app).warning
    project.wait_until(lambda status: status.state == "completed")
    with Workspace.current() as workspace:
        changes = read_attempts(workspace.database, 1)[-1].changes
    assert changes == {"validate.fail_on": [], "split.seed": 0, "columns.features": None}


def test_the_slider_opens_at_the_model_s_own_figures_and_an_alias_is_checked_before_it_is_confirmed(project):
    project.configure(columns=TASKS["binary"] | {"weight": "importance"}, train={"rounds": 5, "threshold": 0.31234})
    measured = shardwise.run("job.yaml").metrics["test"]
    own = f"From a probability of 0.3123: precision {measured['precision']:.4f}, recall {measured['recall']:.4f},"
    assert own in words(draw("run", "Model"))
    models = draw("models")
    models.text_input[0].set_value("")
    models.button[0].click()
    refused = redraw(models)
    assert ("The alias ''" in words(refused), [button.label for button in refused.button]) == (True, ["Promote"])


@pytest.mark.cluster
def test_every_page_draws_from_postgres_and_s3(project, postgres, bucket, monkeypatch):
    monkeypatch.setenv("SHARDWISE_DATABASE_URL", postgres.new_database())
    monkeypatch.setenv("SHARDWISE_ARTIFACTS_URL", "s3://data/artifacts")
    assert "There are no runs yet" in words(draw("run"))
    project.write("data.csv", project.write("data.csv", customers()).read_text() + "bad,row\n")
    setup = {"ingest": {"files": "data.csv", "bad_rows": {"max": 1}}, "release": {}}
    for train in ({"rounds": 5}, {"rounds": 5, "tune": {"trials": 2}}):
        project.configure(train=train, **setup)
        shardwise.run("job.yaml")
    monkeypatch.setenv("SHARDWISE_WORKSPACE", "elsewhere")
    said = draw_all([1, 2])
    assert all(each in said for each in ("Bad rows", "2 of 2 trials", "Quantiles, about", "names the model 2.1"))
    assert "gone" not in said
