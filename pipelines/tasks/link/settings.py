"""The link task's settings: the model's, and those for reading and splitting a graph."""

from __future__ import annotations

from pydantic import Field

import geoselect
from pipelines.data.reading import ReadSettings, column_setting
from pipelines.tasks.splitting import SplitSettings


class TripleSettings(ReadSettings):
    head_column: str | None = column_setting("the heads")
    relation_column: str | None = column_setting("the relations")
    tail_column: str | None = column_setting("the tails")


class GraphSettings(SplitSettings, TripleSettings):
    holdout_limit: int = Field(default=20_000, ge=1, description="The most triples drawn for validation, and for test.")


class Settings(GraphSettings, geoselect.LinkSettings):
    """Link prediction."""
