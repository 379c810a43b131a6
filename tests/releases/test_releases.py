"""What users stored with a release opens whole, and what they wrote against it still runs."""

import re
import sqlite3
import sys
from contextlib import closing

import pyarrow.csv as csv
import pytest
from sklearn.metrics import roc_auc_score

import shardwise
from shardwise.config.document import Document, read_document
from shardwise.config.loading import examine
from shardwise.config.origin import Origin
from shardwise.flows.commands.export_model import export_model
from shardwise.flows.commands.run import request_for
from shardwise.flows.workspace import Workspace
from shardwise.metadata.claims import latest_run
from tests.releases.fixture import MADE_IN, PROGRAM, RUNS, Release, ask
from tests.support.pages import draw_all
from tests.support.project import COMMAND, scores

# `plan` makes these anew, from this machine and from today's estimator.
ESTIMATES = ("free_disk_bytes", "disk_bytes", "peak_memory_bytes")
# A time in a message has gained the name of its zone.
ZONE = re.compile(r"(?<=\d\d:\d\d:\d\d) UTC")
# The unit functions that have been removed, or whose version has been raised, since the first release.
RETIRED = {"write_manifest", "read_part", "build_shard", "check_shard", "review_columns", "assign_shard", "score_shard"}
# Those whose arguments hold what a retired one made, and no longer in the same form.
DOWNSTREAM = {"compare_splits", "measure_model"}


def pytest_generate_tests(metafunc):
    releases = Release.all()
    assert releases
    if "question" in metafunc.fixturenames:
        cases = [(release, question) for release in releases for question in release.answers["commands"]]
        ids = [f"{release.folder.name}: {question}" for release, question in cases]
        metafunc.parametrize(("release", "question"), cases, ids=ids)
    else:
        metafunc.parametrize("release", releases, ids=lambda release: release.folder.name)


@pytest.fixture(autouse=True)
def unpacked(project, release):
    release.unpack(project.folder)


def assert_keeps(old, new, place="answer"):
    """The new document may have more fields, but each old one has its old value."""
    if isinstance(old, dict):
        assert old.keys() <= new.keys(), place
        for key, value in old.items():
            if key in ESTIMATES:
                assert type(new[key]) is type(value), f"{place}.{key}"
            else:
                assert_keeps(value, new[key], f"{place}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), place
        for index, (before, now) in enumerate(zip(old, new, strict=True)):
            assert_keeps(before, now, f"{place}[{index}]")
    elif isinstance(old, float):
        assert new == pytest.approx(old, rel=0, abs=1e-12), place
    elif place.endswith(".message"):
        assert ZONE.sub("", new) == ZONE.sub("", old), place
    else:
        assert new == old, place


def checkpoints_of(run):
    """Return the function of each checkpoint that the run uses, by fingerprint."""
    used = "SELECT fingerprint, function FROM checkpoints JOIN units USING (fingerprint) WHERE run_id = ?"
    with closing(sqlite3.connect(".shardwise/metadata.db")) as database:
        return dict(database.execute(used, [run]))


def redone(run, before):
    """Return the functions of the earlier checkpoints that the run has not reused."""
    return {before[fingerprint] for fingerprint in before.keys() - checkpoints_of(run).keys()}


@pytest.mark.slow
def test_a_command_gives_the_old_fields_their_old_values(project, release, question):
    assert_keeps(release.answers["commands"][question], ask([COMMAND, *question.split()], project.folder))


@pytest.mark.slow
def test_a_program_that_uses_every_public_name_still_runs(project, release):
    assert release.answers["program"]["status"] == 0
    assert_keeps(release.answers["program"], ask([sys.executable, "-P", PROGRAM], project.folder))


def test_every_setting_keeps_its_default_and_its_choices(release):
    def choices(setting):
        kinds = [setting, setting.get("items", {}), *setting.get("anyOf", ())]
        return {choice for kind in kinds for choice in kind.get("enum", ())}

    old, new = release.answers["schema"], shardwise.Config.model_json_schema()
    sections = [(old, new), *((section, new["$defs"][name]) for name, section in old["$defs"].items())]
    for before, now in sections:
        required = set(before.get("required", ()))
        assert set(now.get("required", ())) <= required
        for name, setting in before["properties"].items():
            if name not in required:
                assert now["properties"][name].get("default") == setting.get("default"), name
            assert choices(now["properties"][name]) >= choices(setting), name


def test_a_model_folder_needs_no_workspace_to_score_the_same(project, release):
    (project.folder / ".shardwise/models/run-1").rename("model")
    (project.folder / ".shardwise").rename("gone")
    rows = csv.read_csv("new.csv").slice(0, 3)
    predicted = shardwise.load_model("model").predict(rows, keep=["customer"], explain=True)
    assert_keeps(release.answers["program"]["json"]["predictions"], predicted.to_pydict())


def test_an_unchanged_config_is_still_the_same_run(project, release):
    with Workspace.current() as workspace:
        for name, run in RUNS.items():
            settings = read_document(project.folder / f"{name}.yaml").data
            config, _ = examine(Document(settings, Origin(MADE_IN / f"{name}.yaml")))
            assert latest_run(workspace.database, request_for(config)) == run


@pytest.mark.slow
@pytest.mark.parametrize("name", ["completed", "ranking"])
def test_a_finished_run_keeps_each_unit_whose_version_is_unchanged(release, name):
    run = RUNS[name]
    before, checkpoints = shardwise.status(run), checkpoints_of(run)
    after = shardwise.restart(run)  # Its files have been copied, so it is not simply up to date.
    assert redone(run, checkpoints) <= RETIRED | DOWNSTREAM
    assert {"bin_examples", "boost"} <= set(checkpoints.values())
    assert_keeps(before.metrics, after.metrics)
    assert after.rows == before.rows


@pytest.mark.slow
def test_the_interrupted_run_resumes_with_each_unit_whose_version_is_unchanged(release):
    run = RUNS["killed"]
    before = checkpoints_of(run)
    status = shardwise.restart(run)
    assert redone(run, before) <= RETIRED | DOWNSTREAM
    assert status.training.resumed_from_round == 10 * list(before.values()).count("boost") > 0
    assert_keeps(release.answers["resumed"], shardwise.load_model(run).predict(csv.read_csv("new.csv")).to_pydict())


@pytest.mark.slow
def test_a_released_model_is_kept_as_version_1_when_its_run_publishes_again(release):
    rows = csv.read_csv("new.csv")
    old = shardwise.load_model("1.1").predict(rows)
    status = shardwise.restart(1, overrides={"train.rounds": 2})
    assert (status.version, shardwise.load_model("1.1").predict(rows)) == (2, old)
    assert shardwise.load_model(".shardwise/models/run-1").predict(rows) == shardwise.load_model(1).predict(rows) != old


def test_a_released_model_is_judged_on_new_rows_and_exported(project, release):
    rows = csv.read_csv("new.csv")
    expected = roc_auc_score(rows["left"].to_pylist(), scores(1, rows))
    judged = shardwise.evaluate(1, "new.csv")
    assert (judged.metrics["auc"], judged.baseline) == (pytest.approx(expected), {})
    assert "earlier_folder" not in {finding.code for finding in judged.findings}
    assert "probability" in export_model("1", project.folder / "model.onnx").outputs


@pytest.mark.slow
def test_a_released_model_can_be_the_one_to_beat(release):
    shardwise.promote(1)
    status = shardwise.run("completed.yaml", overrides={"train.rounds": 1, "release.beat": True})
    assert "than the present model, 1.1: on the" in status.release.reason


def test_every_page_of_the_dashboard_shows_it(release):
    said = draw_all(list(RUNS.values()))
    assert all(
        each in said for each in ("Attempts", "Splits", "Learning curve", "Feature importance", "Promote a model")
    )
