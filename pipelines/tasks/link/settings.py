"""The link task's settings: the model's, and those for reading and splitting a graph."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, model_validator

import geoselect
from pipelines.tasks.link.read_settings import GraphReadSettings
from pipelines.tasks.retrieval.describing import SideSettings
from pipelines.tasks.retrieval.juries import JurySettings
from pipelines.tasks.retrieval.refitting import RefitSettings
from pipelines.tasks.retrieval.schemes import SchemeSettings
from pipelines.tasks.retrieval.splitting import SplitSettings


class GraphSettings(SideSettings, SplitSettings, GraphReadSettings):
    split: Literal["random", "cold"] = Field(
        default="random", description="`cold` also holds out whole entities for test, with all their triples."
    )
    relation_features: str | None = Field(default=None, description="As `features`, for the relations' texts.")
    holdout_limit: int = Field(default=20_000, ge=1, description="The most triples drawn for validation, and for test.")
    mirrors: Literal["together", "apart"] = Field(
        default="together",
        description="In a split that we draw: whether a triple stays with its mirror, which is the same fact the other "
        "way round, under the same relation or an inverse. Held out `apart` from it, a triple is given away.",
        json_schema_extra={"before": "apart"},
    )
    types: str | None = Field(
        default=None, description="A file of entity and type, several to an entity: for a jury, and for `--type`."
    )


class Settings(GraphSettings, JurySettings, RefitSettings, SchemeSettings, geoselect.LinkSettings):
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
