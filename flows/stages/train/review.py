"""Gather the findings about a trained model."""

from collections.abc import Iterator

from shardwise.components.evaluate import findings
from shardwise.config.metrics import asked_by_name, headline_of, loss_of
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import SplitOutput, ValidateOutput
from shardwise.flows.stages.train.evaluation import Evaluated, Models
from shardwise.metrics.table import telling
from shardwise.records import Finding


def review_model(job: Job, watched: Models, evaluated: Evaluated) -> Iterator[Finding]:
    config, task, split = job.config, job.output(ValidateOutput).target.task, job.output(SplitOutput)
    splits, headline = evaluated.evaluation.splits, telling(headline_of(config, task), task)
    # Probabilities that were weighted on purpose have a poor log loss, and a finding of their own.
    is_uncalibrated = any(finding.code == "uncalibrated" for finding in job.findings["validate"])
    names = list(dict.fromkeys([headline] if is_uncalibrated else [headline, loss_of(config, task)]))

    test = split.splits["test"]
    classes = job.output(ValidateOutput).target.classes if task == "binary" else ()
    by_class = {name: round(test.labels.get(name, 0) * test.rows) for name in classes}
    groups = split.proof.groups[-1] if split.proof and config.split.method != "time" else None
    yield from findings.few_test_rows(splits, by_class, groups, [name for _, name in asked_by_name(config)])
    yield from findings.no_better_than_constant(splits, names)
    yield from findings.valid_test_gap(splits, headline, task)
    for fitted in (watched.main, *watched.quantiles):
        subject = f"The model of the quantile {fitted.trial.quantile}" if fitted.trial.quantile else "The model"
        if found := list(findings.about_rounds(subject, fitted.history, fitted.rounds, fitted.trial.rounds)):
            yield from found
            break
    yield from findings.weak_segments(evaluated.segments, splits, names)
    yield from findings.threshold_unmet(config.train.threshold, evaluated.decided, splits)
