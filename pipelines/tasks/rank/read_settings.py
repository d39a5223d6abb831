"""What a user can say about the columns of a file of interactions."""

from __future__ import annotations

import math
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from pipelines.data.reading import FurtherSettings, column_setting


class AskingSettings(FurtherSettings):
    """The columns of interactions: in training data, and in `predict`'s users and given pairs."""

    user_column: str | None = column_setting("the users")
    item_column: str | None = column_setting("the items")
    rating_column: str | None = column_setting("the ratings or strengths")
    time_column: str | None = column_setting("the times")
    event_column: str | None = column_setting("the kinds of event that event_weights lists")
    item_type_column: str | None = Field(
        default=None,
        coerce_numbers_to_str=True,
        description="The column of the items' types, where each type has its own ids. An item is then TYPE/ID.",
    )


class InteractionReadSettings(AskingSettings):
    item_separator: str | None = Field(
        default=None, description="What parts the items where a cell lists several: comma, pipe, space, ..."
    )
    low_ratings: Literal["dislike", "like"] = Field(
        default="dislike",
        description="What a rating at or below the middle of its scale is, without min_rating. `like` keeps all rows.",
        json_schema_extra={"before": "like"},
    )
    min_rating: float | None = Field(
        default=None, description="The least rating that is a like. Rows without a rating are left out."
    )
    weighting: Literal["equal", "linear", "log"] = Field(
        default="equal",
        description="A pair's weight in training: 1; the sum s of its rows' ratings or strengths; or log(1 + s).",
    )
    event_weights: str | None = Field(
        default=None,
        description="The strength of each kind of event, such as view:1,buy:5,return:-1. One of 0 is left out, and a "
        "negative one is a dislike. It turns weighting=equal into linear.",
    )

    @field_validator("event_weights")
    @classmethod
    def _lists_events(cls, text: str | None) -> str | None:
        try:
            if all(map(math.isfinite, weights_by_event(text).values())):
                return text
        except ValueError:
            pass
        raise ValueError("write it like view:1,buy:5")

    @model_validator(mode="before")
    @classmethod
    def _events_are_weighed(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("event_weights") and values.get("weighting", "equal") == "equal":
            return {**values, "weighting": "linear"}
        return values


def weights_by_event(text: str | None) -> dict[str, float]:
    """Of the setting `event_weights`. The events are in lower case."""
    pairs = (pair.rpartition(":") for pair in text.split(",")) if text else ()
    return {event.strip().lower(): float(weight) for event, _, weight in pairs}
