"""All that training is going to do: the config's own keys over its preset, for a table of some size."""

from typing import Any, NamedTuple

from shardwise.config import presets
from shardwise.config.metrics import judge_of
from shardwise.config.parameters import canonical
from shardwise.config.presets import PRESETS, Final, PresetName
from shardwise.config.root import Config
from shardwise.config.sections.train import SampleConfig
from shardwise.config.sections.tune import Settings, Space, TuneConfig
from shardwise.config.space import companions, count_settings, largest, space_of, within
from shardwise.records import Record, Task

BATCH = 6
"""How many trials are drawn at once, knowing only the earlier batches."""
MOST_MEMBERS = 6
"""How many trials a blend may hold."""
_FEWEST_GROUPS = 100
"""For folds that nobody asked for, and for a sample."""
_GROWTH = 4
_FEWEST_LEAVES = 20
"""That a tiny table is to have rows for."""


class TableSize(NamedTuple):
    train_rows: float
    valid_rows: float
    groups: float
    """Of both."""

    @property
    def rows(self) -> float:
        return self.train_rows + self.valid_rows

    def sampled(self, share: float) -> "TableSize":
        return TableSize(*(count * share for count in self))


class Search(Record):
    trials: int
    seconds: float | None
    metric: str
    """That judges them."""
    space: Space
    known: list[Settings]
    """The first trials."""
    samples: list[float]
    """The growing shares of the groups on which a trial is fitted, before it gets them all."""


class TrainingPlan(Record):
    preset: PresetName = "plain"
    params: dict[str, Any] = {}
    """LightGBM's, as a user would give them. A trial's own settings go over them."""
    rounds: int = presets.PLAIN_ROUNDS
    early_stopping: int = presets.PLAIN_PATIENCE
    counts_categories: bool = True
    folds: int = 0
    are_backtests: bool = False
    quantiles: tuple[float, ...] = ()
    search: Search | None = None
    final: Final = "single"

    @property
    def blends_folds(self) -> bool:
        """Backtests lack the latest rows, so their models are not published."""
        return self.final == "ensemble" and self.folds > 0 and not self.are_backtests

    @property
    def members(self) -> int:
        """The most trials in the published model."""
        return min(MOST_MEMBERS, self.search.trials) if self.search and self.final == "ensemble" else 1

    @property
    def fits(self) -> int:
        """The most that it takes. Trials that are stopped early save some."""
        trials, samples = (self.search.trials, len(self.search.samples)) if self.search else (1, 0)
        judged = max(1, self.folds)
        after_folds = self.folds > 0 and not self.blends_folds
        refits = self.final == "refit"
        of_quantiles = len(self.quantiles) * (judged + after_folds + refits)
        return trials * (samples + judged) + after_folds * self.members + refits + of_quantiles

    @property
    def fits_at_once(self) -> int:
        """The most that do not wait for each other."""
        searched = min(BATCH, self.search.trials) * max(1, self.folds - 1) if self.search else 0
        return max(searched, self.folds + len(self.quantiles) + 1)

    @property
    def largest_params(self) -> dict[str, Any]:
        """Of the fit that takes the most memory."""
        if not self.search:
            return canonical(self.params)
        space, known = self.search.space, self.search.known[: self.search.trials]
        if len(known) == self.search.trials:
            space = {name: tuple(settings[name] for settings in known) for name in space}
        return canonical(self.params) | largest(space)


def fold_count(config: Config, size: TableSize) -> int:
    """A preset that searches adds folds to a small table, and to any that has no valid rows to judge by."""
    preset = PRESETS[config.train.preset]
    if config.split.folds or not size.valid_rows:
        return config.split.folds or preset.if_small.folds
    has_chosen_valid_rows = config.split.method == "time" or config.split.valid
    return 0 if has_chosen_valid_rows or size.groups < _FEWEST_GROUPS else preset.recipe_for(size.rows).folds


def plan_training(config: Config, task: Task, size: TableSize, *, has_categories: bool) -> TrainingPlan:
    train, preset, folds = config.train, PRESETS[config.train.preset], fold_count(config, size)
    sampled = size.sampled(train.sample.fraction) if isinstance(train.sample, SampleConfig) else size
    given = canonical(train.params)
    usual = {**preset.params, **preset.params_for_classes} if task in ("binary", "multiclass") else preset.params
    rounds = preset.rounds_for(sampled.train_rows, float(given.get("learning_rate", 0)))
    search = None
    if train.searches:
        search = _plan_search(config, task, sampled, has_categories=has_categories)
        usual = {name: value for name, value in usual.items() if name not in search.space}
        usual |= companions(search.space, train.params)
        rounds = rounds if preset.row_rounds else presets.SEARCH_ROUNDS
    plan = TrainingPlan(
        preset=train.preset,
        params={name: value for name, value in usual.items() if name not in given} | train.params,
        rounds=train.rounds or rounds,
        early_stopping=presets.SEARCH_PATIENCE if train.early_stopping is None else train.early_stopping,
        folds=folds,
        are_backtests=folds > 0 and config.split.method == "time",
        quantiles=train.quantiles,
        search=search,
        final=train.final or preset.recipe_for(size.rows).final,
    )
    # A value's count of rows would differ between the folds' models and the encoder that they are published with.
    return plan.model_copy(update={"counts_categories": preset.counts_categories and not plan.blends_folds})


def _plan_search(config: Config, task: Task, size: TableSize, *, has_categories: bool) -> Search:
    tune, rows = config.train.tune or TuneConfig(), size.rows
    space = space_of(config.train, has_categories=has_categories)
    known: list[Settings] = []
    portfolio = presets.KNOWN_IF_SMALL if rows <= presets.SMALL_TABLE_ROWS else presets.KNOWN_IF_LARGE
    for settings in portfolio:
        leaf_rows = min(int(settings["min_data_in_leaf"]), max(2, int(rows / _FEWEST_LEAVES)))
        nearest = within(space, settings | {"min_data_in_leaf": leaf_rows})
        if nearest not in known:
            known.append(nearest)
    trials = presets.USUAL_TRIALS if config.train.tune else PRESETS[config.train.preset].recipe_for(rows).trials
    samples, share = list[float](), 1 / _GROWTH
    while size.train_rows * share >= tune.sample_rows and size.groups * share >= _FEWEST_GROUPS:
        samples.insert(0, share)
        share /= _GROWTH
    return Search(
        trials=int(min(tune.trials or trials, count_settings(space))),
        seconds=tune.seconds,
        metric=judge_of(config, task),
        space=space,
        known=known,
        samples=samples,
    )
