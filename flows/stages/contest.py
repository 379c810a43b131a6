"""Set a run's model against another, on those of its test rows that the other did not train on."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shardwise.artifacts import Artifact
from shardwise.components.evaluate.judging import Judging
from shardwise.components.evaluate.measured import Measured
from shardwise.components.evaluate.measuring import measure_rows
from shardwise.components.evaluate.pairing import FEWEST_ROWS
from shardwise.components.evaluate.unseen import find_unseen, mark_rows
from shardwise.components.predict.comparing import as_held_out, differing_labels, suited, why_not_comparable
from shardwise.components.predict.folder import ModelSpec
from shardwise.components.predict.needs import needs_of
from shardwise.components.predict.rescoring import score_unseen
from shardwise.components.split.assign import AssignedShard
from shardwise.components.tables import Schema
from shardwise.errors import ShardwiseError
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import ShardOutput
from shardwise.flows.units.unit import Unit

# The other model's own transforms may not suit these rows.
_FAULTS_OF_THE_OTHER = ("missing_column", "bad_rows", "expression", "hook")


class Contestant(NamedTuple):
    spec: ModelSpec
    files: Mapping[str, Artifact]
    shards: Sequence[AssignedShard]


class CannotJudge(Exception):
    """Its text says why."""


def contest(job: Job, own: Contestant, other: Contestant, judging: Judging) -> tuple[Measured, Measured]:
    if why := why_not_comparable(own.spec, other.spec) or differing_labels(own.spec, other.spec):
        raise CannotJudge(f"They predict different things: {why}.")
    if judging.headline not in suited(judging, own.spec, other.spec).names:
        raise CannotJudge("They predict different quantiles.")
    try:
        unseen = _unseen_rows(job, own, other)
        return _measure(job, own, own, unseen, judging), _measure(job, own, other, unseen, judging)
    except ShardwiseError as error:
        if error.kind not in _FAULTS_OF_THE_OTHER:
            raise
        raise CannotJudge(error.message) from None


def _unseen_rows(job: Job, own: Contestant, other: Contestant) -> Artifact:
    """A split by time or by conditions lets its own model see the test rows' groups, so the other may have too."""
    keeps_groups_whole = job.config.split.method in ("hash", "balanced")
    shared = {
        "columns": _inputs_in_both(own, other, job.output(ShardOutput).columns),
        "group": job.config.columns.group_key if keeps_groups_whole else (),
        "query": job.config.columns.query,
    }

    def marks(contestant: Contestant, whose: str) -> list[Artifact]:
        units = [
            Unit(f"release: {whose} rows {index + 1}", mark_rows, {"assigned": assigned, "index": index} | shared)
            for index, assigned in enumerate(contestant.shards)
        ]
        return [each.artifact for each in job.executor.run(units)]

    arguments = {"earlier": marks(other, "earlier"), "now": marks(own, "own")}
    unseen = job.executor.run_one(Unit("release: unseen rows", find_unseen, arguments))
    if unseen.rows < FEWEST_ROWS:
        raise CannotJudge(
            f"Only {unseen.rows} of the {job.rows.test:,} test rows are new to it, of {FEWEST_ROWS} needed."
        )
    return unseen.artifact


def _inputs_in_both(own: Contestant, other: Contestant, types: Schema) -> list[str]:
    """Return what the other model reads, as far as both runs' shards hold it alike. `types` are this run's."""
    inputs = {feature.column: feature.type for feature in other.spec.features}
    if own.spec.transforms != other.spec.transforms:
        if own.spec.transforms.hook or other.spec.transforms.hook:
            raise CannotJudge("The transforms differ, and a hook may have changed the columns that it reads.")
        sources = sorted(needs_of(other.spec, inputs, ()).required)
        if replaced := [name for name in sources if name in dict(own.spec.transforms.derive)]:
            raise CannotJudge(f"The transforms differ, and this run's have replaced {replaced[0]!r}, which it reads.")
        kept = (name for name in sources if name not in dict(other.spec.transforms.derive))
        inputs = {name: other.spec.source_columns[name] for name in kept}
    return [name for name, kind in inputs.items() if (kind == "text") == (types.get(name, kind) == "text")]


def _measure(job: Job, own: Contestant, model: Contestant, unseen: Artifact, judging: Judging) -> Measured:
    whose = "own" if model is own else "earlier"
    shared = {"unseen": unseen, "judging": judging, "files": model.files}
    shared |= {"is_transformed": model.spec.transforms == own.spec.transforms}
    units = [
        Unit(f"release: {whose} scores {index + 1}", score_unseen, {"shard": assigned.shard, "index": index} | shared)
        for index, assigned in enumerate(own.shards)
    ]
    scores = [each.scores for each in job.executor.run(units) if each.scores]
    held_out, yardstick = as_held_out(scores, model.spec, judging), suited(judging, own.spec, model.spec)
    arguments = {"held_out": held_out, "yardstick": yardstick, "seed": 0, "charted": False}
    return job.executor.run_one(Unit(f"release: {whose} metrics", measure_rows, arguments))
