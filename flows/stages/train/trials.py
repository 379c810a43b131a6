"""A trial is one fit. A run has one or many, and there is no other way to train."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardwise.components.duration import Phases
from shardwise.components.train.parameters import monotone_parameters
from shardwise.components.train.selection import Usable
from shardwise.config.parameters import canonical
from shardwise.config.presets import PRESETS
from shardwise.config.root import Config
from shardwise.config.sections.train import SampleConfig
from shardwise.flows.units.unit import Result, Unit
from shardwise.records import Task

_ALL_BOOSTING = Phases(encoders=0, bins=0, boosting=1, scoring=0)


@dataclass(frozen=True)
class Trial:
    number: int
    params: Mapping[str, Any]
    """LightGBM's, as a user would give them."""
    rounds: int
    patience: int
    """Rounds without gain on the watched rows before boosting stops. 0 turns that off."""
    trains_on: tuple[Usable, ...] = ("train",)
    watches: tuple[Usable, ...] = ("valid",)
    counts_categories: bool = True
    metric: str | None = None
    """The one of ours that early stopping is to follow."""
    fold: int | None = None
    """With one, its splits are that fold's, and it is scored on the fold's own rows."""
    quantile: float | None = None
    """The level of one of `train.quantiles`."""
    name: str = ""
    """For the log, where a run has several."""
    share: float = 1
    """How much of the stage it is."""
    phases: Phases = _ALL_BOOSTING
    """How much of it each phase is, once the data's shape is known."""

    def about(self, message: str) -> str:
        return f"{self.name}: {message}" if self.name else message

    def unit(
        self, name: str, function: Callable[..., Result], arguments: Mapping[str, Any], share: float = 0, **options: Any
    ) -> Unit[Result]:
        """Make a unit that is that share of this trial. Its fingerprint knows no trial, so trials share equal units."""
        return Unit(self.about(name), function, arguments, share=share * self.share, **options)


def trials_of(config: Config, task: Task, features: Sequence[str], train_rows: float) -> list[Trial]:
    """Return the run's trials, in order. The last one gives the model."""
    settings, preset = config.train, PRESETS[config.train.preset]
    given = canonical(settings.params)
    usual = {**preset.params, **preset.params_for_classes} if task in ("binary", "multiclass") else preset.params
    params = {name: value for name, value in usual.items() if name not in given} | settings.params
    params |= monotone_parameters(settings.monotone, features)
    sampled_rows = train_rows * settings.sample.fraction if isinstance(settings.sample, SampleConfig) else train_rows
    rounds = settings.rounds or preset.rounds_for(sampled_rows, float(given.get("learning_rate", 0)))
    main = Trial(
        0, params, rounds, settings.early_stopping, counts_categories=preset.counts_categories, metric=settings.metric
    )
    models = [*(_for_quantile(main, level) for level in settings.quantiles), main]
    trials = [*(_on_fold(model, fold) for fold in range(config.split.folds or 0) for model in models), *models]
    if len(trials) > 1:
        trials[-1] = replace(main, name="the model")
    return [replace(trial, number=number, share=1 / len(trials)) for number, trial in enumerate(trials)]


def _for_quantile(trial: Trial, level: float) -> Trial:
    params = canonical(trial.params) | {"objective": "quantile", "alpha": level}
    params.pop("metric", None)
    return replace(trial, params=params, metric=None, quantile=level, name=f"quantile {level}")


def _on_fold(trial: Trial, fold: int) -> Trial:
    """Early stopping watches some of the other folds' rows. Without it, they all train."""
    trial = replace(trial, fold=fold, name=f"fold {fold}, {trial.name}" if trial.name else f"fold {fold}")
    return trial if trial.patience else replace(trial, trains_on=("train", "valid"), watches=())
