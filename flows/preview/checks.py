"""Before any work: check the config against a sample of the data, and size the job from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shardwise.components.columns import check_expressions, check_names
from shardwise.components.estimate import Shape
from shardwise.components.readers import reader_for_file
from shardwise.components.shard.transform import Hook
from shardwise.components.train.parameters import check_monotone
from shardwise.config.origin import Key
from shardwise.config.root import Config
from shardwise.config.secrets import is_url
from shardwise.config.sections.ingest import IngestConfig
from shardwise.config.tasks import check_task
from shardwise.errors import Problem, ShardwiseError
from shardwise.flows.preview.labels import describe_hidden_classes, may_hide_classes
from shardwise.flows.preview.sample import USUAL_FILES, CannotSample, SampleJob, sampling
from shardwise.flows.preview.size import scaled_shape
from shardwise.flows.stages.ingest import read_lookup
from shardwise.flows.stages.inputs import locate_now, lookup_settings
from shardwise.flows.stages.outputs import IngestOutput, ValidateOutput
from shardwise.flows.stages.shapes import categories_of

# Before a name is called wrong, this many files are searched for it, each this far.
_SEARCHED_FILES, _SEARCHED_BYTES = 200, 50_000


@dataclass(frozen=True)
class Preview:
    shape: Shape | None = None
    obstacle: ShardwiseError | None = None
    """What stopped the look. A sample can mislead, so the run itself has the last word."""
    doubt: str | None = None
    """Why the shape may be too small."""


def preview(config: Config, problems: Sequence[Problem], *, thorough: bool) -> Preview:
    """Raise for the problems given and all that the data adds. Otherwise return what the sample shows.

    A `thorough` look takes a second longer, and fetches the start of remote files.
    """
    found = [*problems, *check_expressions(config), *_absent_files(config)]
    # A faulty setting was dropped, and what depends on it would only give false alarms.
    faulty = {problem.key[0] for problem in problems if problem.key}
    if any(problem.key[:1] == ("ingest",) for problem in found):
        config.origin.reject(found)
    with sampling(config, 4_000_000 if thorough else 1_000_000, may_fetch=thorough) as job:
        try:
            job.go_through("ingest")
            found += [name for name in _wrong_names(job) if name.key[0] == "transform" or "transform" not in faulty]
        except ShardwiseError as obstacle:
            config.origin.reject(found)
            return Preview(obstacle=None if isinstance(obstacle, CannotSample) else obstacle)
        config.origin.reject(found)
        try:
            if config.transform.python:  # Users' code runs in workers only, where a crash is contained.
                job.config = _without_hook(config, job.output(IngestOutput))
            job.go_through("shard", "validate")
            scale = job.scale
            shape = scaled_shape(job, scale, job.sources.matches[config.ingest.files]) if scale else None
        except ShardwiseError as obstacle:
            return Preview(obstacle=None if config.transform.python else obstacle)
        hides_classes = may_hide_classes(job)
        if not config.transform.python:
            config.origin.reject(_unsuited_settings(job, hides_classes=hides_classes))
        suits_many_classes = not any(check_task(config, "multiclass"))
        may_be_larger = shape and hides_classes and suits_many_classes
        return Preview(shape=shape, doubt=describe_hidden_classes(job) if may_be_larger else None)


def _unsuited_settings(job: SampleJob, *, hides_classes: bool) -> Iterator[Problem]:
    """One class, or the first few of a sorted label, say nothing of the task. `train.task` overrules any sample."""
    config, validated = job.config, job.output(ValidateOutput)
    if len(validated.target.classes) != 1 and not hides_classes:
        yield from check_task(config, validated.target.task)
    if job.scale == 1:
        yield from check_monotone(config.train.monotone, validated.features, categories_of(job))


def _absent_files(config: Config) -> Iterator[Problem]:
    listed: dict[Key, IngestConfig] = {("ingest", "files"): config.ingest}
    for index, join in enumerate(config.transform.join):
        listed["transform", "join", index, "files"] = lookup_settings(config.ingest, join)
    for key, settings in listed.items():
        for index, pattern in enumerate(settings.files):
            try:
                if not is_url(pattern):
                    locate_now(config, settings.model_copy(update={"files": (pattern,)}))
            except ShardwiseError as error:
                yield Problem((*key, index), " ".join(filter(None, [error.message, error.hint])))
    if config.transform.python and ".py:" in config.transform.python:
        try:
            Hook.read(config.transform.python, config.folder)
        except ShardwiseError as error:
            yield Problem(("transform", "python"), error.message)


def _wrong_names(job: SampleJob) -> list[Problem]:
    """Return the names that no file can have. The shard stage checks the others, once all columns are known."""
    config, problems = job.config, _names_absent_from(job)
    sources = [source for found in job.sources.matches.values() for source in found]
    headless = [s for s in sources if not reader_for_file(s.name, config.ingest.format).lists_columns]
    if not problems or any((source.size or 0) > _SEARCHED_BYTES for source in headless):
        return []  # Without a header, a column may first appear in the last row.
    if len(sources) > USUAL_FILES:
        with sampling(config, _SEARCHED_BYTES, _SEARCHED_FILES, may_fetch=job.sources.may_fetch) as wider:
            wider.go_through("ingest")
            problems = _names_absent_from(wider)
    return [problem for problem in problems if len(sources) <= _SEARCHED_FILES or "Did you mean" in problem.message]


def _names_absent_from(job: SampleJob) -> list[Problem]:
    config = job.config
    lookups = [read_lookup(job, join) for join in config.transform.join]
    return list(check_names(config, list(job.output(IngestOutput).columns), [list(table.columns) for table in lookups]))


def _without_hook(config: Config, ingested: IngestOutput) -> Config:
    """Size the job by the columns that are there before the hook."""

    def known(names: Sequence[str] | None) -> tuple[str, ...]:
        return tuple(name for name in names or () if name in ingested.columns or name in config.transform.derive)

    roles = {role: known(getattr(config.columns, role)) for role in ("ignore", "categorical", "group")}
    columns = config.columns.model_copy(update={**roles, "features": known(config.columns.features) or None})
    transform = config.transform.model_copy(update={"python": None})
    return config.model_copy(update={"columns": columns, "transform": transform})
