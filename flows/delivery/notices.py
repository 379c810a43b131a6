"""Say in a few lines how an attempt ended, through Apprise."""

import logging
import re
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from shardwise.config.changes import restart_command
from shardwise.config.secrets import expand_url
from shardwise.errors import ShardwiseError, listing
from shardwise.figures import describe_release, spell_figure
from shardwise.flows.stages.outputs import TrainOutput
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import AttemptReport, ModelVersion, read_models
from shardwise.reporting import RunStatus

_MOST_CHARACTERS = 800
"""Of a cause. Chat services cut a message at about 2,000, and the command that resumes comes last."""
_PATIENCE_SECONDS = 30
"""Apprise waits four for an answer. A slower service would have the notice, and be sent it again and again."""


class Notice(NamedTuple):
    title: str
    body: str
    is_good_news: bool


def notice_of(workspace: Workspace, run: int, attempt: AttemptReport) -> Notice:
    status, is_completed = workspace.status(run), attempt.state == "completed"
    if is_completed:
        # The run may have gone on since. A later attempt that makes the same model again takes over its version.
        own = next(model for model in read_models(workspace.database, run) if model.attempt_id >= attempt.id)
        details = _outcome(status, own)
    else:
        details = _cause(status, attempt)
    ended = attempt.started + timedelta(seconds=attempt.seconds)
    lines = [f"On {attempt.host}, at {ended:%Y-%m-%d %H:%M %Z}.", *details]
    return Notice(f"Run {status.run} ({status.name}) {attempt.state}", "\n".join(lines), is_completed)


def send_notice(url: str, notice: Notice) -> None:
    import apprise

    logging.getLogger("apprise").propagate = False  # Its complaints may quote the URL.
    sender, kind = apprise.Apprise(), apprise.NotifyType.SUCCESS if notice.is_good_news else apprise.NotifyType.FAILURE
    with apprise.LogCapture(level=logging.WARNING, fmt="%(message)s") as log:
        if not sender.add(expand_url(url)):
            raise ShardwiseError("Apprise does not understand the URL.", kind="notify")
        for service in sender:
            service.socket_read_timeout = max(service.socket_read_timeout, _PATIENCE_SECONDS)
        if not sender.notify(notice.body, notice.title, kind, body_format=apprise.NotifyFormat.TEXT):
            status = re.search(r"error=(\d{3})\b", log.getvalue())  # The rest may hold the secret.
            if status:
                raise ShardwiseError(f"It answered with the status {status[1]}.", kind="notify")
            raise ShardwiseError("It was not reached, did not answer in time, or refused.", kind="notify")


def _outcome(status: RunStatus, model: ModelVersion) -> Iterator[str]:
    trained = TrainOutput.model_validate_json(model.output)
    metrics, results = trained.evaluation.metrics, trained.evaluation.results
    yield f"Model: {status.run}.{model.version}"
    split = next((split for split in ("test", "folds", "valid") if split in metrics), "")
    if results.headline in metrics.get(split, {}):
        interval = (results.intervals or {}).get(split, {}).get(results.headline)
        yield f"{split.capitalize()} {results.headline}: {spell_figure(metrics[split][results.headline], interval)}"
    if trained.findings:
        yield f"Findings: {listing(dict.fromkeys(finding.code for finding in trained.findings), 10)}"
    if model.release:
        yield f"Release: {describe_release(status.name, model.release)}"


def _cause(status: RunStatus, attempt: AttemptReport) -> Iterator[str]:
    if error := attempt.error:
        yield f"{error.stage or 'The run'}: {error.message}"[:_MOST_CHARACTERS]
        yield from filter(None, [error.hint])
    if status.state == "completed":
        yield "It has completed since."
    else:
        yield f"To resume: {restart_command(status.run, error.fix if error else {})}"
