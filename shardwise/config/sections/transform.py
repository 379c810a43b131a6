"""`transform`: joins, derived columns, the hook and the filter."""

from pydantic import Field

from shardwise.config.sections.base import Files, Names, Section, Texts


class JoinConfig(Section):
    files: Files = Field(min_length=1, description="The lookup table: a path, folder, glob or URL, or a list of them.")
    keys: Names = Field(min_length=1, description="Columns that both tables have. No lookup key may occur twice.")
    columns: Names | None = Field(default=None, description="The columns to add. By default, all but the keys.")
    sheet: Texts = Field(default=(), description="In a workbook, the sheets. By default the only one with a table.")


class TransformConfig(Section):
    join: tuple[JoinConfig, ...] = Field(default=(), description="Lookup tables, each joined on the left.")
    derive: dict[str, str] = Field(default={}, description="New or replaced columns, as SQL expressions, in order.")
    python: str | None = Field(
        default=None, description="file.py:function. It takes an Arrow table and returns one with the same rows."
    )
    filter: str | None = Field(default=None, description="An SQL condition for the rows to keep. Training only.")
