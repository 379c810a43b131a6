"""Turn a document into a `Config`, collecting every mistake on the way."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from shardwise.config.document import Document, read_document
from shardwise.config.origin import Key
from shardwise.config.parameters import check_parameters
from shardwise.config.presets import PRESETS
from shardwise.config.root import Config
from shardwise.config.secrets import HOW_TO_PUT_BACK, REMOVED
from shardwise.config.sections.base import section_of
from shardwise.config.sections.ingest import LAYOUT_SETTINGS
from shardwise.config.space import check_space
from shardwise.config.tasks import check_task, declared_task
from shardwise.errors import Problem, as_setting, nearest, suggest


def load_config(path: str | PathLike[str], *, overrides: Mapping[str, Any] | None = None) -> Config:
    """Read and check a config file. A `ConfigError` lists every mistake, with its line."""
    config, problems = examine(read_document(Path(path)).overridden(overrides))
    config.origin.reject(problems)
    return config


def examine(document: Document) -> tuple[Config, list[Problem]]:
    """Return the config less its faulty settings, and their faults, so that further checks can add theirs."""
    # A section whose lines are all commented out reads as null.
    data = {key: deepcopy(value) for key, value in document.data.items() if value is not None}
    data = {"name": document.origin.path.stem, "ingest": {}, "columns": {}} | data
    problems: dict[Key, Problem] = {}
    while True:
        found = list(_absent_source(data.get("ingest")))
        try:
            config = Config.model_validate(data)
        except ValidationError as error:
            found += [_explain(details, data) for details in error.errors()]
        if not found:
            break
        for problem in found:
            if not any(key[: len(problem.key)] == problem.key for key in problems):
                problems[problem.key] = problem
        if not [problem for problem in found if _discard(data, problem.key)]:
            document.origin.reject(problems.values())
    config._origin = document.origin
    faulty = {key[0] for key in problems}
    contradictions = [problem for problem in _contradictions(config) if problem.key[0] not in faulty]
    task = declared_task(config)
    faults = [*check_parameters(config.train.params, task), *check_space(config.train, task)]
    return config, [*problems.values(), *_removed_secrets(config), *contradictions, *faults]


def _absent_source(ingest: object) -> Iterator[Problem]:
    if isinstance(ingest, dict) and not ingest.get("sql") and ingest.get("files", []) in ([], ()):
        yield Problem(("ingest", "files"), "cannot be empty." if "files" in ingest else "is required, or ingest.sql.")


def _removed_secrets(config: Config) -> Iterator[Problem]:
    """`init` leaves the mark in a config. A server may pass over it, and send other rows."""
    ingest = config.ingest
    texts: dict[Key, str] = {("ingest", "files", place): file for place, file in enumerate(ingest.files)}
    texts |= {("ingest", "headers", name): text for name, text in ingest.headers.items()}
    if ingest.sql:
        texts["ingest", "sql", "url"] = ingest.sql.url
    for key, text in texts.items():
        if REMOVED in text:
            yield Problem(key, f"has {REMOVED} for what may be a secret. {HOW_TO_PUT_BACK}")


def _contradictions(config: Config) -> Iterator[Problem]:
    columns, split = config.columns, config.split
    if config.ingest.sql:
        for setting in sorted(
            {"files", "version", *LAYOUT_SETTINGS} & config.ingest.model_dump(exclude_defaults=True).keys()
        ):
            yield Problem(("ingest", setting), "does not go with ingest.sql, which reads no files.")
    for method, settings in {"time": ("valid_from", "test_from", "gap"), "given": ("valid", "test")}.items():
        for setting in settings:
            if split.method != method and getattr(split, setting) is not None:
                yield Problem(("split", setting), f"needs `method: {method}`, but the method is {split.method}.")
    if split.method == "given" and not split.test:
        yield Problem(("split", "test"), "`method: given` needs a condition, such as \"_file LIKE '%.test'\".")
    if split.method == "time" and not columns.time:
        yield Problem(("split", "method"), "`time` needs columns.time.")
    if split.valid_from is not None and split.test_from is None:
        yield Problem(("split", "valid_from"), "needs test_from as well.")
    elif split.valid_from is not None and (
        type(split.valid_from) is not type(split.test_from) or split.valid_from >= split.test_from  # type: ignore[operator]
    ):
        yield Problem(("split", "valid_from"), "must come before test_from.")
    if split.gap is not None and (split.gap.total_seconds() if isinstance(split.gap, timedelta) else split.gap) < 0:
        yield Problem(("split", "gap"), "cannot be negative.")
    if columns.label in (columns.features or ()):
        yield Problem(("columns", "features"), f"holds the label, {columns.label!r}.")
    if columns.label in columns.group_key:
        yield Problem(
            ("columns", "group"), f"holds the label, {columns.label!r}, so each split would get other labels."
        )
    for setting, names in (("features", columns.features), ("names", config.ingest.names)):
        if names and len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            yield Problem(("columns" if setting == "features" else "ingest", setting), f"holds {twice!r} twice.")
    if config.transform.python is not None and ".py:" not in config.transform.python:
        yield Problem(("transform", "python"), "must name a file and a function, such as features.py:add_features.")
    if columns.exposure == columns.label:
        yield Problem(("columns", "exposure"), f"is the label, {columns.label!r}.")
    has_test_rows = split.fractions.test or split.test or split.test_from is not None
    if config.release and (config.release.require or config.release.beat) and not has_test_rows:
        yield Problem(("release",), "judges by the test rows, and there are none. Give split.fractions a test share.")
    yield from _nothing_held_out(config)
    yield from check_task(config, declared_task(config))


def _nothing_held_out(config: Config) -> Iterator[Problem]:
    split, train = config.split, config.train
    if split.folds or PRESETS[train.preset].if_small.folds:
        return
    folds = as_setting("split.folds", 5)
    if train.final == "ensemble" and not train.searches:
        yield Problem(("train", "final"), f"has only one model to blend. Set {folds}, or train.tune.")
    if split.fractions.valid or split.valid or split.valid_from is not None:
        return
    needs = {"calibrate": train.calibrate, "threshold": train.fits_threshold, "tune": train.searches}
    for setting in (setting for setting, is_set in needs.items() if is_set):
        advice = f"Give split.fractions a valid share, or set {folds}."
        yield Problem(("train", setting), f"needs valid or out-of-fold rows, and there are none. {advice}")


def _explain(details: ErrorDetails, data: dict[str, Any]) -> Problem:
    key = _locate(details, data)
    if details["type"] == "extra_forbidden":
        return Problem(key, f"unknown key. {_suggest_key(key)}")
    if details["type"] == "missing":
        return Problem(key, "is required.")
    if details["type"] == "literal_error":
        expected = details["ctx"]["expected"]
        close = nearest(str(details["input"]), expected.split("'")[1::2])
        advice = f"Did you mean {close!r}?" if close else f"Choose from {expected}."
        return Problem(key, f"cannot be {details['input']!r}. {advice}")
    if details["type"] == "model_type":
        keys = ", ".join(_keys_at(key))
        return Problem(key, f"should be {'`fit` or ' if key[-1] == 'sample' else ''}a mapping with the keys {keys}.")
    message = details["msg"].removeprefix("Value error, ").removeprefix("Input ").replace("valid tuple", "list")
    if details["type"] == "too_short":
        message = "cannot be empty"
    if details["type"] == "string_type" and isinstance(details["input"], bool | None):
        message += "; put it in quotes"
    return Problem(key, f"{message}.")


def _locate(details: ErrorDetails, data: Any) -> Key:
    """Return the error's path through the data, without the names that Pydantic gives a union's members."""
    key: list[str | int] = []
    for step in details["loc"]:
        if (isinstance(data, dict) and step in data) or (isinstance(data, list) and isinstance(step, int)):
            key.append(step)
            data = data[step]  # type: ignore[index]
    return (*key, details["loc"][-1]) if details["type"] == "missing" else tuple(key)


def _discard(data: Any, key: Key) -> bool:
    """Remove the setting at the key, or the whole list that it is in. Return whether there was one."""
    for step, following in zip(key, (*key[1:], None), strict=True):
        if not isinstance(data, dict) or step not in data:
            return False
        if not isinstance(following, str):
            del data[step]
            return True
        data = data[step]
    return False


def _suggest_key(key: Key) -> str:
    name, siblings = str(key[-1]), _keys_at(key[:-1])
    if not nearest(name, siblings):
        for section in _keys_at(()):
            if name in _keys_at((section,)):
                return f"Did you mean {section}.{name}?"
        if key[0] == "train" and not any(check_parameters({name: None}, None)):
            return f"Did you mean train.params.{name}?"
    return suggest(name, siblings)


def _keys_at(key: Key) -> dict[str, Any]:
    keys: dict[str, Any] = {"": Config}
    for step in ("", *(step for step in key if isinstance(step, str))):
        section = section_of(keys.get(step))
        keys = (
            {field.alias or name: field.annotation for name, field in section.model_fields.items()} if section else {}
        )
    return keys
