"""`split`: which rows train, validate and test."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, model_validator

from shardwise.config.sections.base import Section

_DURATION = re.compile(r"(\d+(?:\.\d+)?) *(s|sec|second|m|min|minute|h|hour|d|day|w|week)s?")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def _as_moment(value: object) -> object:
    if isinstance(value, str):
        value = datetime.fromisoformat(value)
    if isinstance(value, datetime):
        return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
    return datetime.combine(value, time()) if isinstance(value, date) else value


def _as_duration(value: object) -> object:
    if isinstance(value, str) and (match := _DURATION.fullmatch(value.lower())):
        return timedelta(seconds=float(match[1]) * _SECONDS[match[2][0]])
    return value


def as_typed(span: str | timedelta) -> str:
    """Spell a span of time, which is stored as P7D, as users do."""
    seconds = TypeAdapter(timedelta).validate_python(span).total_seconds()
    unit = next((unit for unit in "dhm" if seconds % _SECONDS[unit] == 0), "s")
    return f"{seconds / _SECONDS[unit]:.15g}{unit}"


Moment = Annotated[float | datetime, BeforeValidator(_as_moment, json_schema_input_type=float | str)]
Duration = Annotated[float | timedelta, BeforeValidator(_as_duration, json_schema_input_type=float | str)]


class Fractions(Section):
    train: float = Field(default=0.8, gt=0, le=1, description="The share of rows to train on.")
    valid: float = Field(default=0.1, ge=0, lt=1, description="The share that decides when boosting stops.")
    test: float = Field(default=0.1, ge=0, lt=1, description="The share held out for the final metrics.")

    @model_validator(mode="after")
    def _add_up(self) -> Self:
        total = self.train + self.valid + self.test
        if abs(total - 1) > 1e-6:
            raise ValueError(f"train {self.train:g}, valid {self.valid:g} and test {self.test:g} make {total:g}, not 1")
        return self


class SplitConfig(Section):
    method: Literal["hash", "balanced", "time", "given"] = Field(default="hash", description="How rows are placed.")
    fractions: Fractions = Field(default_factory=Fractions, description="The size of each split. They add up to 1.")
    seed: int = Field(default=0, description="Change it to draw a different split.")
    folds: int | None = Field(
        default=None, ge=2, le=50, description="Cross-validate over the train and valid rows. With time: backtests."
    )
    valid_from: Moment | None = Field(default=None, description="time: where the valid split begins.")
    test_from: Moment | None = Field(default=None, description="time: where the test split begins.")
    gap: Duration | None = Field(
        default=None, description="time: a span left unused before each cut-off, such as 7d, 12h or a number."
    )
    valid: str | None = Field(default=None, description="given: an SQL condition for the valid rows.")
    test: str | None = Field(default=None, description="given: an SQL condition for the test rows.")
