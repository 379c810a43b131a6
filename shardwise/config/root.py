"""A whole config: its sections, and where it was read."""

from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field, PrivateAttr

from shardwise.config.origin import Origin
from shardwise.config.sections.base import Affects, Section
from shardwise.config.sections.columns import ColumnsConfig
from shardwise.config.sections.evaluate import EvaluateConfig
from shardwise.config.sections.ingest import IngestConfig
from shardwise.config.sections.notify import NotifyConfig
from shardwise.config.sections.release import ReleaseConfig
from shardwise.config.sections.resources import ResourcesConfig
from shardwise.config.sections.shard import ShardConfig
from shardwise.config.sections.split import SplitConfig
from shardwise.config.sections.train import TrainConfig
from shardwise.config.sections.transform import TransformConfig
from shardwise.config.sections.validate import ValidateConfig


class Config(Section):
    """One pipeline, from files to a model. Paths are relative to the config file."""

    model_config = ConfigDict(serialize_by_alias=True, title="Shardwise config")

    name: str | None = Field(default=None, description="Names the runs. By default the config file's stem.")
    ingest: Annotated[IngestConfig, Affects("ingest")] = Field(description="Where the data is, and how to read it.")
    transform: Annotated[TransformConfig, Affects("shard")] = Field(
        default_factory=TransformConfig, description="Applied in the order below, and again at prediction."
    )
    columns: Annotated[ColumnsConfig, Affects("validate")] = Field(description="What each column is for.")
    shard: Annotated[ShardConfig, Affects("ingest")] = Field(
        default_factory=ShardConfig, description="The size of a piece of work."
    )
    validation: Annotated[ValidateConfig, Affects("validate")] = Field(
        default_factory=ValidateConfig, alias="validate", description="What makes a row, or a run, unacceptable."
    )
    split: Annotated[SplitConfig, Affects("split")] = Field(
        default_factory=SplitConfig, description="Which rows train, validate and test."
    )
    train: Annotated[TrainConfig, Affects("train")] = Field(default_factory=TrainConfig, description="The model.")
    evaluate: Annotated[EvaluateConfig, Affects("train")] = Field(
        default_factory=EvaluateConfig, description="How the model is judged. A change here trains nothing again."
    )
    release: Annotated[ReleaseConfig | None, Affects("train")] = Field(
        default=None, description="Put a completed run's model in service, if it is good enough."
    )
    notify: NotifyConfig | None = Field(default=None, description="Send word of a run's end. A change redoes no work.")
    resources: ResourcesConfig = Field(
        default_factory=ResourcesConfig, description="What the run may use. A change here redoes no work."
    )

    _origin: Origin = PrivateAttr(default_factory=lambda: Origin(Path("config.yaml").absolute()))

    @property
    def origin(self) -> Origin:
        return self._origin

    @property
    def folder(self) -> Path:
        return self._origin.path.parent

    @property
    def all_files(self) -> list[str]:
        """The patterns of the data and of the lookup tables."""
        return [*self.ingest.files, *(pattern for join in self.transform.join for pattern in join.files)]
