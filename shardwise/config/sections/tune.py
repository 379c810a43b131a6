"""`train.tune`: a search for LightGBM's parameters."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from shardwise.config.sections.base import Section

Value = bool | int | float | str


class Range(Section):
    low: int | float = Field(description="The least value.")
    high: int | float = Field(description="The greatest value.")
    log: bool = Field(default=False, description="Draw evenly in the logarithm.")

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.low >= self.high:
            raise ValueError("needs a `low` below its `high`")
        if self.log and self.low <= 0:
            raise ValueError("needs a `low` above 0 for `log: true`")
        return self

    def holding(self, value: float) -> int | float:
        """Return the nearest value in the range: a whole one if its ends are, or else one of three digits."""
        short = round(value) if isinstance(self.low, int) else float(f"{value:.3g}")
        return min(self.high, max(self.low, short))


def _is_range_or_choices(given: object) -> object:
    is_range = isinstance(given, dict) and {"low", "high"} <= set(given) <= set(Range.model_fields)
    are_choices = isinstance(given, list | tuple) and given and all(isinstance(each, Value) for each in given)
    if not (is_range or are_choices or isinstance(given, Range)):
        raise ValueError("should be a range such as {low: 4, high: 256, log: true}, or a list of single values")
    return given


def _kind(given: object) -> str:
    return "choices" if isinstance(given, list | tuple) else "range"


Dimension = Annotated[
    Annotated[Range, Tag("range")] | Annotated[tuple[Value, ...], Tag("choices")],
    Discriminator(_kind),
    BeforeValidator(_is_range_or_choices),
]
Space = dict[str, Dimension]
Settings = dict[str, Value]
"""A value for each dimension of a space."""


class TuneConfig(Section):
    trials: int | None = Field(
        default=None, ge=1, le=1_000, description="How many settings to try: 30 by default. More extend a search."
    )
    seconds: float | None = Field(default=None, gt=0, description="No trial starts after this much tuning.")
    space: Space = Field(
        default={},
        description="For each parameter, a list of choices or {low, high, log}. By default, a space that suits most.",
    )
    sample_rows: int = Field(
        default=100_000, ge=100, description="With four times as many training rows, trials begin on samples."
    )
