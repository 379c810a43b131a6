"""`columns`: what each column is for."""

from typing import Annotated

from pydantic import Field

from shardwise.config.sections.base import Affects, Names, Section


class ColumnsConfig(Section):
    label: str = Field(description="The column to predict.")
    positive: bool | int | float | str | None = Field(
        default=None, description="The positive class of a binary label. By default the last in sorted order."
    )
    group: Names = Field(default=(), description="Rows that share these columns' values stay in one split.")
    query: Annotated[str | None, Affects("shard")] = Field(
        default=None, description="For ranking: rows that share this value are ranked together."
    )
    time: str | None = Field(default=None, description="A timestamp or number, for splitting by time.")
    weight: str | None = Field(default=None, description="Each row's weight, in training and in metrics.")
    exposure: str | None = Field(
        default=None, description="poisson, tweedie and gamma: the time or amount that a row's label was counted over."
    )
    features: Annotated[Names, Field(min_length=1)] | None = Field(
        default=None, description="By default every column with no other role that the label is not derived from."
    )
    ignore: Names = Field(default=(), description="Columns to leave out of the features.")
    categorical: Names = Field(default=(), description="Features to treat as categories, besides text columns.")

    @property
    def group_key(self) -> tuple[str, ...]:
        """The columns that keep rows together in a split."""
        return self.group or ((self.query,) if self.query else ())
