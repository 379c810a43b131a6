"""Keep what a fit of a search cost, and whether it failed, as checkpoints keep results."""

from shardwise.artifacts import Store
from shardwise.fingerprints import versioned
from shardwise.records import Record


class Effort(Record):
    seconds: float
    lanes: int
    """How many fits shared those seconds."""
    failure: str | None = None


@versioned(1, libraries=("lightgbm",))
def keep_effort(store: Store, fit: str, *, effort: Effort) -> Effort:
    """`fit` identifies the rows and the settings. A restart thus neither repeats a failure nor forgets the clock."""
    return effort
