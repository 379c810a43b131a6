"""Follow the chain of boosting stretches: through those that are checkpointed, and on until it is time to stop."""

from collections.abc import Iterator
from functools import partial
from math import inf
from typing import NamedTuple

from shardwise.components.train.across_ranks import find_edges, sample_examples
from shardwise.components.train.bins import bin_examples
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


def boost_trial(job: Job, prepared: Prepared) -> Boosted:
    trial, census, examples, binning, params, place_shards, begins_again = prepared
    executor, note = job.executor, partial(trial.tell, job.listener)
    listener = job.listener.trial_started(trial.number, trial.params)
    machine_params = {name: params[name] for name in _MACHINE_PARAMS if name in params}
    params = {name: value for name, value in params.items() if name not in _MACHINE_PARAMS}
    # DART rescales earlier trees, so the model of an earlier round no longer exists.
    patience = trial.patience if str(params.get("boosting")).lower() != "dart" else 0
    min_gain = params.pop("early_stopping_min_delta", 0)
    resumable = not inexact_mode(params)
    bar = trial.bar if resumable else None  # Or the same fit without a bar could not reuse it.
    stopping = Stopping(rounds=trial.rounds, patience=patience, min_gain=min_gain, bar=bar)
    seconds = job.config.train.checkpoint_seconds if resumable else inf
    ranks = Ranks(
        executor=executor,
        listener=listener,
        place_shards=partial(place_shards, executor),
        binning=binning,
        params=params,
        machine_params=machine_params,
        stopping=stopping,
        seconds=seconds,
        begins_again=begins_again,
        note=note,
    )
    listener.boosting_planned(trial.rounds, trial.phases.boosting * trial.share / trial.rounds, census.rows)

    stretches: list[Stretch] = []
    history, resumed_from = History(), None
    # The bins themselves do not count, so that rounds carry over between one machine and a cluster. Their code does.
    binning_code = raised_versions(bin_examples, sample_examples, find_edges)
    lightgbm = library_version("lightgbm")
    after = fingerprint(examples, binning, params, lightgbm, None if resumable else stopping, *binning_code)
    while (end := history.outcome(stopping)) is None:
        name, context = f"boosting from round {history.rounds}", {"earlier": tuple(stretches)}
        unit = trial.unit(name, ranks.boost, {"after": after}, context=context, leads_workers=True)
        if resumed_from is None and not executor.is_done(unit):
            resumed_from = ranks.starting_round(history)
            news = f"resumes from round {resumed_from:,}" if resumed_from else f"begins, on {census.rows:,} rows"
            note(f"Boosting {news}")
            listener.rounds_checkpointed(history if resumed_from else History(), resumed_from=resumed_from)
        stretch = executor.run_one(unit)
        stretches.append(stretch)
        history.extend(stretch)
        after = fingerprint(after, stretch)
        if resumed_from is not None:
            listener.rounds_checkpointed(history, resumed_from=resumed_from)
        if stretch.exhausted and stretch.last < stopping.rounds:
            note(f"After round {stretch.last:,}, no leaf can be split any further")
            stopping = stopping.model_copy(update={"rounds": stretch.last})
    known = ranks.watched_scores(job.store, end.kept) if "valid" in trial.scores else None
    ranks.close()

    rounds, history.rounds = end.kept, min(history.rounds, trial.rounds)  # An earlier run may have gone further.
    resumed_from = history.rounds if resumed_from is None else resumed_from
    listener.rounds_checkpointed(history, resumed_from=resumed_from, best_round=rounds)
    watched = f", watching {next(iter(history.metrics))}" if trial.metric and history.metrics and patience else ""
    note(f"{'It' if trial.name else 'The model'} keeps {counted(rounds, 'round')} of {history.rounds:,}{watched}")
    if trial.fold is not None and patience and not history.metrics:
        note("It had no rows to watch, since the groups are few, so nothing stopped it early")
    pieces = trees_of([stretch for stretch in stretches if stretch.first < rounds])
    return Boosted(pieces, history, end, listener, known)
