"""What a user can say about the columns of a file of triples."""

from __future__ import annotations

from pydantic import Field

from pipelines.data.reading import FurtherSettings, column_setting


class TripleSettings(FurtherSettings):
    head_column: str | None = column_setting("the heads")
    relation_column: str | None = column_setting("the relations, or `absent` for a list of edges")
    tail_column: str | None = column_setting("the tails")
    head_type_column: str | None = Field(
        default=None,
        coerce_numbers_to_str=True,
        description="The column of the heads' types, where each type has its own ids. An entity is then TYPE/ID.",
    )
    tail_type_column: str | None = Field(
        default=None, coerce_numbers_to_str=True, description="The column of the tails' types."
    )


class GraphReadSettings(TripleSettings):
    head_prefix: str | None = Field(
        default=None, description="Text to put before each head's id, where heads and tails are numbered apart."
    )
    tail_prefix: str | None = Field(default=None, description="Text to put before each tail's id.")
