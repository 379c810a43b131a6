"""What is told of a run's progress. A stage's result never depends on it."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardwise.components.bad_rows import BadRows
from shardwise.components.train.history import Curve, History
from shardwise.records import Finding, Stage
from shardwise.reporting import FoldFigures, RowCounts, SearchTrial, Tuning


class TrialListener:
    """Hears of one trial. By itself it does nothing."""

    def boosting_planned(self, rounds: int, share_a_round: float, rows: int) -> None:
        """Each round is that share of the stage, and goes over that many rows."""

    def rounds_boosted(self, curve: Curve) -> None:
        """These are not checkpointed yet."""

    def rounds_checkpointed(self, history: History, *, resumed_from: int, best_round: int | None = None) -> None: ...

    def completed(self) -> None: ...

    def measured(self, metrics: Mapping[str, float]) -> None:
        """The metrics are of the valid rows, or of a fold's own."""


class Listener:
    """Hears of a run. By itself it does nothing."""

    def note(self, message: str) -> None: ...

    def findings_changed(self, stage: Stage, findings: Sequence[Finding]) -> None: ...

    def rows_counted(self, rows: RowCounts) -> None: ...

    def bad_rows_found(self, stage: Stage, batches: Sequence[BadRows]) -> None: ...

    def fold_measured(self, figures: FoldFigures) -> None:
        """Folds may end in any order, and in any thread."""

    def search_changed(self, tuning: Tuning, trial: SearchTrial) -> None:
        """One of its trials has begun or ended."""

    def share_done(self, share: float, *, reused: bool) -> None:
        """That much of the stage is done, which no unit accounts for."""

    def trial_failed(self, number: int) -> None:
        """The run goes on without it."""

    def trial_started(self, number: int, params: Mapping[str, Any]) -> TrialListener:
        return TrialListener()
