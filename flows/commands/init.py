"""`init`: write a config that runs as it stands, from a look at the start of the data."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from os.path import relpath
from pathlib import Path
from typing import Any

from shardwise.artifacts import publishing
from shardwise.components.validate.profiles import Profile, Profiles
from shardwise.components.validate.target import Target
from shardwise.config.document import Document, require_data
from shardwise.config.loading import examine
from shardwise.config.origin import Key, Origin
from shardwise.config.root import Config
from shardwise.config.secrets import HOW_TO_PUT_BACK, REMOVED, is_url, without_secrets
from shardwise.errors import UsageError
from shardwise.flows.preview.checks import preview
from shardwise.flows.preview.labels import may_hide_classes
from shardwise.flows.preview.sample import SampleJob, sampling
from shardwise.flows.stages.outputs import IngestOutput, ValidateOutput
from shardwise.flows.stages.shapes import has_entries
from shardwise.records import FindingCode

SCHEMA_FILE = "shardwise.schema.json"
_SAMPLE_BYTES = 8_000_000
_FEW_GROUPS = 500
_SMALL_TABLE_ROWS = 10_000
_MOST_VALUES_FOR_GOOD = 20_000_000
_FOLDS, _FEWEST_GROUPS_A_FOLD = 5, 4
_MINORITY, _RARE = 0.4, 0.1
_TOLERABLE_SHARE = 0.1


def write_config(
    data: Sequence[str],
    label: str,
    group: Sequence[str],
    path: Path,
    overrides: dict[str, Any],
    *,
    force: bool,
    time: str | None = None,
) -> str:
    """Write the config, and the JSON Schema beside it. Return the config's text."""
    if path.exists() and not force:
        raise UsageError(f"{path} exists.", "Name another file with -o, or pass --force to replace it.")
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise UsageError(f"{path} must end in .yaml, so that no data file is replaced by mistake.")
    if not path.parent.is_dir():
        raise UsageError(f"The folder {path.parent} does not exist.")
    if other := next((key for key in overrides if not key.startswith("ingest.")), None):
        raise UsageError(f"--set {other}: `init` takes only `ingest` settings, which say how to read the data.")
    require_data(data, overrides)
    files = [name if is_url(name) or Path(name).is_absolute() else relpath(name, path.parent) for name in data]
    places: dict[Key, str] = {
        ("ingest",): "DATA",
        **{("columns", role): f"--{role}" for role in ("label", "group", "time")},
    }
    settings = {"ingest": {"files": files}, "columns": {"label": label, "group": list(group), "time": time}}
    document = Document(settings, Origin(path.absolute(), places)).overridden(overrides)
    config, problems = examine(document)
    preview(config, problems, thorough=True)
    with sampling(config, _SAMPLE_BYTES, may_fetch=True) as job:
        job.go_through("ingest")
        if "qid" in job.output(IngestOutput).columns:
            job.config = config.model_copy(update={"columns": config.columns.model_copy(update={"query": "qid"})})
        job.go_through("shard", "validate")
        text = "\n".join(_lines(job, document.data["ingest"])) + "\n"
    with publishing(path.with_name(SCHEMA_FILE)) as draft:
        draft.write_text(json.dumps(Config.model_json_schema(), indent=2), encoding="utf-8")
    with publishing(path) as draft:
        draft.write_text(text, encoding="utf-8")
    return text


def _lines(job: SampleJob, ingest: dict[str, Any]) -> Iterator[str]:
    validated, columns = job.output(ValidateOutput), job.config.columns
    profiles = {p.name: p for p in Profiles.model_validate_json(job.store.read_text(validated.profiles)).columns}

    def flagged(code: FindingCode, unless: Sequence[str] = ()) -> list[str]:
        return [f.column for f in job.findings["validate"] if f.code == code and f.column and f.column not in unless]

    group = list(columns.group) or flagged("ungrouped")
    ids = flagged("id_feature", group)
    ids = ids if len(ids) < len(validated.features) else []
    scale = job.scale
    is_all = scale == 1
    rarer, rarer_share = _rarer_class(job)

    yield f"# yaml-language-server: $schema={SCHEMA_FILE}"
    yield f"# Written from a look at {'all' if is_all else 'the first'} {job.rows.read:,} rows."
    for line in _ingest_lines(job, ingest):
        if REMOVED in line:
            yield f"  # {REMOVED} stands for what may be a secret. {HOW_TO_PUT_BACK}"
        yield line
    yield "columns:"
    yield f"  label: {_spell(columns.label)}"
    # Where the commoner class is a word such as `yes`, it stays the positive one unless the other is rare.
    is_positive_already = rarer in validated.target.classes[-1:]
    is_sought = rarer_share < _RARE or flagged("guessed_positive") or (is_positive_already and rarer_share < _MINORITY)
    if rarer is not None and is_sought:
        yield f"  positive: {_spell(rarer)}  # The rarer class. `probability` will be its own."
    if columns.query:
        yield f"  query: {columns.query}"
    if group:
        guess = "" if columns.group else ": its rows share their label. Remove it if the same ones will be scored"
        yield f"  group: {_spell(group[0] if len(group) == 1 else group)}  # Kept whole in one split{guess}."
    elif not columns.query:
        yield "  # group: user_id  # If several rows are about one user, patient or machine, name that column."
    if columns.time:
        yield f"  time: {_spell(columns.time)}"
    elif time := _likely_time([profiles[name] for name in validated.features]):
        yield f"  # time: {_spell(time)}  # To test on the future, set this and `split.method: time`."
    yield from _ignore_lines(ids, flagged("leak", [*ids, *group]))

    keys = [name for name in group or columns.group_key if name in profiles]
    all_rows = job.rows.read * (scale or 1)
    groups = max((profiles[name].distinct for name in keys), default=all_rows)
    yield from _split_lines(job, groups, is_small=scale is not None and all_rows < _SMALL_TABLE_ROWS)
    yield "train:"
    yield _task_line(validated.target, is_all, is_doubtful=bool(flagged("guessed_task")))
    if rarer_share < _RARE:
        yield f"  metric: average_precision  # For a rare class: {100 * rarer_share:.2g}% of the rows."
        yield "  # threshold: {recall: 0.8}  # Or {precision: 0.9}, or f1. Otherwise a row is positive above 0.5."
    yield _preset_line(job, scale)
    yield "  # params: {num_leaves: 31}  # Any of LightGBM's parameters. They win over the preset's."


def _preset_line(job: SampleJob, scale: float | None) -> str:
    """Data whose size cannot be told from its start is taken to be large."""
    if has_entries(job):
        return "  preset: plain  # LightGBM's own values. With this many indices, each fit takes a while to begin."
    if scale is None or job.rows.read * scale * len(job.output(ValidateOutput).features) > _MOST_VALUES_FOR_GOOD:
        return "  preset: fast  # For a first model of large data: fewer, larger steps. `good` takes far longer."
    return "  preset: good  # Tries a few settings, and keeps what is best. `best` searches longer; `plain` fits once."


def _rarer_class(job: SampleJob) -> tuple[str | None, float]:
    """Return it with its share of the rows, if there are just two classes and the sample can tell."""
    counts = job.output(ValidateOutput).class_rows
    if len(counts) != 2 or may_hide_classes(job):
        return None, 1
    rarer = min(counts, key=counts.__getitem__)
    return rarer, counts[rarer] / sum(counts.values())


def _split_lines(job: SampleJob, groups: float, *, is_small: bool) -> Iterator[str]:
    yield "split:"
    if time := job.config.columns.time:
        yield "  method: time  # The earliest rows train, and the latest test."
        yield "  # gap: 7d  # If a label is known only some time after its row."
    else:
        yield "  method: " + ("balanced  # Too few to leave to chance." if groups < _FEW_GROUPS else "hash")
    yield "  fractions: {train: 0.8, valid: 0.1, test: 0.1}"
    if is_small and groups >= _FOLDS * _FEWEST_GROUPS_A_FOLD:
        yield f"  folds: {_FOLDS}  # {'Backtests' if time else 'Cross-validation'}: one small split says little."


def _ingest_lines(job: SampleJob, ingest: dict[str, Any]) -> Iterator[str]:
    settings = without_secrets(ingest)
    files = settings.pop("files")
    yield "ingest:"
    if sql := settings.pop("sql", None):
        url = ingest["sql"]["url"]
        has_password = re.search(r"(?i)://[^/@]*:[^/]*@|[?&][^=]*(pass|pwd|secret|token|key|odbc)", url)
        yield from _sql_lines(sql if has_password else sql | {"url": url})
    else:
        yield f"  files: {_spell(files[0] if len(files) == 1 else files)}  # {job.output(IngestOutput).layout}"
    yield from (f"  {key}: {_spell(value)}" for key, value in settings.items())
    if job.rows.bad and "bad_rows" not in settings:
        share = float(f"{2 * job.rows.bad / job.rows.read:.1g}")
        budget = f"max_fraction: {share:f}" if share <= _TOLERABLE_SHARE else f"max: {job.rows.bad}"
        yield f"  bad_rows: {{{budget}}}  # Bad rows seen: {job.rows.bad:,}. `shardwise bad-rows` will list them."


def _sql_lines(sql: Mapping[str, str]) -> Iterator[str]:
    yield "  sql:"
    for key, value in sql.items():
        yield f"    {key}: {_spell(value)}"
    if "partition_by" not in sql:
        yield "    # partition_by: id  # For a large table: its ranges are read side by side, and kept one by one."


def _task_line(target: Target, saw_all_rows: bool, *, is_doubtful: bool) -> str:
    if is_doubtful:
        return "  # task: regression  # If the values are counts or amounts. They are taken for classes otherwise."
    if target.classes and not saw_all_rows:
        return f"  # task: {target.task}  # A guess. The run decides once it has seen every label."
    if target.task == "multiclass" and target.type == "integer":
        return "  task: multiclass  # Or regression, if the values are amounts."
    return f"  task: {target.task}"


def _ignore_lines(ids: Sequence[str], leaks: Sequence[str]) -> Iterator[str]:
    if ids or leaks:
        yield "  ignore:" if ids else "  # ignore:"
    yield from (f"    - {_spell(name)}  # Looks like an id." for name in ids)
    for name in leaks:
        yield f"  #   - {_spell(name)}  # A suspected leak: it all but determines the label."


def _likely_time(profiles: Sequence[Profile]) -> str | None:
    timestamps = [profile.name for profile in profiles if profile.type == "timestamp"]
    numbers = [profile.name for profile in profiles if profile.type in ("integer", "float")]
    return next(
        iter(timestamps + [name for name in numbers if re.search(r"(?i)(^|_)(time|timestamp|date|ts)$", name)]), None
    )


def _spell(value: object) -> str:
    """JSON is YAML, and needs no judgement about what to quote."""
    is_word = (
        isinstance(value, str)
        and re.fullmatch(r"[A-Za-z_][\w./-]*", value)
        and value.lower() not in ("true", "false", "null")
    )
    return str(value) if is_word else json.dumps(value, ensure_ascii=False)
