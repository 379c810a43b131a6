"""Findings about a model: each on a table that deserves it, and none on one that does not."""

import re

import numpy as np
import pytest

from tests.support.project import advice_in, linear


def test_a_sound_model_has_none(project):
    assert project.fit(linear(), train={}).codes == set()


def test_a_model_of_noise_stops_at_once_and_is_no_better_than_a_constant(project):
    job = project.fit(linear(y=lambda _, a, b, noise: noise), train={})
    assert job.codes == {("no_better_than_constant", None), ("stopped_early", None)}


def test_too_few_rounds_are_pointed_out_and_the_advice_mends_it(project):
    finding = project.fit(linear(), train={"rounds": 10}).finding("still_improving")
    assert project.fit(linear(), overrides=advice_in(finding.message)).codes == set()


def test_test_rows_that_follow_another_rule(project):
    is_late = np.arange(4_000) >= 3_500
    table = linear(y=lambda _, a, b, noise: np.where(is_late, a + 2 * b, 2 * a + b) + 0.5 * noise)
    job = project.fit(table, split={"method": "given", "test": "_line > 3501"}, train={})
    assert job.codes == {("valid_test_gap", None)}


@pytest.mark.parametrize(
    ("table", "columns", "words"),
    [
        (linear(400), {}, r"has \d\d rows: too few"),
        (linear(y=lambda _, a, b, noise: a + noise > 2.8), {}, r"has \d+ rows of the class 'true'"),
        (linear(user=np.arange(4_000) % 40), {"group": "user"}, r"has \d groups"),
    ],
    ids=["rows", "positives", "groups"],
)
def test_too_little_to_judge_by(project, table, columns, words):
    message = project.fit(table, columns={"label": "y"} | columns, train={"rounds": 3}).finding("few_test_rows").message
    assert re.search(words, message)
    assert advice_in(message) == {"split.folds": 5}


@pytest.mark.parametrize("metric", ["recall", "precision"])
def test_a_headline_that_hangs_on_the_threshold_does_not_condemn_a_sound_model(project, metric):
    table = linear(y=lambda _, a, b, noise: 2 * a + b + noise > 1.5)
    assert project.fit(table, train={"metric": metric, "threshold": {"recall": 0.9}}).codes == set()


def test_a_threshold_that_does_not_carry_over_to_the_test_rows(project):
    is_late = np.arange(4_000) >= 3_500
    table = linear(y=lambda _, a, b, noise: 2 * a + b + noise > np.where(is_late, -1, 1.5))
    job = project.fit(table, split={"method": "given", "test": "_line > 3501"}, train={"threshold": {"recall": 0.8}})
    assert "not on the test rows: their recall is 0.4" in job.finding("threshold_unmet").message
