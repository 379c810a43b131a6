"""Profile the rows that a model knows, so that scoring can tell when new ones differ."""

from collections.abc import Mapping

from shardwise.components.columns import ancestry, derived_from_alone, split_conditions
from shardwise.components.evaluate.decision import Decision
from shardwise.components.evaluate.profile import Kind, Profile, SampledShard, profile_rows
from shardwise.errors import listing
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import ShardOutput, SplitOutput, ValidateOutput
from shardwise.flows.stages.shapes import categories_of
from shardwise.flows.stages.train.fitting import FittedTrial
from shardwise.flows.units.unit import Unit
from shardwise.records import Split

_MOST_COLUMNS = 100


def profile_of(job: Job, fitted: FittedTrial, importance: Mapping[str, float], decision: Decision) -> Profile:
    """`importance` has the largest first."""
    validated, sharded = job.output(ValidateOutput), job.output(ShardOutput)
    kinds: dict[str, Kind] = {name: "category" for name, kind in sharded.columns.items() if kind == "boolean"}
    kinds |= dict.fromkeys(categories_of(job), "category")
    kinds |= dict.fromkeys(_bound_to_move(job), "presence")
    columns = [name for name, share in importance.items() if share and name in sharded.columns][:_MOST_COLUMNS]
    held_out: Split = "test" if job.rows.test else "valid"
    by_shard = zip(validated.samples, job.output(SplitOutput).assignments, fitted.scored, strict=True)
    arguments = {
        "shards": [
            SampledShard(sample=sample, assignment=assignment, scores=scored.rows.get(held_out))
            for sample, assignment, scored in by_shard
        ],
        "kinds": {name: kinds.get(name, "number") for name in sorted(columns)},
        "rows": job.rows.train + job.rows.valid,
        "decision": decision,
        "classes": validated.target.classes,
    }
    profile = job.executor.run_one(Unit("profile", profile_rows, arguments))
    joins = [listing(lookup.keys, len(lookup.keys)) for lookup in sharded.transforms.lookups]
    unmatched = dict(zip(joins, sharded.unmatched, strict=True))
    return profile.model_copy(update={"importance": dict(importance), "unmatched": unmatched})


def _bound_to_move(job: Job) -> set[str]:
    """Return the times, and what the split was cut on."""
    config, types = job.config, job.output(ShardOutput).columns
    derive, names = config.transform.derive, list(types)
    times = ancestry(filter(None, [config.columns.time]), derive, names)
    times |= {name for name, kind in types.items() if kind == "timestamp"}
    return derived_from_alone([*times, *split_conditions(config, names)], derive, names)
