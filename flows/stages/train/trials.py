"""A trial is one fit. A run has one or many, and there is no other way to train."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from shardwise.components.duration import Phases
from shardwise.components.train.selection import Usable
from shardwise.config.parameters import canonical
from shardwise.flows.stages.listener import Listener
from shardwise.flows.units.unit import Result, Unit
from shardwise.records import Split

_ALL_BOOSTING = Phases(encoders=0, bins=0, boosting=1, scoring=0)


@dataclass(frozen=True)
class Trial:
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
    fraction: float = 1
    """The share of the groups that take part."""
    bar: float | None = None
    """It is given up once the watched rows' merit cannot be expected to reach this."""
    scores: tuple[Split, ...] = ("valid", "test")
    number: int = 0
    is_quiet: bool = False
    """One of very many, of which the log says nothing."""
    name: str = ""
    """For the log, where a run has several."""
    share: float = 1
    """How much of the stage it is."""
    phases: Phases = _ALL_BOOSTING
    """How much of it each phase is, once the data's shape is known."""

    def about(self, message: str) -> str:
        return f"{self.name}: {message}" if self.name else message

    def tell(self, listener: Listener, message: str) -> None:
        if not self.is_quiet:
            listener.note(self.about(message))

    def unit(
        self, name: str, function: Callable[..., Result], arguments: Mapping[str, Any], share: float = 0, **options: Any
    ) -> Unit[Result]:
        """Make a unit that is that share of this trial. Its fingerprint knows no trial, so trials share equal units."""
        return Unit(self.about(name), function, arguments, share=share * self.share, **options)

    def for_quantile(self, level: float) -> "Trial":
        params = canonical(self.params) | {"objective": "quantile", "alpha": level}
        params.pop("metric", None)
        return replace(self, params=params, metric=None, quantile=level, name=f"quantile {level}")

    def on_fold(self, fold: int) -> "Trial":
        """Early stopping watches some of the other folds' rows. Without it, they all train."""
        name = f"fold {fold}, {self.name}" if self.name else f"fold {fold}"
        trial = replace(self, fold=fold, scores=("test",), name=name)
        return trial if trial.patience else trial.on_all_rows()

    def on_all_rows(self) -> "Trial":
        return replace(self, trains_on=("train", "valid"), watches=())
