"""The link task's settings: the model's, and those for reading and splitting a graph."""

from __future__ import annotations

from typing import Self

from pydantic import Field, model_validator

import geoselect
from pipelines.data.reading import ReadSettings, column_setting
from pipelines.tasks.combining import CombiningSettings
from pipelines.tasks.refitting import RefitSettings
from pipelines.tasks.schemes import SchemeSettings
from pipelines.tasks.splitting import SplitSettings


class TripleSettings(ReadSettings):
    head_column: str | None = column_setting("the heads")
    relation_column: str | None = column_setting("the relations")
    tail_column: str | None = column_setting("the tails")


class GraphSettings(SplitSettings, TripleSettings):
    holdout_limit: int = Field(default=20_000, ge=1, description="The most triples drawn for validation, and for test.")
    types: str | None = Field(
        default=None, description="A file of entity and type, several to an entity: for a jury, and for `--type`."
    )
    head_prefix: str | None = Field(
        default=None, description="Text to put before each head's id, where heads and tails are numbered apart."
    )
    tail_prefix: str | None = Field(default=None, description="Text to put before each tail's id.")


class Settings(GraphSettings, CombiningSettings, RefitSettings, SchemeSettings, geoselect.LinkSettings):
    """Link prediction."""

    false_triples: str | None = Field(
        default=None,
        description="A file of triples known to be false, and kept apart from any that test the model. "
        "A jury fits its probability against them.",
    )

    @model_validator(mode="after")
    def _a_jury_reads_false_triples(self) -> Self:
        if self.false_triples and self.model != "jury":
            raise ValueError(f"model={self.model} reads no false_triples; give them to model=jury, or to combine")
        return self
