"""Every mistake is reported before any work, all at once, with its place."""

import json
import os
import threading
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from shardwise import Config, ConfigError, load_config
from shardwise.config.changes import stage_of, storable
from shardwise.config.document import parse_overrides
from shardwise.config.secrets import with_secrets, without_secrets
from shardwise.config.sections.ingest import LAYOUT_SETTINGS, VALUE_SETTINGS, IngestConfig
from shardwise.config.sections.train import TrainConfig
from shardwise.flows.commands.plan import plan_run
from shardwise.records import STAGES
from tests.support.inline import InlineJob
from tests.support.project import ROOT, customers

MINIMAL = "ingest: {files: data.csv}\ncolumns: {label: left}\n"


@pytest.mark.slow
def test_all_mistakes_are_listed_at_once_before_any_work(project):
    project.write("data.csv", customers())
    project.write(
        "job.yaml",
        """\
ingest:
  files: data.csv
transform:
  derive: {old: agee > 60}
columns:
  label: lefft
  group: customer
split:
  fractions: {train: 0.8, valid: 0.1, test: 0.2}
train:
  task: regression
  round: 10
  params:
    num_leafs: 63
    objective: binary
""",
    )
    assert sorted(project.cli("run", "job.yaml", status=2).stderr.splitlines()) == sorted(
        [
            "job.yaml:4: transform.derive.old: the data has no column 'agee'. Did you mean 'age'?",
            "job.yaml:6: columns.label: the data has no column 'lefft'. Did you mean 'left'?",
            "job.yaml:9: split.fractions: train 0.8, valid 0.1 and test 0.2 make 1.1, not 1.",
            "job.yaml:12: train.round: unknown key. Did you mean 'rounds'?",
            "job.yaml:14: train.params.num_leafs: LightGBM has no such parameter. Did you mean 'num_leaves'?",
            "job.yaml:15: train.params.objective: 'binary' does not suit regression. Choose from: "
            "regression, regression_l1, huber, fair, poisson, quantile, mape, gamma, tweedie.",
        ]
    )
    assert project.json("plan", "job.yaml", status=2)["error"]["kind"] == "config"
    assert not (project.folder / ".shardwise").exists()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.params.num_leaves=1", "--set: train.params.num_leaves: LightGBM refuses 1: it needs num_leaves > 1"),
        ("train.params.objective=[binary, xentropy]", "'binary,xentropy' does not suit"),
        ("train.params.eta=fast", "it needs a number"),
        ("train.params={eta: 0.1, learning_rate: 0.2}", "is the same parameter as eta"),
        ("train.params.n_estimators=5", "use train.rounds"),
        ("train.params.linear_tree=true", "linear_tree: is not supported"),
        ("train.params.linear_tree=[true]", "linear_tree: is not supported"),
        ("train={task: regression, params: {scale_pos_weight: 2}}", "is for binary, but the task is regression"),
        ("train.learning_rate=0.1", "Did you mean train.params.learning_rate"),
        ("rounds=5", "Did you mean train.rounds"),
        ("train.task=ranking", "columns.query: ranking needs"),
        ("train.task=binery", "Did you mean 'binary'"),
        ("train.sample=0.5", "should be `fit` or a mapping with the keys fraction, negatives"),
        ("train.sample={fraction: 2}", "train.sample.fraction: should be less than or equal to 1"),
        ("split.method=given", "split.test: `method: given` needs a condition"),
        ("split.gap=7d", "needs `method: time`"),
        ("shard.size=2GiB", "shard.size: should be less than or equal to"),
        ("ingest.encoding=klingon", "is not a text encoding"),
        ("ingest.names=['c{1..99999999999}']", "to at most 20,000 columns"),
        ("ingest.files=https://me:pass/word@example.com/a.csv", "ingest.files: a password in a URL must have /"),
        ("ingest.headers.Key=<removed>", "ingest.headers.Key: has <removed> for what may be a secret"),
        ("ingest={sql: {url: 'sqlite:///a.db?<removed>', query: SELECT 1}}", "ingest.sql.url: has <removed>"),
        ("ingest.files=s3://KEY:SECRET@bucket/a.csv", "an S3 address takes no login"),
        ("train.params.forcedbins_filename=bins.json", "would go unnoticed"),
        ("columns.group=left", "columns.group: holds the label"),
        ("train.params.boosting=rf", "rf needs bagging_fraction"),
        ("ingest.files=[]", "ingest.files: cannot be empty"),
        ("ingest.files=dta.csv", "No file matches dta.csv. Did you mean 'data.csv'"),
        ("ingest.files=*.tsv", r"No file matches \*.tsv"),
        ("validate.fail_on=leek", "Did you mean 'leak'"),
        ("transform.filter=age >", "is not valid SQL"),
        ("transform.filter=random() < 0.5", "must depend on its row alone"),
        ("transform.derive.x=(SELECT 1)", "must depend on its row alone"),
        ("transform.derive.x=1; SELECT 2", "must be one SQL expression"),
        ("transform.python=absent.py:f", "absent.py cannot be read"),
        ("ingest.types.agge=float", "ingest.types.agge: the data has no column 'agge'"),
    ],
)
def test_a_mistake_is_named(project, setting, message):
    project.write("data.csv", customers(30))
    with pytest.raises(ConfigError, match=message):
        plan_run(project.write("job.yaml", MINIMAL), parse_overrides([setting]))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("num_leaves=[7]", "num_leaves=7"),
        ("eta=[0.5]", "eta=0.5"),
        ("max_bin=[[15]]", "max_bin=15"),
        ("boosting=[gbdt]", "boosting=gbdt"),
        ("use_quantized_grad=[true]", "use_quantized_grad=true"),
        ("num_leaves=[]", "num_leaves=null"),
        ("learning_rate=''", "learning_rate=null"),
    ],
)
def test_a_parameter_in_brackets_or_left_empty_means_what_it_does_to_lightgbm(project, typed, meant):
    project.write("data.csv", customers(300))
    path = project.write("job.yaml", MINIMAL)
    one, other = (plan_run(path, parse_overrides([f"train.params.{each}"])) for each in (typed, meant))
    assert (one.training, one.warnings) == (other.training, other.warnings)


def test_a_list_of_one_stays_a_list_where_lightgbm_takes_lists():
    params = {"metrics": ["ndcg"], "eval_at": [5], "monotone_constraints": [1], "interaction_constraints": [[0]]}
    assert TrainConfig(params=params).params == params


def test_checking_parameters_neither_prints_nor_silences_other_threads(project, capfd):
    path, done, written = project.write("job.yaml", MINIMAL), threading.Event(), 0

    def chatter():
        nonlocal written
        while not done.is_set():
            written += os.write(2, b".")

    thread = threading.Thread(target=chatter)
    thread.start()
    try:
        for leaves in range(-10, 0):
            with pytest.raises(ConfigError, match="it needs num_leaves > 1"):
                load_config(path, overrides={"train.params.num_leaves": leaves})
    finally:
        done.set()
        thread.join()
    printed = capfd.readouterr().err
    assert (len(printed), set(printed)) == (written, {"."})


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("ingest.null_values", "Ely"),
        ("ingest.bad_rows.max", 5),
        ("ingest.retry.attempts", 2),
        ("shard.size", "9KB"),
        ("transform.filter", "age > 30"),
        ("columns.weight", "importance"),
        ("columns.query", "visit"),
        ("validate.rules", "age > 0"),
        ("validate.fail_on", "leak"),
        ("split.seed", 1),
        ("train.params.num_leaves", 3),
        ("train.checkpoint_seconds", 30),
        ("resources.workers", 1),
    ],
)
def test_the_stage_that_plan_blames_on_a_setting_is_the_first_whose_fingerprints_it_changes(project, key, value):
    project.write("data.csv", customers(300))
    project.configure(columns={"label": "grade", "features": "age"}, train={"rounds": 2})
    assert first_stage_changed(project, {key: value}) == stage_of(key)


@pytest.mark.parametrize(
    ("key", "value"),
    [("train.early_stopping", 5), ("train.tune.trials", 2), ("train.threshold", "f1"), ("train.calibrate", True)],
)
def test_plan_blames_the_split_on_a_setting_that_makes_it_take_valid_rows(project, key, value):
    project.write("data.csv", customers(300))
    project.configure(
        columns={"label": "left", "features": "age"},
        split={"method": "given", "test": "age > 60"},
        train={"rounds": 2, "early_stopping": 0},
    )
    assert first_stage_changed(project, {key: value}) == stage_of(key) == "split"


def first_stage_changed(project, changes):
    def fingerprints(overrides):
        job = InlineJob(load_config(project.folder / "job.yaml", overrides=overrides), project.folder / "inline")
        for stage in STAGES:
            job.go_through([stage])
            yield [unit.fingerprint for unit in job.ran]

    stages = zip(STAGES, fingerprints({}), fingerprints(changes), strict=True)
    return next((stage for stage, before, after in stages if before != after), None)


_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a config is a mapping"),
        ("name: x\n", r"(?s)ingest\.files: is required.*columns\.label: is required"),
        ("ingest:\n\tfiles: a\n", "job.yaml:2: not valid YAML"),
        (MINIMAL + "ingest: {files: b}\n", "job.yaml:3: not valid YAML: found duplicate key"),
        ("# " + "x" * 1_000_000, "at most 1 MB"),
        (_BOMB, "with its aliases expanded"),
        ("a: &a [*a]\n", "with its aliases expanded"),
    ],
    ids=["empty", "incomplete", "tab", "repeated", "large", "bomb", "loop"],
)
def test_a_file_that_is_no_config_is_refused(project, text, message):
    with pytest.raises(ConfigError, match=message):
        load_config(project.write("job.yaml", text))


def test_a_config_as_people_type_it(project):
    text = "\ufeffingest:\r\n  files: a.csv\r\n  names: [no, 'I{08..10}', 2024]\r\n  delimiter: '\\t'\r\n"
    config = load_config(project.write("job.yaml", text + "columns: {label: no}\r\ntrain:\r\nshard: {size: 2 MiB}\r\n"))
    assert (config.name, config.columns.label, config.shard.size) == ("job", "no", 2**21)
    assert (config.ingest.names, config.ingest.delimiter) == (("no", "I08", "I09", "I10", "2024"), "\t")


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_examples_match_the_schema_and_survive_being_stored(path):
    config = load_config(path)
    assert storable(Config.model_validate(storable(config))) == storable(config)
    as_json = json.loads(json.dumps(YAML(typ="safe").load(Path(path)), default=str))
    jsonschema.validate(as_json, Config.model_json_schema())


def test_only_literal_secrets_are_removed_and_they_can_be_put_back():
    config = {
        "files": ["https://u:pw@h/a?k=v", "https://u:${PW}@h/a?k=${K}&j=${J}", "https://h/a?k=${K}&sig=x", "day?.csv"],
        "headers": {"A": "Bearer ${T}", "B": "Bearer abc"},
    }
    stored = without_secrets(config)
    assert stored["files"] == [
        "https://<removed>@h/a?<removed>",
        config["files"][1],
        "https://h/a?<removed>",
        "day?.csv",
    ]
    assert stored["headers"] == {"A": "Bearer ${T}", "B": "<removed>"}
    assert with_secrets(stored, config) == config


def test_every_setting_that_shapes_what_is_read_reaches_the_scans_and_the_model_folder():
    """A new one that is in neither set would leave an old scan in use, and be forgotten at prediction."""
    of_the_source = {"files", "sql", "version", "headers", "retry"}
    of_the_run = {"types", "bad_rows"}  # The folder holds the types that they led to.
    assert IngestConfig.model_fields.keys() - of_the_source - of_the_run == LAYOUT_SETTINGS | VALUE_SETTINGS
