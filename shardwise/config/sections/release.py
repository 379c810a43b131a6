"""`release`: what becomes of a completed run's model."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from shardwise.config.sections.base import Section

ALIAS_RULE = "may hold only letters, digits, - and _"


def is_alias(word: str) -> bool:
    return re.fullmatch(r"[\w-]+", word) is not None


def _plain_alias(word: str) -> str:
    if not is_alias(word):
        raise ValueError(ALIAS_RULE)
    return word


class MlflowConfig(Section):
    uri: str = Field(min_length=1, description="The tracking server, or a database such as sqlite:///mlflow.db.")
    experiment: str | None = Field(default=None, min_length=1, description="By default the config's name.")


class ReleaseConfig(Section):
    alias: Annotated[str, AfterValidator(_plain_alias)] = Field(
        default="production", description="The alias that is to name the model, as NAME@ALIAS."
    )
    require: dict[str, float] = Field(
        default={}, description="For each metric, a figure that the test rows must give, or a better one."
    )
    beat: bool = Field(
        default=False, description="Also be no worse than the alias's present model, on rows that neither trained on."
    )
    mlflow: MlflowConfig | None = Field(default=None, description="Log each completed run there, promoted or not.")
