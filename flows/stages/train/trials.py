"""A trial is one fit. A run has one or many, and there is no other way to train."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from shardwise.components.duration import Phases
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
    share: float = 1
    """How much of the stage it is."""
    phases: Phases = _ALL_BOOSTING
    """How much of it each phase is, once the data's shape is known."""

    def unit(
        self, name: str, function: Callable[..., Result], arguments: Mapping[str, Any], share: float = 0, **options: Any
    ) -> Unit[Result]:
        """Make a unit that is that share of this trial. Its fingerprint knows no trial, so trials share equal units."""
        name = f"trial {self.number}: {name}" if self.number else name
        return Unit(name, function, arguments, share=share * self.share, **options)


def trials_of(config: Config, task: Task, train_rows: float) -> list[Trial]:
    """Return the run's trials, in order. The last one gives the model."""
    settings, preset = config.train, PRESETS[config.train.preset]
    given = canonical(settings.params)
    usual = {**preset.params, **preset.params_for_classes} if task in ("binary", "multiclass") else preset.params
    params = {name: value for name, value in usual.items() if name not in given} | settings.params
    sampled_rows = train_rows * settings.sample.fraction if isinstance(settings.sample, SampleConfig) else train_rows
    rounds = settings.rounds or preset.rounds_for(sampled_rows, float(given.get("learning_rate", 0)))
    return [Trial(0, params, rounds, settings.early_stopping, counts_categories=preset.counts_categories)]
