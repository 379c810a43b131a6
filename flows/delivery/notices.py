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
from shardwise.metadata.reports import AttemptReport
from shardwise.reporting import RunStatus

_MOST_CHARACTERS = 800
"""Of a cause. Chat services cut a message at about 2,000, and the command that resumes comes last."""


class Notice(NamedTuple):
    title: str
    body: str
    is_good_news: bool


def notice_of(status: RunStatus, attempt: AttemptReport) -> Notice:
    is_completed = attempt.state == "completed"
    ended = attempt.started + timedelta(seconds=attempt.seconds)
    details = _outcome(status) if is_completed else _cause(status, attempt)
    lines = [f"On {attempt.host}, at {ended:%Y-%m-%d %H:%M %Z}.", *details]
    return Notice(f"Run {status.run} ({status.name}) {attempt.state}", "\n".join(lines), is_completed)


def send_notice(url: str, notice: Notice) -> None:
    import apprise

    logging.getLogger("apprise").propagate = False  # Its complaints may quote the URL.
    sender, kind = apprise.Apprise(), apprise.NotifyType.SUCCESS if notice.is_good_news else apprise.NotifyType.FAILURE
    with apprise.LogCapture(level=logging.WARNING, fmt="%(message)s") as log:
        if not sender.add(expand_url(url)):
            raise ShardwiseError("Apprise does not understand the URL.", kind="notify")
        if not sender.notify(notice.body, notice.title, kind, body_format=apprise.NotifyFormat.TEXT):
            status = re.search(r"error=(\d{3})\b", log.getvalue())  # The rest may hold the secret.
            message = f"It answered with the status {status[1]}." if status else "It was not reached, or it refused."
            raise ShardwiseError(message, kind="notify")


def _outcome(status: RunStatus) -> Iterator[str]:
    split = next((split for split in ("test", "folds", "valid") if split in status.metrics), "")
    if status.headline in status.metrics.get(split, {}):
        interval = (status.intervals or {}).get(split, {}).get(status.headline)
        figure = spell_figure(status.metrics[split][status.headline], interval)
        yield f"{split.capitalize()} {status.headline}: {figure}"
    if status.findings:
        yield f"Findings: {listing(dict.fromkeys(finding.code for finding in status.findings), 10)}"
    if status.release:
        yield f"Release: {describe_release(status.name, status.release)}"


def _cause(status: RunStatus, attempt: AttemptReport) -> Iterator[str]:
    if error := attempt.error:
        yield f"{error.stage or 'The run'}: {error.message}"[:_MOST_CHARACTERS]
        yield from filter(None, [error.hint])
    if status.state == "completed":
        yield "It has completed since."
    else:
        yield f"To resume: {restart_command(status.run, error.fix if error else {})}"
