"""What a run gives up to fit its memory, and what it keeps to when it is restarted."""

import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

import shardwise
from shardwise.components import estimate
from shardwise.components.estimate import peak_memory
from shardwise.config.training_plan import TrainingPlan
from shardwise.flows.attempt.budget import Budget, RunBudget
from shardwise.flows.commands.plan import plan_run
from shardwise.flows.pools.interface import Capacity
from shardwise.flows.pools.machine import local_capacity
from tests.components.test_estimate import SHAPE
from tests.support.inline import RecordingExecutor

LEAST_FOR_ALL_ROWS = int(peak_memory(SHAPE, 1, column_wise=True))


@pytest.fixture
def budget(project):
    def of(memory, sample=None):
        resources = {"memory": memory, "workers": 2}
        config = shardwise.load_config(project.configure(resources=resources, train={"sample": sample}))
        return Budget(config, lambda: local_capacity(config.resources))

    return of


def test_a_refusal_names_the_ways_out(budget):
    words = r"(?s)32,000,000 training rows.*fit.*features.*max_bin.*resources.dask"
    with pytest.raises(shardwise.ShardwiseError, match=words) as refusal:
        budget("2GB").fit(SHAPE)
    assert refusal.value.fix == {"train.sample": "fit"}


def test_a_run_keeps_its_sample_unless_the_user_changes_the_budget(budget):
    first = budget("2GB", "fit").fit(SHAPE)
    assert budget("3GB", "fit").fit(SHAPE, first).fraction == first.fraction
    assert budget("1.5GB", "fit").fit(SHAPE, first).fraction < first.fraction
    with pytest.raises(shardwise.ShardwiseError, match="To go on with the same rows"):
        budget("1.5GB", "fit").fit(SHAPE, first, binding=True)


@pytest.mark.slow
def test_a_plan_keeps_to_the_sample_that_the_run_began_with(project, monkeypatch):
    def at_a_row(megabytes):
        monkeypatch.setattr(estimate, "_boosting_bytes", lambda shape, _: shape.train_rows * megabytes * 1e6)
        return plan_run(config, None)

    unfinished = {"train": {"rounds": 5, "sample": "fit"}, "validate": {"fail_on": "still_improving"}}
    config = project.configure(resources={"memory": "2GiB"}, **unfinished)
    assert at_a_row(1).sample_fraction < 1
    with pytest.raises(shardwise.RunFailed, match="still_improving"):
        shardwise.run(config)
    rows = shardwise.status().rows
    share = 1 - rows.sampled_out / rows.train
    assert at_a_row(0.01).sample_fraction == pytest.approx(share, abs=0.05)
    assert "To go on with the same rows" in at_a_row(2).warnings[0]


def test_a_search_that_loses_workers_boosts_no_trial_on_rows_that_no_longer_fit(project, monkeypatch):
    monkeypatch.setattr(estimate, "_boosting_bytes", lambda shape, _: shape.held.train_rows * 1e7)
    space = {"num_leaves": [4, 8]}
    setup = {"train": {"rounds": 3, "sample": "fit", "tune": {"trials": 2, "sample_rows": 100, "space": space}}}
    config, workers, boosted = shardwise.load_config(project.configure(**setup)), [8], []
    unrecorded = SimpleNamespace(update_run=lambda decisions: None)
    budget = RunBudget(config, lambda: Capacity(2 * 10**9, 1, workers[0]), unrecorded, {}, None)

    class LosingWorkers(RecordingExecutor):
        is_distributed = True

        def fit(self, shape):
            fit = budget.decide(shape)
            workers[0], self.stretches = 1, boosted
            return fit

    with pytest.raises(shardwise.ShardwiseError, match="To go on with the same rows"):
        project.inline(executor=LosingWorkers, shard={"size": "10KB"}, **setup)
    assert boosted == []


def test_fewer_valid_rows_are_watched_only_in_place_of_a_refusal(budget):
    assert budget(LEAST_FOR_ALL_ROWS).fit(SHAPE).watched_fraction == 1
    tight = budget(LEAST_FOR_ALL_ROWS - 1)
    fit = tight.fit(SHAPE)
    assert (fit.fraction, fit.watched_fraction * SHAPE.valid_rows, fit.workers) == (1, 500_000, 2)
    assert "12.5% of the valid rows watched" in tight.describe(fit)
    with pytest.raises(shardwise.ShardwiseError, match="The run needs about"):
        tight.fit(replace(SHAPE, plan=TrainingPlan(folds=3)))


def test_room_to_resume_is_kept_where_the_budget_allows_and_its_lack_is_measured(budget):
    """32.6 million rows that boosted in 3 GiB went over it when they resumed."""
    many_classes = replace(SHAPE, classes=20)
    unbroken, starting_scores = int(peak_memory(many_classes, 1, column_wise=True)), 36e6 * 20 * 8
    roomy = budget(unbroken + int(starting_scores) + 1).fit(many_classes)
    assert (roomy.column_wise, roomy.bytes_short_of_resuming) == (True, 0)
    assert budget(unbroken + 10**9).fit(many_classes).bytes_short_of_resuming == pytest.approx(starting_scores - 1e9)
    never_resumed = replace(many_classes, params={"boosting": "dart"})
    assert budget(unbroken).fit(never_resumed).bytes_short_of_resuming == 0


@pytest.mark.slow
def test_the_want_of_room_to_resume_is_told_beforehand_and_when_it_matters(project, monkeypatch):
    monkeypatch.setattr(estimate, "_starting_scores_bytes", lambda _: 10 * 2**30)
    config = project.configure(resources={"memory": "4GiB"})
    warning = r"Resuming boosting from a checkpoint takes about 6\.\d GiB more memory than the budget"
    assert re.search(warning, " ".join(plan_run(config, None).warnings))
    shardwise.run(config)
    assert re.search(f"(?s){warning}.*ingest: done", project.cli("logs").stdout)
    assert shardwise.run(config, overrides={"train.rounds": 22}).state == "completed"
    assert "so the first 20 rounds are boosted again" in project.cli("logs").stdout


def test_a_restart_watches_the_rows_that_its_rounds_were_judged_on(budget):
    ample, tight = budget("64GB"), budget(LEAST_FOR_ALL_ROWS - 1)
    assert ample.fit(SHAPE, tight.fit(SHAPE), binding=True).watched_fraction == 0.125
    with pytest.raises(shardwise.ShardwiseError, match="To go on with the same rows"):
        tight.fit(SHAPE, ample.fit(SHAPE), binding=True)
    with pytest.raises(shardwise.ShardwiseError, match=r"Set train\.sample to fit"):
        budget("2GB").fit(SHAPE, ample.fit(SHAPE), binding=True)
    assert tight.fit(SHAPE, ample.fit(SHAPE)).watched_fraction == 0.125
