"""Fit a prepared trial: boost in checkpointed stretches, and score the rows that it holds out."""

from collections.abc import Sequence
from typing import NamedTuple

from shardwise.artifacts import Artifact
from shardwise.components.evaluate.scoring import Scored, score_shard
from shardwise.components.train.census import Census
from shardwise.components.train.examples import Examples
from shardwise.components.train.history import History
from shardwise.components.train.trees import Forest, assemble_model
from shardwise.components.train.watched import KnownScores
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.listener import TrialListener
from shardwise.flows.stages.train.boosting import Boosted, boost_trial
from shardwise.flows.stages.train.preparing import Prepared
from shardwise.flows.stages.train.trials import Trial


class FittedTrial(NamedTuple):
    trial: Trial
    census: Census
    examples: Examples
    forest: Forest
    rounds: int
    """How many the forest keeps."""
    history: History
    scored: list[Scored]
    """By shard."""
    listener: TrialListener


def fit_trial(job: Job, prepared: Prepared) -> FittedTrial:
    return finish_trial(job, prepared, boost_trial(job, prepared))


def finish_trial(job: Job, prepared: Prepared, boosted: Boosted) -> FittedTrial:
    trial, examples, rounds = prepared.trial, prepared.examples, boosted.end.kept
    forest = job.executor.run_one(trial.unit("model", assemble_model, {"pieces": boosted.pieces, "rounds": rounds}))
    scored = score_trial(job, trial, examples, forest.artifact, boosted.known)
    boosted.listener.completed()
    return FittedTrial(trial, prepared.census, examples, forest, rounds, boosted.history, scored, boosted.listener)


def score_trial(
    job: Job, trial: Trial, examples: Examples, model: Artifact, known: Sequence[KnownScores] | None = None
) -> list[Scored]:
    """What is `known` has an entry for each shard."""
    if not trial.scores:
        return []
    shared = {
        "selection": examples.selection,
        "features": examples.features,
        "model": model,
        "splits": list(trial.scores),
        "time": job.config.columns.time if job.config.split.method == "time" else None,
    }
    threads = max(1, job.executor.machines()[0].threads // len(examples.assigned_shards))
    share = trial.phases.scoring / len(examples.assigned_shards)
    units = []
    for place, assigned in enumerate(examples.assigned_shards):
        context = {"threads": threads, "known": known[place] if known else None}
        arguments = {"assigned": assigned} | shared
        units.append(trial.unit(f"scores {place + 1}", score_shard, arguments, share, context=context))
    return list(job.executor.run(units))
