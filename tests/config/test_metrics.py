"""A metric or a setting for the model's use that is asked for appears, or is refused before any work."""

import pytest

from shardwise import ConfigError
from shardwise.flows.commands.plan import plan_run
from shardwise.metrics.table import names_for
from tests.support.project import TASKS


@pytest.mark.parametrize("task", TASKS)
def test_every_metric_of_the_task_appears_with_a_baseline_and_an_interval(project, task):
    names = [name.replace("@K", "@7").replace("@Q", "@0.9") for name in names_for(task)]
    job = project.inline(
        task=task,
        transform={"derive": {"amount": "amount + 100"}},
        train={"rounds": 3} | ({"quantiles": [0.9]} if task == "regression" else {}),
        evaluate={"metrics": names},
    )
    test = job.measured["test"]
    assert set(names) <= test.metrics.keys() == test.baseline.keys() == job.results.intervals["test"].keys()
    if task == "multiclass":
        recalls = [each.metrics["recall"] for each in job.results.classes.values()]
        assert (list(job.results.classes), sum(recalls) / 3) == (
            ["low", "mid", "top"],
            pytest.approx(test.metrics["recall"]),
        )


@pytest.mark.parametrize(
    ("task", "overrides", "message"),
    [
        ("binary", {"train.metric": "average_precison"}, "there is no metric .* Did you mean 'average_precision'"),
        ("binary", {"evaluate.metrics": ["rmse"]}, "rmse is for regression, but the task is binary"),
        ("binary", {"train.metric": "roc_auc"}, "Did you mean 'auc'"),
        ("binary", {"evaluate.metrics": "f1, recall"}, r"in brackets: \[f1, recall\]"),
        ("binary", {"train.monotone": {"city": "increasing"}}, "is a category"),
        ("regression", {"train.params": {"objective": "quantile", "alpha": 90}}, "should be below 1"),
        ("ranking", {"train.metric": "ndcg"}, "Did you mean 'ndcg@10'"),
        ("regression", {"evaluate.metrics": ["pinball@0.9"]}, r"Set `train.quantiles: \[0.9\]`"),
        ("regression", {"train.metric": "coverage", "train.quantiles": [0.9]}, "cannot be the headline"),
        ("regression", {"train.quantiles": [10, 90]}, "as 0.9 does for the 90th percentile"),
        ("regression", {"columns.exposure": "importance"}, "`train.params.objective: .*poisson"),
        ("regression", {"train.monotone": {"age": "increasing"}, "train.quantiles": [0.5]}, "cannot go with"),
        ("binary", {"train.monotone": {"agee": "increasing"}}, "Did you mean 'age'"),
        ("binary", {"evaluate.segments": ["cty"]}, "Did you mean 'city'"),
        ("binary", {"train.threshold": 80}, "should be a number between 0 and 1"),
        ("binary", {"train.threshold": {"recall": 0.8, "precision": 0.9}}, "exactly one of"),
        ("binary", {"train.calibrate": True, "split.fractions": {"train": 0.9, "valid": 0}}, "there are none"),
        ("multiclass", {"train.threshold": "f1"}, "is for a binary label, but the task is multiclass"),
    ],
)
def test_what_cannot_be_given_is_refused(project, task, overrides, message):
    with pytest.raises(ConfigError, match=message):
        plan_run(project.configure(task=task), overrides)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"evaluate.metrics": ["gamma_deviance"]}, "gamma_deviance needs labels above 0"),
        ({"train.monotone": {"city": "increasing"}}, "is a category, so its values have no order"),
    ],
)
def test_what_the_values_rule_out_is_refused_before_the_split(project, overrides, message):
    with pytest.raises(ConfigError, match=message):
        project.inline("validate", "regression", overrides=overrides)


def test_the_alpha_of_huber_is_no_quantile(project):
    job = project.inline(task="regression", train={"params": {"objective": "huber", "alpha": 5, "metric": "quantile"}})
    assert list(job.metrics) == ["rmse", "mae", "r2"]
