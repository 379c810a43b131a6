"""Weekly runs put a model in service only when they should, and aliases name whole models."""

import subprocess
import sys
import threading

import numpy as np
import pytest

import shardwise
from tests.support.project import customers, scores

pytestmark = pytest.mark.slow

RELEASE = {"require": {"auc": 0.6, "log_loss": 0.7}, "beat": True}
KILLED_AT_COMMIT = """
import os, shardwise, sys
from sqlalchemy import event
from sqlalchemy.orm import Session
from shardwise.metadata.tables import AliasMove

def die_at_commit(*_):
    event.listen(Session, sys.argv[1], lambda *_: os.kill(os.getpid(), 9))

event.listen(AliasMove, "after_insert", die_at_commit)
shardwise.run("job.yaml")
"""


def named(project):
    return [(each["name"], each["alias"], each["run"], each["version"]) for each in project.json("models")]


def test_three_weekly_runs_and_a_rollback(project):
    project.configure(ingest={"files": "week-*.csv"}, release=RELEASE)
    project.write("week-1.csv", customers(600, seed=1))
    first = shardwise.run("job.yaml")
    assert (first.release.promoted, named(project)) == (True, [("job", "production", 1, 1)])

    project.write("week-2.csv", customers(3_000, seed=2))
    said = project.cli("run", "job.yaml", "--set=train.rounds=1", "--set=train.params.num_leaves=3").stdout
    assert "Release: not promoted to job@production. It is worse than the present model, 1.1: on the" in said
    assert named(project) == [("job", "production", 1, 1)]

    project.write("week-3.csv", customers(6_000, seed=3))
    third = shardwise.run("job.yaml")
    assert (third.run, third.release.promoted) == (3, True)
    np.testing.assert_array_equal(scores("job@production"), scores(3))
    assert project.json("gc", "--keep=0")["kept_runs"] == [1, 3]

    assert "names the model 1.1 again, instead of 3.1" in project.cli("rollback", "job@production").stdout
    np.testing.assert_array_equal(scores("job@production"), scores(1))
    assert "no earlier model" in project.cli("rollback", "job@production", status=2).stderr
    again = shardwise.restart(3, overrides={"evaluate.metrics": ["brier"]}).release
    assert (again.promoted, again.reason) == (False, "It has the same trees as 3.1, which was rolled back.")
    [alias] = project.json("models")
    assert [(move["action"], move["run"]) for move in alias["history"]] == [
        ("release", 1),
        ("release", 3),
        ("rollback", 1),
    ]
    assert alias["history"][1]["reason"] == third.release.reason
    assert project.json("evaluate", "3", "week-2.csv", "--against=job@production")["difference"]["auc"]["low"] > 0
    shardwise.promote("3.1")
    assert "rolled back" not in shardwise.restart(3, overrides={"evaluate.metrics": ["f1"]}).release.reason


def test_a_model_that_misses_a_requirement_stays_out_until_that_is_lowered(project):
    project.configure(release={"alias": "live", "require": {"brier": 0.01}})
    status = shardwise.run("job.yaml")
    assert (status.state, status.release.promoted, named(project)) == ("completed", False, [])
    assert (
        status.release.reason == f"Test brier is {status.metrics['test']['brier']:.4f}, and at most 0.01 is required."
    )
    assert shardwise.restart(overrides={"release.require.brier": 0.3}).release.promoted
    assert "Did you mean 'job@live'?" in project.cli("predict", "job@liv", "data.csv", "-o", "p.csv", status=2).stderr


@pytest.mark.parametrize(("moment", "run"), [("after_flush", 1), ("after_commit", 2)])
def test_a_kill_during_a_promotion_leaves_the_old_alias_or_the_new(project, moment, run):
    project.configure(train={"rounds": 2})
    shardwise.promote(shardwise.run("job.yaml").run)
    project.configure(release=RELEASE)
    assert subprocess.run([sys.executable, "-c", KILLED_AT_COMMIT, moment]).returncode == -9
    assert (named(project), bool(shardwise.status().release)) == ([("job", "production", run, 1)], run == 2)
    np.testing.assert_array_equal(scores("job@production"), scores(run))
    assert shardwise.run("job.yaml").release.promoted
    assert [move["run"] for move in project.json("models")[0]["history"]] == [1, 2]


def test_an_alias_keeps_its_version_and_scoring_meanwhile_gets_one_whole_model(project):
    project.configure(train={"rounds": 2})
    shardwise.promote(shardwise.run("job.yaml").run, alias="live")
    assert shardwise.restart(overrides={"train.rounds": 9, "release": {"alias": "next"}}).version == 2
    versions = [scores(name).tolist() for name in ("1.1", "1.2")]
    assert [scores(name).tolist() for name in ("job@live", "job@next")] == versions

    mover = threading.Thread(target=lambda: [shardwise.promote(f"1.{1 + n % 2}", alias="live") for n in range(30)])
    mover.start()
    while mover.is_alive():
        assert scores("job@live").tolist() in versions
    assert len(project.json("models")[0]["history"]) == 30
