"""`notify`: who hears that a run has ended."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from shardwise.config.sections.base import Section, Texts, as_list

Ending = Literal["failed", "completed", "cancelled"]


class NotifyConfig(Section):
    urls: Texts = Field(min_length=1, description="Apprise's URLs. They are secrets, so write ${NAME} for a variable.")
    when: Annotated[tuple[Ending, ...], BeforeValidator(as_list)] = Field(
        default=("failed", "completed"), description="The endings to tell of. A crash counts as failed."
    )
