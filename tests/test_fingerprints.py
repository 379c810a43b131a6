"""A release may add settings and optional fields, and every stored fingerprint and run still holds."""

import os
import pkgutil
import shutil
import sys
from importlib import import_module

import pytest
from pydantic import BaseModel

import shardwise
from shardwise.components.split.assign import Rule
from shardwise.fingerprints import ALWAYS_COUNTED, fingerprint, fingerprint_of_call, versioned
from shardwise.records import Record
from tests.support.project import ROOT


class NewerRule(Rule):
    folds: int = 0


class Holder(Record):
    rules: dict[str, tuple[NewerRule | Rule, ...]]


def test_a_new_optional_field_counts_only_once_it_is_set_at_any_depth():
    def digest(rule):
        return fingerprint("unit", {"holders": [Holder(rules={"a": (Rule(), rule)})]})

    assert digest(NewerRule(gap=2)) == digest(NewerRule(gap=2, folds=0)) == digest(Rule(gap=2))
    assert len({digest(Rule(gap=2)), digest(Rule()), digest(NewerRule(gap=2, folds=5))}) == 3


def test_a_unit_s_fingerprint_changes_with_its_version_but_not_with_a_new_or_renamed_argument():
    @versioned(1)
    def work(store, portions): ...

    released = fingerprint_of_call(work, {"portions": [1]})

    @versioned(1, released_names={"shards": "portions"})
    def work(store, shards, calibrate=False): ...

    assert fingerprint_of_call(work, {"shards": [1], "calibrate": False}) == released
    assert fingerprint_of_call(work, {"shards": [1], "calibrate": True}) != released

    @versioned(2)
    def work(store, portions): ...

    assert fingerprint_of_call(work, {"portions": [1]}) != released


def test_each_field_that_always_counts_is_still_there_under_its_name():
    for module in pkgutil.walk_packages(shardwise.components.__path__, "shardwise.components."):
        import_module(module.name)

    def below(model):
        return [model, *(each for child in model.__subclasses__() for each in below(child))]

    ours = [model for model in below(BaseModel) if model.__module__.startswith("shardwise.")]
    for name, fields in ALWAYS_COUNTED.items():
        [model] = [model for model in ours if model.__name__ == name]
        assert set(fields.split()) <= model.model_fields.keys(), name


@pytest.fixture
def next_release(tmp_path_factory):
    """Return the environment of a Shardwise whose every config section and record has gained a field."""
    package = shutil.copytree(ROOT / "shardwise", tmp_path_factory.mktemp("next") / "shardwise")
    bases = {"Section": sys.modules[shardwise.Config.__base__.__module__], "Record": sys.modules[Record.__module__]}
    for base, module in bases.items():
        path = package.parent / f"{module.__name__.replace('.', '/')}.py"
        opening = f"class {base}(BaseModel):\n"
        assert opening in path.read_text()
        path.write_text(path.read_text().replace(opening, f"{opening}    newer: int = 7\n"))
    return os.environ | {"PYTHONPATH": str(package.parent)}


@pytest.mark.slow
def test_a_release_with_new_settings_finds_a_run_up_to_date_and_reuses_every_unit(project, next_release):
    project.configure(train={"rounds": 5, "sample": {"fraction": 0.9}}, split={"method": "balanced"})
    shardwise.run("job.yaml")
    assert "Run 1 is up to date" in project.cli("run", "job.yaml", env=next_release).stderr
    assert "Run 1 is up to date" in project.cli("restart", "--set", "train.newer=7", env=next_release).stderr

    status = project.json("run", "job.yaml", "--set", "train.newer=8", env=next_release)
    assert status["run"] == 2
    assert [stage["reused"] for stage in status["stages"]] == [stage["units"] for stage in status["stages"]]
    assert project.json("compare", 1, 2, env=next_release)["config"] == {"train.newer": [7, 8]}
