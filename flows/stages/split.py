"""Split: settle a rule, apply it to each shard, then check the result."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from shardwise.components.columns import ancestry, derived_from_alone, split_conditions
from shardwise.components.split.assign import GAP, Assigned, AssignedShard, Keying, MaskedShard, Rule, assign_shard
from shardwise.components.split.planning import balance_groups, find_cut_offs
from shardwise.components.split.proof import Proof, compare_splits, count_groups
from shardwise.components.tables import Schema
from shardwise.config.root import Config
from shardwise.config.training_plan import fold_count
from shardwise.errors import ShardwiseError, as_setting, counted, listing, spell_moment
from shardwise.flows.stages.folds import deal_folds
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import ShardOutput, SplitOutput, SplitSummary, ValidateOutput
from shardwise.flows.stages.shapes import size_of
from shardwise.flows.units.unit import Unit
from shardwise.records import SPLITS, Finding, Split

Summaries = dict[Split, SplitSummary]


def split(job: Job) -> SplitOutput:
    config, shards, validated = job.config, job.output(ShardOutput).shards, job.output(ValidateOutput)
    target = validated.target
    keying = Keying(group=config.columns.group_key, query=config.columns.query, seed=config.split.seed)
    masked = [MaskedShard(shard=shard.artifact, bad=mask) for shard, mask in zip(shards, validated.masks, strict=True)]
    shared = {
        "keying": keying,
        "rule": _rule(job, masked, keying),
        "label": target.label,
        "has_classes": bool(target.classes),
    }
    units = [
        Unit(f"shard {index}", assign_shard, {"masked": each} | shared, share=0.8 / len(shards), rows=shard.rows)
        for index, (each, shard) in enumerate(zip(masked, shards, strict=True), start=1)
    ]
    assigned = list(job.executor.run(units))
    assignments, splits = [each.artifact for each in assigned], _summarize(assigned, bool(target.classes))
    rows_in_gap = sum(each.rows[GAP] for each in assigned)
    if rows_in_gap:
        job.listener.note(f"split.gap leaves out {counted(rows_in_gap, 'row')}, which count as filtered")
    job.count_rows(filtered=job.rows.filtered + rows_in_gap)
    job.count_rows(**{name: summary.rows for name, summary in splits.items()})

    proof = (
        job.executor.run_one(Unit("proof", count_groups, {"assignments": assignments}, share=0.1))
        if keying.group
        else None
    )
    if proof:
        job.add_findings(_check_overlap(job, proof))
    job.add_findings(_check_sizes(config, splits, proof))
    if target.classes:
        job.add_findings(_unseen_classes(target.label, splits))
    job.add_findings(_time_ignored(config))
    cut_on = _times_cut_on(config, job.output(ShardOutput).columns)
    compared = [*(name for name in validated.features if name not in cut_on), target.label]
    arguments = {"samples": validated.samples, "assignments": assignments, "columns": compared}
    job.add_findings(job.executor.run_one(Unit("comparison", compare_splits, arguments, share=0.1)).findings)
    test_rows = f"{sum(each.test_rows for each in assigned) % 2**64:016x}"
    pairs = zip(shards, assignments, strict=True)
    assigned_shards = [AssignedShard(shard=shard.artifact, assignment=assignment) for shard, assignment in pairs]
    count = fold_count(config, size_of(splits, proof))
    folds = deal_folds(job, assigned_shards, splits, count, _number(config.split.gap) or 0) if count else None
    if not folds:
        _require_rows_to_decide_on(config, splits)
    return SplitOutput(
        assignments=assignments, splits=splits, proof=proof, test_rows=test_rows, folds=folds, rows_in_gap=rows_in_gap
    )


def expected_shares(config: Config) -> dict[Split, float | None]:
    """Return each split's share of the rows: 0 if it is meant to be empty, None if the data decides."""
    settings, fractions = config.split, config.split.fractions
    if settings.method == "given" or settings.test_from is not None:
        has_valid = settings.valid or settings.valid_from is not None or _carved_share(config)
        return {"train": None, "valid": None if has_valid else 0, "test": None}
    return {"train": fractions.train, "valid": fractions.valid, "test": fractions.test}


def _carved_share(config: Config) -> float:
    """Where only the test rows are named, early stopping, tuning and decisions take theirs from the others, by hash."""
    settings, fractions = config.split, config.split.fractions
    train = config.train
    is_needed = train.early_stopping != 0 or ((train.fits_decision or train.searches) and not settings.folds)
    if settings.valid or settings.valid_from is not None or not is_needed:
        return 0
    return fractions.valid / (fractions.train + fractions.valid)


def _rule(job: Job, masked: Sequence[MaskedShard], keying: Keying) -> Rule:
    settings, time = job.config.split, job.config.columns.time
    by_hash = Rule(valid_share=settings.fractions.valid, test_share=settings.fractions.test)
    shared = {"shards": masked, "keying": keying, "fractions": settings.fractions}
    if settings.method == "hash":
        return by_hash
    if settings.method == "given":
        return Rule(valid_share=_carved_share(job.config), valid_if=settings.valid, test_if=settings.test)
    if settings.method == "balanced":
        placements = job.executor.run_one(
            Unit("balance", balance_groups, shared | {"target": job.output(ValidateOutput).target})
        )
        return by_hash.model_copy(update={"placements": placements.artifact})
    rule = Rule(time=time, gap=_number(settings.gap) or 0)
    if settings.test_from is not None:
        starts = {"valid_from": _number(settings.valid_from), "test_from": _number(settings.test_from)}
        return rule.model_copy(update=starts | {"valid_share": _carved_share(job.config)})
    cut_offs = job.executor.run_one(Unit("cut-offs", find_cut_offs, shared | {"time": time}))
    is_timestamp = job.output(ShardOutput).columns[time or ""] == "timestamp"
    for name, start in cut_offs:
        if start is not None:
            moment = spell_moment(start, is_timestamp=is_timestamp)
            job.listener.note(f"The {name.removesuffix('_from')} split begins at {time} = {moment}")
    return rule.model_copy(update=dict(cut_offs))


def _number(value: float | datetime | timedelta | None) -> float | None:
    if isinstance(value, datetime):
        return value.replace(tzinfo=UTC).timestamp()
    return value.total_seconds() if isinstance(value, timedelta) else value


def _summarize(assigned: Sequence[Assigned], has_classes: bool) -> Summaries:
    summaries = {}
    for code, name in enumerate(SPLITS):
        rows, totals = sum(each.rows[code] for each in assigned), Counter[str]()
        for each in assigned:
            totals.update(each.labels[code])
        shares = {key if has_classes else "mean": total / rows for key, total in sorted(totals.items()) if rows}
        summaries[name] = SplitSummary(rows=rows, labels=shares)
    return summaries


def _check_overlap(job: Job, proof: Proof) -> Iterator[Finding]:
    group, method = listing(job.config.columns.group_key), job.config.split.method
    if not proof.overlapping:
        job.listener.note(f"None of the {sum(proof.groups):,} groups ({group}) is in two splits")
        return
    fact = f"{counted(proof.overlapping, 'group')} ({group}) in more than one split"
    if method not in ("time", "given"):
        raise AssertionError(f"The {method} split left {fact}.")
    message = f"The {method} split leaves {fact}, so the metrics speak of known groups. For new ones, use `hash`."
    yield Finding(code="group_overlap", message=message)


def _check_sizes(config: Config, splits: Summaries, proof: Proof | None) -> Iterator[Finding]:
    total, method = sum(summary.rows for summary in splits.values()), config.split.method
    units = counted(sum(proof.groups), "group") if proof else counted(total, "row")
    advice, fix = {
        "hash": (f"With {units}, chance is uneven. Set split.method to balanced.", {"split.method": "balanced"}),
        "balanced": (f"With {units}, no placement comes closer. Use a finer columns.group, or more data.", {}),
        "time": ("Rows of the same time stay together. Check the cut-offs and split.gap against columns.time.", {}),
        "given": (
            "Check the conditions in split.test and split.valid; `_file` is the path as the config gives it.",
            {},
        ),
    }[method]
    for name, share in expected_shares(config).items():
        if share != 0 and not splits[name].rows:
            raise ShardwiseError(f"The {name} split is empty.", advice, kind="split", fix=fix)
    shares = {name: (summary.rows / total, expected_shares(config)[name]) for name, summary in splits.items()}
    far = [
        f"{name} has {actual:.1%} of the rows, not {wanted:.1%}"
        for name, (actual, wanted) in shares.items()
        if wanted and abs(actual - wanted) > max(0.02, 0.4 * min(wanted, 1 - wanted))
    ]
    if far:
        yield Finding(code="uneven_split", message=f"The splits are uneven: {'; '.join(far)}. {advice}")


def _require_rows_to_decide_on(config: Config, splits: Summaries) -> None:
    if config.train.fits_decision and len(splits["valid"].labels) < 2:
        message = "The threshold or the calibration is to be fitted on the valid rows, and they lack a class."
        hint = f"With {as_setting('split.folds', 5)}, every train and valid row takes part."
        raise ShardwiseError(message, hint, kind="split", fix={"split.folds": 5})


def _time_ignored(config: Config) -> Iterator[Finding]:
    time, method = config.columns.time, config.split.method
    if time and method in ("hash", "balanced"):
        message = (
            f"columns.time is {time!r}, but the {method} split pays it no heed: the model trains on rows that come "
            f"after its test rows, which flatters the metrics. Set {as_setting('split.method', 'time')}."
        )
        yield Finding(code="random_time_split", column=time, message=message)


def _times_cut_on(config: Config, types: Schema) -> set[str]:
    """Return the columns that differ between the splits by design."""
    derive, names = config.transform.derive, list(types)
    tested = split_conditions(config, names)
    times = [name for name in tested if name == config.columns.time or types.get(name) == "timestamp"]
    if config.split.method == "time" and config.columns.time:
        sources = ancestry([config.columns.time], derive, names)
        times = list(sources) if len(sources - derive.keys()) == 1 else [config.columns.time]
    return derived_from_alone(times, derive, names)


def _unseen_classes(label: str, splits: Summaries) -> Iterator[Finding]:
    seen = splits["train"].labels
    if len(seen) == 1:
        message = f"Every training row has the same label, {next(iter(seen))!r}."
        raise ShardwiseError(message, "`split.method: balanced` spreads the classes over the splits.", kind="label")
    if unseen := sorted({name for summary in splits.values() for name in summary.labels} - seen.keys()):
        message = (
            f"No training row has the class {listing(map(repr, unseen))}, so the model can never predict it. "
            "Check the label's spelling in each file, or set split.method to balanced."
        )
        yield Finding(code="unseen_class", column=label, message=message)
