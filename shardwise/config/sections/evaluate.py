"""`evaluate`: how the model is judged."""

from pydantic import Field

from shardwise.config.sections.base import Names, Section, Texts


class EvaluateConfig(Section):
    metrics: Texts = Field(default=(), description="Metrics to report, besides those of the task and the objective.")
    segments: Names = Field(default=(), description="Columns for whose values, ranges or periods to report metrics.")
