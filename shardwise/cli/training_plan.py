"""Show what training is going to do, with all that a preset stands for."""

from collections.abc import Iterator

from shardwise.config.sections.tune import Dimension, Range
from shardwise.config.training_plan import Search, TrainingPlan
from shardwise.errors import aligned, counted, listing, spell_seconds
from shardwise.figures import on_one_line


def describe_training(plan: TrainingPlan) -> Iterator[str]:
    yield f"Training, with the preset {plan.preset}:"
    yield from aligned([("", name, text) for name, text in _facts(plan)])
    if plan.search:
        yield "The space, and the first trials:"
        known = plan.search.known[: plan.search.trials]
        rows = [["", "", "", *(f"trial {number}" for number in range(len(known)))]]
        for name, dimension in plan.search.space.items():
            rows.append(["", name, _spell(dimension), *(on_one_line(settings[name]) for settings in known)])
        yield from aligned(rows)


def _facts(plan: TrainingPlan) -> Iterator[tuple[str, str]]:
    stopping = f", or until {plan.early_stopping:,} bring no gain" if plan.early_stopping else ""
    yield "Rounds:", f"up to {plan.rounds:,}{stopping}"
    if plan.params:
        yield "Params:", on_one_line(plan.params)
    if plan.folds:
        yield "Folds:", counted(plan.folds, "backtest") if plan.are_backtests else str(plan.folds)
    if plan.search:
        yield "Search:", _search(plan.search, "the folds" if plan.folds else "the valid rows")
    yield "Final:", f"{plan.final}: {_final(plan)}"


def _search(search: Search, judged_on: str) -> str:
    limit = f" or {spell_seconds(search.seconds)}" if search.seconds else ""
    shares = listing(f"{100 * share:.2g}%" for share in search.samples)
    samples = f", first on samples of {shares}" if search.samples else ""
    return f"{counted(search.trials, 'trial')}{limit}, judged by {search.metric} on {judged_on}{samples}"


def _final(plan: TrainingPlan) -> str:
    if plan.final == "ensemble":
        trials = f" of up to {counted(plan.members, 'trial')}" if plan.search else ""
        return "a blend of the " + ("folds' models" if plan.blends_folds else "models") + trials
    return "one model, of the train rows" if plan.final == "single" else "one model, of the train and valid rows"


def _spell(dimension: Dimension) -> str:
    if isinstance(dimension, Range):
        return f"{dimension.low:g} to {dimension.high:g}{', log' if dimension.log else ''}"
    return " or ".join(map(on_one_line, dimension))
