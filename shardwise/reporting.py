"""What `run`, `restart` and `status` report."""

from typing import Any, Literal

from shardwise.errors import ShardwiseError
from shardwise.records import Finding, Record, Stage

State = Literal["pending", "running", "completed", "failed", "crashed", "cancelled", "paused"]


class StageStatus(Record):
    name: Stage
    state: State
    units: int
    done: int
    reused: int
    """Of `done`, the units that the latest attempt found finished."""
    seconds: float
    fraction: float
    rows_per_second: float | None
    seconds_left: float | None


class RowCounts(Record):
    """read = bad + filtered + train + valid + test, once the split stage is complete."""

    read: int = 0
    bad: int = 0
    filtered: int = 0
    train: int = 0
    valid: int = 0
    test: int = 0
    sampled_out: int = 0
    """Of `train`, the rows that `train.sample` left unused."""


class Training(Record):
    round: int = 0
    checkpointed_round: int = 0
    resumed_from_round: int = 0
    best_round: int | None = None
    rounds: int | None = None
    """The most that it is to boost."""


class Failure(Record):
    stage: Stage | None
    unit: str | None
    kind: str
    message: str
    hint: str | None
    fix: dict[str, Any] = {}
    """Settings for `restart --set` that would let the run go on."""
    details: str | None = None
    """A traceback, or a dead worker's last output."""


Interval = tuple[float, float]
Whole = Literal["rows", "groups", "queries", "spans of time"]


class Figures(Record):
    """Of some rows. A metric that they do not define, as AUC on one class, is left out."""

    rows: int
    metrics: dict[str, float]
    baseline: dict[str, float] = {}
    intervals: dict[str, Interval] = {}


class FoldFigures(Figures):
    fold: int
    rounds: int


class SearchTrial(Record):
    """One setting of a search, with all of its fits."""

    number: int
    state: Literal["running", "completed", "pruned", "failed", "interrupted"]
    params: dict[str, Any]
    """Those that are searched."""
    score: float | None = None
    """Only a completed trial has one."""
    rounds: int | None = None
    seconds: float = 0
    note: str | None = None
    """Why it was pruned, or failed."""


class BestTrial(Record):
    number: int
    params: dict[str, Any]
    score: float
    settings: dict[str, Any]
    """By dotted key: what trains the same model with no search."""


class Tuning(Record):
    done: int
    trials: int
    metric: str
    judged_on: Literal["valid", "folds"]
    best: BestTrial | None = None


class Blend(Record):
    weights: dict[int, float]
    """By trial."""
    models: int
    slower: float
    """How many times as much work it is to score as one model of its weightiest trial."""


class Results(Record):
    """What is known of a model besides its metrics by split. Each is None where it does not apply."""

    headline: str | None = None
    intervals: dict[str, dict[str, Interval]] | None = None
    resampled: Whole | None = None
    """What the intervals draw whole."""
    folds: list[FoldFigures] | None = None
    fold_spread: dict[str, float] | None = None
    """Each metric's standard deviation over the folds."""
    classes: dict[str, Figures] | None = None
    segments: dict[str, dict[str, Figures]] | None = None
    threshold: float | None = None
    tuning: Tuning | None = None
    blend: Blend | None = None
    refit_from: int | None = None
    """If the model was refitted on train and valid: the rounds of the one before, whose valid figures are given."""
    flattered: list[str] | None = None
    """The splits whose figures chose among trials, and so look better than new rows will."""


class Release(Record):
    alias: str
    promoted: bool
    reason: str


class RunStatus(Results):
    run: int
    name: str
    state: State
    stages: list[StageStatus]
    rows: RowCounts
    training: Training
    metrics: dict[str, dict[str, float]]
    baseline: dict[str, dict[str, float]]
    """The same metrics for a constant prediction."""
    findings: list[Finding]
    error: Failure | None
    model: str | None
    """The folder of the run's newest model. It and the metrics stay until a restart has completed the next."""
    version: int | None = None
    release: Release | None = None
    """What `release` made of that model."""

    @property
    def has_earlier_model(self) -> bool:
        """Whether the model and the metrics date from before the latest attempt."""
        return self.version is not None and self.stages[-1].state != "completed"


class RunFailed(ShardwiseError):
    """A run ended without completing. `status` says where and why."""

    def __init__(self, status: RunStatus) -> None:
        error = status.error
        message = f"Run {status.run} {status.state}" + (f": {error.message}" if error else ".")
        super().__init__(message, error.hint if error else None, kind=error.kind if error else status.state)
        self.status = status
