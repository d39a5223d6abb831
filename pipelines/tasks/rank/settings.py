"""The rank task's settings: the model's, and those for reading and splitting interactions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

import geoselect
from pipelines.tasks.rank.read_settings import InteractionReadSettings
from pipelines.tasks.retrieval.describing import SideSettings
from pipelines.tasks.retrieval.juries import JurySettings
from pipelines.tasks.retrieval.refitting import RefitSettings, spelled
from pipelines.tasks.retrieval.schemes import SchemeSettings
from pipelines.tasks.retrieval.splitting import SplitSettings


class InteractionSettings(SideSettings, SplitSettings, InteractionReadSettings):
    split: Literal["auto", "random", "time", "moment", "last", "cold"] = Field(
        default="auto",
        description="Hold out each user's pairs at `random`; each user's latest, by `time`; or all pairs from one "
        "`moment` on. `auto` is `moment` where the data's times allow it, or else `time`; without times, `random`. "
        "`last` holds out each user's last event for test, and the one before for validation; equal times, or none, "
        "keep the file's order. `cold` is `auto`, and also holds out whole items for test.",
        json_schema_extra={"before": "random"},
    )
    repeats: Annotated[Literal["auto", "true", "false"], BeforeValidator(spelled)] = Field(
        default="auto",
        description="Whether an item that its user has taken is a fair answer. `auto`: if the log is split by time, "
        "and a tenth of its events, and 30, repeat an earlier one. Otherwise only a pair's first event counts.",
        json_schema_extra={"before": "false"},
    )
    user_features: str | None = Field(default=None, description="As `features`, for the users.")
    newcomers: Literal["apart", "counted"] = Field(
        default="apart",
        description="Held-out users with no training pair, who get popular items from every model. `apart`: the "
        "results and a search's objective are of known users alone. `counted`: they are of all users.",
        json_schema_extra={"before": "counted"},
    )
    test_share: float = Field(default=0.2, ge=0, lt=1, description="The share for test, without a test file.")


class Settings(InteractionSettings, JurySettings, RefitSettings, SchemeSettings, geoselect.RankSettings):
    """Item ranking."""

    @model_validator(mode="before")
    @classmethod
    def _a_last_event_is_tested_after_the_one_before(cls, values: Any) -> Any:
        is_last = isinstance(values, Mapping) and str(values.get("split")).lower() == "last"
        return {"refit": "warm", **values} if is_last else values
