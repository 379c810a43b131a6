"""`resources`: what a run may use."""

import re
from typing import Annotated

from pydantic import AfterValidator, ByteSize, Field

from shardwise.config.sections.base import Section


def _scheduler_address(address: str) -> str:
    if not re.fullmatch(r"local|((tcp|tls)://)?[\w.-]+:\d{1,5}", address):
        raise ValueError("must be `local`, or a scheduler's address with its port, such as tcp://scheduler:8786")
    return address


class ResourcesConfig(Section):
    memory: Annotated[ByteSize, Field(gt=0)] | None = Field(
        default=None,
        description="The budget for all of a run's processes, or with a Dask address for each worker. "
        "By default 90% of what is available.",
    )
    workers: int | None = Field(
        default=None,
        ge=1,
        description="The most worker processes: by default one a core. "
        "With a Dask address, how many workers to wait for and use: by default all that are there.",
    )
    dask: Annotated[str, AfterValidator(_scheduler_address)] | None = Field(
        default=None, description="Run on Dask: a scheduler's address, such as tcp://scheduler:8786, or local."
    )
