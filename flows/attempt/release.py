"""Decide whether a run's model goes into service, and record why."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from shardwise.components.evaluate.pairing import paired_difference
from shardwise.components.predict.folder import read_folder, read_spec, store_folder
from shardwise.components.split.assign import AssignedShard
from shardwise.config.sections.release import ReleaseConfig
from shardwise.errors import ShardwiseError, spell_number
from shardwise.figures import describe_release, spell_like, spell_limit
from shardwise.flows.published import Published, open_published
from shardwise.flows.stages.contest import CannotJudge, Contestant, contest
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import ShardOutput, SplitOutput, TrainOutput
from shardwise.flows.workspace import Workspace
from shardwise.metadata.aliases import Alias, ModelId, read_aliases
from shardwise.metadata.lease import Lease
from shardwise.metadata.reports import read_models, read_output
from shardwise.metrics.table import direction_of, telling
from shardwise.reporting import Release


class _Check(NamedTuple):
    is_passed: bool
    reason: str


def release_model(job: Job, settings: ReleaseConfig, workspace: Workspace, lease: Lease) -> None:
    """A model is promoted only once, so that a restart undoes no later move."""
    status = workspace.status(lease.run_id)
    if status.release and status.release.promoted and status.release.alias == settings.alias:
        return
    own, is_recorded = open_published(workspace, status.run, None), False
    while not is_recorded:  # The alias may move while the model is judged.
        aliases = {str(each): each for each in read_aliases(workspace.database)}
        alias = aliases.get(f"{status.name}@{settings.alias}")
        release = _judge(job, settings, workspace, own, alias)
        is_recorded = lease.record_release(own.id.version, release, alias.model if alias else None)
    job.listener.note(f"The model is {describe_release(status.name, release)}")


def _judge(job: Job, settings: ReleaseConfig, workspace: Workspace, own: Published, alias: Alias | None) -> Release:
    checks = list(_requirements(settings.require, own.output.evaluation.metrics.get("test", {})))
    if alias:
        checks += _not_withdrawn(workspace, own, alias.withdrawn)
    if settings.beat and all(check.is_passed for check in checks):
        checks.append(_against(job, workspace, own, alias.model if alias else None))
    failed = [check for check in checks if not check.is_passed]
    reason = " ".join(check.reason for check in failed or checks) or "Nothing is required."
    return Release(alias=settings.alias, promoted=not failed, reason=reason)


def _requirements(required: Mapping[str, float], metrics: Mapping[str, float]) -> Iterator[_Check]:
    for name, limit in required.items():
        if name not in metrics:
            yield _Check(False, f"The test rows do not define {name}.")
            continue
        is_met = direction_of(name) * (metrics[name] - limit) >= 0
        bound = spell_limit(name, limit)
        yield _Check(is_met, f"Test {name} is {spell_number(metrics[name])}, and {bound} is required.")


def _not_withdrawn(workspace: Workspace, own: Published, withdrawn: set[ModelId]) -> Iterator[_Check]:
    for model in sorted(withdrawn):
        [output] = [each.output for each in read_models(workspace.database, model.run) if each.version == model.version]
        if TrainOutput.model_validate_json(output).model == own.output.model:
            yield _Check(False, f"It has the same trees as {model}, which was rolled back.")


def _against(job: Job, workspace: Workspace, own: Published, present: ModelId | None) -> _Check:
    if present is None or present == own.id:
        return _Check(True, "There is no other model to beat.")
    try:
        contestant = _contestant(job, workspace, own)
        judging = contestant.spec.judging
        assert judging, "The folder has just been written."
        new, old = contest(job, contestant, _contestant(job, workspace, _open(workspace, present)), judging)
        name = telling(judging.headline, judging.yardstick.task)
        if name not in new.metrics or name not in old.metrics:
            raise CannotJudge(f"The test rows that are new to it do not define {name} for both.")
    except CannotJudge as obstacle:
        advice = "Judge it yourself, and use `shardwise promote`."
        return _Check(False, f"It cannot be judged against the present model, {present}. {obstacle} {advice}")
    is_no_worse = direction_of(name) * (new.metrics[name] - old.metrics[name]) >= 0
    figures = f"{name} is {new.metrics[name]:,.5g} against {old.metrics[name]:,.5g}"
    if difference := paired_difference(new, old, name):
        low, high = (spell_like(end, (difference.low, difference.high)) for end in (difference.low, difference.high))
        figures += f" (the difference's 95% interval is {low} to {high})"
    rows = f"the {new.rows:,} of {job.rows.test:,} test rows that neither is known to have trained on"
    verdict = "no worse" if is_no_worse else "worse"
    return _Check(is_no_worse, f"It is {verdict} than the present model, {present}: on {rows}, {figures}.")


def _open(workspace: Workspace, model: ModelId) -> Published:
    try:
        published = open_published(workspace, *model)
        read_folder(published.folder)
    except ShardwiseError as error:
        raise CannotJudge(error.message) from None
    return published


def _contestant(job: Job, workspace: Workspace, model: Published) -> Contestant:
    shards = model.output.shards or _shards_of_run(workspace, model.id)
    if not shards or not all(job.store.has(each.shard) and job.store.has(each.assignment) for each in shards):
        raise CannotJudge("Which rows that model trained on is no longer known, since its run's work is gone.")
    return Contestant(read_spec(model.folder), store_folder(job.store, model.folder), shards)


def _shards_of_run(workspace: Workspace, model: ModelId) -> tuple[AssignedShard, ...]:
    """A model of the first release does not list its shards. They are its run's, until that is restarted."""
    status, sharded = workspace.status(model.run), read_output(workspace.database, model.run, "shard", ShardOutput)
    split = read_output(workspace.database, model.run, "split", SplitOutput)
    if not sharded or not split or status.has_earlier_model or status.version != model.version:
        return ()
    pairs = zip(sharded.shards, split.assignments, strict=True)
    return tuple(AssignedShard(shard=shard.artifact, assignment=assignment) for shard, assignment in pairs)
