"""How often a page refreshes. Each time, the dashboard and the browser take cores that a run may be using."""

from typing import NamedTuple

from shardwise.metadata.reports import AttemptReport
from shardwise.reporting import RunStatus

_SETTLING_SECONDS = 60


class Pace(NamedTuple):
    """Seconds between refreshes. Charts cost far more to draw than the strip above them."""

    strip: int
    charts: int | None


AT_REST, LIVELY, SPARING = Pace(3, None), Pace(3, 10), Pace(15, 60)


def pace_of(status: RunStatus, attempt: AttemptReport) -> Pace:
    if status.state != "running":
        return AT_REST
    return LIVELY if attempt.seconds < _SETTLING_SECONDS else SPARING
