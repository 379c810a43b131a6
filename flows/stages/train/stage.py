"""Train: fit each trial, and make the model folder's files from the last."""

from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import TrainOutput
from shardwise.flows.stages.train.boosting import resume_warnings
from shardwise.flows.stages.train.fitting import fit_trial
from shardwise.flows.stages.train.publishing import publish
from shardwise.flows.stages.train.trials import trials_of


def train(job: Job) -> TrainOutput:
    job.add_findings(resume_warnings(job.config))
    fitted = [fit_trial(job, trial) for trial in trials_of(job.config)]
    return publish(job, fitted[-1])
