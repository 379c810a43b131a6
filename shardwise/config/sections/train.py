"""`train`: the model."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from shardwise.config.presets import PLAIN_ROUNDS, PresetName
from shardwise.config.sections.base import Affects, Section
from shardwise.records import Task


class SampleConfig(Section):
    fraction: float = Field(default=1, gt=0, le=1, description="The share of groups to train on.")
    negatives: float = Field(
        default=1, gt=0, le=1, description="binary: the share of negative rows to train on, weighted up to match."
    )


class TrainConfig(Section):
    task: Task | None = Field(default=None, description="By default it follows from the label and the query.")
    preset: PresetName = Field(
        default="plain", description="plain is LightGBM's own values; fast is for large data. Any key given wins."
    )
    rounds: int | None = Field(
        default=PLAIN_ROUNDS, ge=1, description="The most boosting rounds. A preset may choose fewer."
    )
    early_stopping: int = Field(
        default=20, ge=0, description="Stop after this many rounds without gain on the valid split. 0 turns it off."
    )
    params: dict[str, Any] = Field(default={}, description="LightGBM's parameters, by its own names or aliases.")
    categories: Literal["auto", "top", "target"] = Field(
        default="auto", description="top keeps the 254 commonest values; target encodes by the label; auto picks."
    )
    sample: SampleConfig | Literal["fit"] | None = Field(
        default=None, description="Train on part of the rows. fit takes the most that the memory budget holds."
    )
    checkpoint_seconds: Annotated[float, Affects(None)] = Field(
        default=60, ge=0, description="About how often boosting is checkpointed."
    )

    @model_validator(mode="before")
    @classmethod
    def _leave_rounds_to_the_preset(cls, given: Any) -> Any:
        """A stored config then tells 300 rounds that were asked for from none."""
        if not isinstance(given, dict) or given.get("rounds") is not None:
            return given
        return given | {"rounds": PLAIN_ROUNDS if given.get("preset", "plain") == "plain" else None}
