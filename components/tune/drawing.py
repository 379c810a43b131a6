"""Draw a trial's settings with Optuna's sampler. It keeps no state: each draw is told all that came before."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from shardwise.artifacts import Store
from shardwise.config.sections.tune import Dimension, Range, Settings, Space
from shardwise.fingerprints import versioned
from shardwise.records import Record

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution
    from optuna.trial import FrozenTrial

_MOST_DRAWS = 1_000


class Tried(Record):
    settings: Settings
    merits: list[float]
    """On each rung that it reached. More is better."""
    is_complete: bool


class Drawn(Record):
    settings: Settings


@versioned(1)
def draw_settings(
    store: Store, space: Space, earlier: Sequence[Tried], taken: Sequence[Settings], number: int, seed: int
) -> Drawn:
    """Avoid the `taken` settings. Optuna's version does not count, so that an upgrade redraws no finished trial."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distributions = {name: _distribution(dimension) for name, dimension in space.items()}
    own_seed = (seed * 10_007 + number) % 2**32  # With one seed for all, the trials of a batch would be the same.
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=own_seed))
    study.add_trials([_as_optunas(tried, distributions) for tried in earlier])
    at_random = optuna.samplers.RandomSampler(seed=own_seed)
    for _ in range(_MOST_DRAWS):
        drawn = study.ask(distributions).params
        short = {name: each.holding(drawn[name]) for name, each in space.items() if isinstance(each, Range)}
        settings = {name: short.get(name, drawn[name]) for name in space}
        if settings not in taken:
            break
        study.sampler = at_random
    return Drawn(settings=settings)


def _distribution(dimension: Dimension) -> "BaseDistribution":
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if not isinstance(dimension, Range):
        return CategoricalDistribution(dimension)
    if isinstance(dimension.low, int):
        return IntDistribution(dimension.low, int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def _as_optunas(tried: Tried, distributions: dict[str, "BaseDistribution"]) -> "FrozenTrial":
    """Of the trials that were cut short, the sampler thinks better of those that came further."""
    from optuna.trial import TrialState, create_trial

    return create_trial(
        state=TrialState.COMPLETE if tried.is_complete else TrialState.PRUNED,
        value=tried.merits[-1] if tried.is_complete else None,
        intermediate_values=dict(enumerate(tried.merits)),
        params=tried.settings,
        distributions=distributions,
    )
