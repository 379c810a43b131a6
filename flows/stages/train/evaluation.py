"""Score a trial's held-out rows a shard at a time, and measure the scores."""

from shardwise.artifacts import Artifact
from shardwise.components.evaluate.scoring import Evaluation, measure_model, score_shard
from shardwise.components.train.examples import Examples
from shardwise.config.parameters import canonical
from shardwise.config.sections.train import SampleConfig
from shardwise.errors import ShardwiseError
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import ValidateOutput
from shardwise.flows.stages.train.trials import Trial


def evaluate(
    job: Job, trial: Trial, examples: Examples, model: Artifact, prior: list[float], gains: list[float]
) -> Evaluation:
    selection = examples.selection.model_copy(update={"sample": SampleConfig()})  # Held-out rows all count.
    shared = {"selection": selection, "features": examples.features, "model": model, "prior": prior, "gains": gains}
    context = {"threads": max(1, job.executor.machines()[0].threads // len(examples.assigned_shards))}
    share = trial.phases.scoring / len(examples.assigned_shards)
    units = [
        trial.unit(f"scores {index}", score_shard, {"assigned": assigned} | shared, share, context=context)
        for index, assigned in enumerate(examples.assigned_shards, start=1)
    ]
    arguments = {"scored": list(job.executor.run(units)), "target": selection.target}
    return job.executor.run_one(trial.unit("metrics", measure_model, arguments))


def ranking_gains(trial: Trial, validated: ValidateOutput) -> list[float]:
    """Return the gain of each ranking label, or raise if a label has none."""
    if validated.target.task != "ranking":
        return []
    given = canonical(trial.params).get("label_gain", [2**grade - 1 for grade in range(31)])
    gains = [float(gain) for gain in (given if isinstance(given, list) else str(given).split(","))]
    label = validated.target.label
    grades = [value for value in validated.labels or () if value not in ("true", "false")]
    if validated.labels is None or not all(grade.isdecimal() for grade in grades):
        found = next((f"the value {grade}" for grade in grades if not grade.isdecimal()), "too many values")
        hint = "Turn it into grades with transform.derive."
        raise ShardwiseError(f"Ranking labels are whole numbers from 0, but {label!r} has {found}.", hint, kind="label")
    highest = max(map(int, grades), default=1)
    if highest >= len(gains):
        message = f"The ranking label {label!r} reaches {highest}, but label_gain covers only 0 to {len(gains) - 1}."
        hint = f"Give train.params.label_gain {highest + 1} values, or use transform.derive to make fewer grades."
        raise ShardwiseError(message, hint, kind="label", fix={"train.params.label_gain": list(range(highest + 1))})
    return gains
