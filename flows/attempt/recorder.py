"""The listener of a live attempt: it writes what it hears to the database."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from shardwise.components.bad_rows import BadRows
from shardwise.flows.attempt.stage_progress import StageProgress
from shardwise.flows.attempt.trial_progress import TrialProgress
from shardwise.flows.stages.listener import Listener, TrialListener
from shardwise.metadata.lease import Lease
from shardwise.records import Finding, Stage
from shardwise.reporting import FoldFigures, Results, RowCounts, SearchTrial, Tuning


class Recorder(Listener):
    def __init__(self, lease: Lease) -> None:
        self.progress = StageProgress(lease)
        self.forward: Callable[[str], None] = lambda message: None
        """Also gets each line of the log."""
        self._lease = lease
        self._trials: dict[int, TrialProgress] = {}
        self._folds: dict[int, FoldFigures] = {}
        self._folds_lock = threading.Lock()

    def log(self, kind: str, message: str) -> None:
        self._lease.log(kind, message)
        self.forward(message)

    def flush(self) -> None:
        """Write the progress. Safe from any thread."""
        for trial in list(self._trials.values()):
            trial.flush()
        self.progress.flush()

    def note(self, message: str) -> None:
        self.log("note", message)

    def findings_changed(self, stage: Stage, findings: Sequence[Finding]) -> None:
        self._lease.record_findings(stage, findings)

    def rows_counted(self, rows: RowCounts) -> None:
        self._lease.update_run(rows=rows.model_dump())

    def bad_rows_found(self, stage: Stage, batches: Sequence[BadRows]) -> None:
        self._lease.update_stage(stage, bad_rows=[batch.model_dump() for batch in batches])

    def fold_measured(self, figures: FoldFigures) -> None:
        with self._folds_lock:
            self._folds[figures.fold] = figures
            self._lease.record_first_results(Results(folds=[self._folds[fold] for fold in sorted(self._folds)]))

    def search_changed(self, tuning: Tuning, trial: SearchTrial) -> None:
        self._lease.record_search(tuning, trial)

    def share_done(self, share: float, *, reused: bool) -> None:
        self.progress.advance(share, 0, reused=reused)

    def trial_failed(self, number: int) -> None:
        self._lease.update_trial(number, state="failed")

    def trial_started(self, number: int, params: Mapping[str, Any]) -> TrialListener:
        self._lease.start_trial(number, params)
        self._trials[number] = TrialProgress(self._lease, self.progress, number)
        return self._trials[number]
