"""Follow the chain of boosting stretches: through those that are checkpointed, and on until it is time to stop."""

from collections.abc import Iterator
from functools import partial
from math import inf
from typing import NamedTuple

from shardwise.components.train.across_ranks import find_edges, sample_examples
from shardwise.components.train.bins import bin_examples
from shardwise.components.train.examples import Examples
from shardwise.components.train.history import EarlyStopping, History, Stopping, Stretch
from shardwise.components.train.trees import Trees, trees_of
from shardwise.components.train.watched import KnownScores
from shardwise.config.parameters import canonical, inexact_mode
from shardwise.config.root import Config
from shardwise.errors import counted
from shardwise.fingerprints import fingerprint, library_version, raised_versions
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.listener import TrialListener
from shardwise.flows.stages.train.preparing import Prepared
from shardwise.flows.stages.train.ranks import Ranks
from shardwise.flows.stages.train.trials import Trial
from shardwise.records import Finding

# They change how fast boosting goes and how much memory it takes, but not what it means.
_MACHINE_PARAMS = ("num_threads", "force_col_wise", "force_row_wise", "histogram_pool_size", "verbosity")


def resume_warnings(config: Config) -> Iterator[Finding]:
    if mode := inexact_mode(canonical(config.train.params)):
        message = (
            f"With {mode}, boosting cannot be resumed to the same model, so it has no checkpoints: "
            "if interrupted it starts again from the binned data."
        )
        yield Finding(code="no_resume", message=message)


class Boosted(NamedTuple):
    pieces: list[Trees]
    history: History
    end: EarlyStopping
    listener: TrialListener
    known: list[KnownScores] | None
    """The valid rows' scores by shard, where the booster had them."""


class _Chain(NamedTuple):
    stretches: list[Stretch]
    history: History
    end: EarlyStopping
    resumed_from: int | None
    """The round from which this attempt boosted, unless all was checkpointed."""


def boost_trial(job: Job, prepared: Prepared) -> Boosted:
    trial = prepared.trial
    listener = job.listener.trial_started(trial.number, trial.params)
    share_a_round = trial.phases.boosting * trial.share / trial.rounds
    listener.boosting_planned(trial.rounds, share_a_round, prepared.census.rows)
    ranks = _ranks_for(job, prepared, listener)
    stretches, history, end, resumed_from = _follow_chain(prepared, ranks)
    known = ranks.watched_scores(job.store, end.kept) if "valid" in trial.scores else None
    ranks.close()

    history.keep_to(trial.rounds)  # An earlier run may have gone further.
    resumed_from = history.rounds if resumed_from is None else resumed_from
    listener.rounds_checkpointed(history, resumed_from=resumed_from, best_round=end.kept)
    for message in _outcome_in_words(trial, history, end.kept, stops_early=bool(ranks.stopping.patience)):
        ranks.note(message)
    pieces = trees_of([stretch for stretch in stretches if stretch.first < end.kept])
    return Boosted(pieces, history, end, listener, known)


def _ranks_for(job: Job, prepared: Prepared, listener: TrialListener) -> Ranks:
    trial = prepared.trial
    machine_params = {name: prepared.boosting[name] for name in _MACHINE_PARAMS if name in prepared.boosting}
    params = {name: value for name, value in prepared.boosting.items() if name not in _MACHINE_PARAMS}
    # DART rescales earlier trees, so the model of an earlier round no longer exists.
    patience = trial.patience if str(params.get("boosting")).lower() != "dart" else 0
    min_gain = params.pop("early_stopping_min_delta", 0)
    is_resumable = not inexact_mode(params)
    bar = trial.bar if is_resumable else None  # Or the same fit without a bar could not reuse it.
    return Ranks(
        executor=job.executor,
        listener=listener,
        place_shards=partial(prepared.place_shards, job.executor),
        binning=prepared.binning,
        params=params,
        machine_params=machine_params,
        stopping=Stopping(rounds=trial.rounds, patience=patience, min_gain=min_gain, bar=bar),
        seconds=job.config.train.checkpoint_seconds if is_resumable else inf,
        begins_again=prepared.begins_again,
        note=partial(trial.tell, job.listener),
    )


def _follow_chain(prepared: Prepared, ranks: Ranks) -> _Chain:
    stretches: list[Stretch] = []
    history, stopping, resumed_from = History(), ranks.stopping, None
    after = _start_of_chain(prepared.examples, ranks)
    while (end := history.outcome(stopping)) is None:
        name, context = f"boosting from round {history.rounds}", {"earlier": tuple(stretches)}
        unit = prepared.trial.unit(name, ranks.boost, {"after": after}, context=context, leads_workers=True)
        if resumed_from is None and not ranks.executor.is_done(unit):
            resumed_from = _announce_start(ranks, history, prepared.census.rows)
        stretch = ranks.executor.run_one(unit)
        stretches.append(stretch)
        history.extend(stretch)
        after = fingerprint(after, stretch)
        if resumed_from is not None:
            ranks.listener.rounds_checkpointed(history, resumed_from=resumed_from)
        if stretch.exhausted and stretch.last < stopping.rounds:
            ranks.note(f"After round {stretch.last:,}, no leaf can be split any further")
            stopping = stopping.model_copy(update={"rounds": stretch.last})
    return _Chain(stretches, history, end, resumed_from)


def _start_of_chain(examples: Examples, ranks: Ranks) -> str:
    """The bins themselves do not count, so rounds carry over between one machine and a cluster. Their code does."""
    binning_code = raised_versions(bin_examples, sample_examples, find_edges)
    fixed_end = ranks.stopping if inexact_mode(ranks.params) else None
    return fingerprint(examples, ranks.binning, ranks.params, library_version("lightgbm"), fixed_end, *binning_code)


def _announce_start(ranks: Ranks, history: History, rows: int) -> int:
    """Return the round from which boosting starts."""
    first = ranks.starting_round(history)
    ranks.note(f"Boosting resumes from round {first:,}" if first else f"Boosting begins, on {rows:,} rows")
    ranks.listener.rounds_checkpointed(history if first else History(), resumed_from=first)
    return first


def _outcome_in_words(trial: Trial, history: History, kept: int, *, stops_early: bool) -> Iterator[str]:
    watched = f", watching {next(iter(history.metrics))}" if trial.metric and history.metrics and stops_early else ""
    yield f"{'It' if trial.name else 'The model'} keeps {counted(kept, 'round')} of {history.rounds:,}{watched}"
    if trial.fold is not None and stops_early and not history.metrics:
        yield "It had no rows to watch, since the groups are few, so nothing stopped it early"
