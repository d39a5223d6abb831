"""The rank task's settings: the model's, and those for reading and splitting interactions."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

import geoselect
from pipelines.data.reading import ReadSettings, column_setting
from pipelines.tasks.combining import CombiningSettings
from pipelines.tasks.refitting import RefitSettings
from pipelines.tasks.schemes import SchemeSettings
from pipelines.tasks.splitting import SplitSettings


class UserSettings(ReadSettings):
    user_column: str | None = column_setting("the users")


class AskingSettings(UserSettings):
    """How `predict` reads its users and its given pairs."""

    item_column: str | None = column_setting("the given items")
    rating_column: str | None = column_setting("the given ratings or strengths")
    time_column: str | None = column_setting("the given times")


class InteractionSettings(SplitSettings, UserSettings):
    item_column: str | None = column_setting("the items")
    item_separator: str | None = Field(
        default=None, description="What parts the items where a cell lists several: comma, pipe, space, ..."
    )
    rating_column: str | None = column_setting("the ratings or strengths, read only with min_rating or weighting")
    time_column: str | None = column_setting("the times, read only with split=time or split=moment")
    min_rating: float | None = Field(
        default=None, description="Leave out rows rated below this, or not at all. Unset: keep all."
    )
    weighting: Literal["equal", "linear", "log"] = Field(
        default="equal",
        description="A pair's weight in training: 1; the sum s of its rows' ratings or strengths; or log(1 + s).",
    )
    split: Literal["random", "time", "moment"] = Field(
        default="random",
        description="Hold out each user's pairs at random; each user's latest; or all pairs from one moment on.",
    )
    test_share: float = Field(default=0.2, ge=0, lt=1, description="The share for test, without a test file.")


class Settings(InteractionSettings, CombiningSettings, RefitSettings, SchemeSettings, geoselect.RankSettings):
    """Item ranking."""
