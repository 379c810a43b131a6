"""Train: fit each trial, and make the model folder's files from the last."""

from shardwise.errors import listing
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import TrainOutput, ValidateOutput
from shardwise.flows.stages.train.boosting import resume_warnings
from shardwise.flows.stages.train.fitting import fit_trial
from shardwise.flows.stages.train.publishing import publish
from shardwise.flows.stages.train.trials import trials_of


def train(job: Job) -> TrainOutput:
    job.add_findings(resume_warnings(job.config))
    trials = trials_of(job.config, job.output(ValidateOutput).target.task, job.rows.train)
    if job.config.train.preset != "plain":
        params = listing(f"{name}: {value}" for name, value in trials[-1].params.items())
        job.listener.note(f"With the preset {job.config.train.preset}: up to {trials[-1].rounds:,} rounds, {params}")
    fitted = [fit_trial(job, trial) for trial in trials]
    return publish(job, fitted[-1])
