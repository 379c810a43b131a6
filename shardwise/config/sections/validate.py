"""`validate`: what makes a row, or a run, unacceptable."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from shardwise.config.sections.base import Affects, Section, Texts, as_list
from shardwise.records import FindingCode


class ValidateConfig(Section):
    rules: Texts = Field(default=(), description="SQL conditions. A row for which one is false is a bad row.")
    fail_on: Annotated[tuple[FindingCode, ...], BeforeValidator(as_list), Affects(None)] = Field(
        default=(), description="Finding codes that stop the run instead of warning."
    )
