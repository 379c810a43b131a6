"""`train`: the model."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from shardwise.config.parameters import as_lightgbm_reads
from shardwise.config.presets import PLAIN_PATIENCE, PLAIN_ROUNDS, PRESETS, Final, PresetName
from shardwise.config.sections.base import Affects, Section, as_list
from shardwise.config.sections.tune import TuneConfig
from shardwise.records import Task

# Where only the test rows are named, these settings decide whether the split takes valid rows from the others.
_MAY_NEED_VALID_ROWS = Affects("split")


class SampleConfig(Section):
    fraction: float = Field(default=1, gt=0, le=1, description="The share of groups to train on.")
    negatives: float = Field(
        default=1, gt=0, le=1, description="binary: the share of negative rows to train on, weighted up to match."
    )


class Costs(Section):
    false_positive: float = Field(gt=0, description="What it costs to flag a negative row.")
    false_negative: float = Field(gt=0, description="What it costs to miss a positive row.")


class ThresholdGoal(Section):
    recall: float | None = Field(default=None, gt=0, le=1, description="Flag the fewest rows that reach this recall.")
    precision: float | None = Field(
        default=None, gt=0, le=1, description="Find the most positive rows that this precision allows."
    )
    cost: Costs | None = Field(default=None, description="Make the summed cost of the mistakes least.")

    @model_validator(mode="after")
    def _has_one_goal(self) -> Self:
        if sum(goal is not None for _, goal in self) != 1:
            raise ValueError("needs exactly one of recall, precision and cost")
        return self


def _is_threshold(given: object) -> object:
    is_probability = isinstance(given, float) and 0 < given < 1
    if not (is_probability or given == "f1" or isinstance(given, dict | ThresholdGoal)):
        raise ValueError("should be a number between 0 and 1, f1, or a goal such as {recall: 0.8}")
    return given


def _are_levels(levels: tuple[float, ...]) -> tuple[float, ...]:
    if not all(0.001 <= level <= 0.999 for level in levels):
        raise ValueError("should lie from 0.001 to 0.999, as 0.9 does for the 90th percentile")
    return tuple(sorted(set(levels)))


Threshold = Annotated[ThresholdGoal | Literal["f1"] | float, BeforeValidator(_is_threshold)]
Levels = Annotated[
    tuple[float, ...], BeforeValidator(as_list, json_schema_input_type=float | list[float]), AfterValidator(_are_levels)
]


class TrainConfig(Section):
    task: Task | None = Field(default=None, description="By default it follows from the label and the query.")
    preset: Annotated[PresetName, Affects("split")] = Field(
        default="plain",
        description="plain is LightGBM's own values; fast is for large data; good and best search. Any key given wins.",
    )
    rounds: int | None = Field(
        default=PLAIN_ROUNDS, ge=1, description="The most boosting rounds. A search has 1,000, and fast fewer."
    )
    early_stopping: Annotated[int | None, _MAY_NEED_VALID_ROWS] = Field(
        default=PLAIN_PATIENCE,
        ge=0,
        description="Stop after this many rounds without gain on the valid split. A search has 50. 0 turns it off.",
    )
    metric: str | None = Field(
        default=None,
        description="The headline metric, which early stopping and tuning then follow instead of the loss.",
    )
    params: Annotated[dict[str, Any], AfterValidator(as_lightgbm_reads)] = Field(
        default={}, description="LightGBM's parameters, by its own names or aliases."
    )
    tune: Annotated[TuneConfig | None, _MAY_NEED_VALID_ROWS] = Field(
        default=None, description="Search for better parameters."
    )
    final: Final | None = Field(
        default=None,
        description="single, unless a preset chooses; refit, on train and valid; ensemble, a blend of the best models.",
    )
    categories: Literal["auto", "top", "target"] = Field(
        default="auto", description="top keeps the 254 commonest values; target encodes by the label; auto picks."
    )
    indices: int = Field(
        default=20_000, ge=1, le=1_000_000, description="How many of wide sparse rows' commonest indices are features."
    )
    sample: SampleConfig | Literal["fit"] | None = Field(
        default=None, description="Train on part of the rows. fit takes the most that the memory budget holds."
    )
    monotone: dict[str, Literal["increasing", "decreasing"]] = Field(
        default={}, description="Features with which the prediction may only rise, or only fall."
    )
    quantiles: Levels = Field(
        default=(), description="regression: also predict these quantiles, each with a model of its own."
    )
    threshold: Annotated[Threshold | None, _MAY_NEED_VALID_ROWS] = Field(
        default=None, description="binary: the probability from which a row is positive, or a goal to choose it by."
    )
    calibrate: Annotated[bool, _MAY_NEED_VALID_ROWS] = Field(
        default=False, description="binary: correct the probabilities, from the valid or out-of-fold rows."
    )
    checkpoint_seconds: Annotated[float, Affects(None)] = Field(
        default=60, ge=0, description="About how often boosting is checkpointed."
    )

    @property
    def searches(self) -> bool:
        return self.tune is not None or PRESETS[self.preset].searches

    @property
    def fits_threshold(self) -> bool:
        return not isinstance(self.threshold, float | None)

    @property
    def fits_decision(self) -> bool:
        """Whether a calibration or a threshold has to be learned from held-out scores."""
        return self.calibrate or self.fits_threshold

    @model_validator(mode="before")
    @classmethod
    def _leave_rounds_to_the_preset(cls, given: Any) -> Any:
        """A stored config then tells 300 rounds that were asked for from none."""
        if not isinstance(given, dict):
            return given
        name = given.get("preset", "plain")
        searches = given.get("tune") is not None or any(name == key and each.searches for key, each in PRESETS.items())
        usual = {
            "rounds": PLAIN_ROUNDS if name == "plain" and not searches else None,
            "early_stopping": None if searches else PLAIN_PATIENCE,
        }
        return given | {key: value for key, value in usual.items() if given.get(key) is None}
