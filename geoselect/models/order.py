"""Models that read the order of a user's events."""

import math
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field

from geoselect.models.neighbours import NEIGHBOURS, NeighbourSettings
from geoselect.models.rank_spaces import GEOSELECT
from geoselect.pool import Pool
from geoselect.spec import DESCENT, Draws, LogSize, ModelSpec, Values, imported

_EVENTS_IN_A_STEP = 1024
_ALL_UP_TO = 4096
"""Items. Beyond, more epochs on a draw of them validate better than fewer on all."""


class TransitionSettings(BaseModel):
    step_decay: float = Field(default=0.7, gt=0, le=1, description="Multiplies an event's weight for each later one.")
    time_decay: float = Field(
        default=0.3, ge=0, le=4, description="An event's weight falls with its age in time to this power."
    )
    backward: float = Field(default=0.5, ge=0, le=1, description="What a transition counts for in the other direction.")


class SequenceSettings(BaseModel):
    history: int = Field(default=50, ge=1, le=1024, description="How many of a user's latest events are read.")
    layers: int = Field(default=1, ge=1, le=8, description="The transformer's layers.")
    dropout: float = Field(default=0.5, ge=0, lt=1, description="The share of activations that training drops.")


def _transitions_space(draws: Draws) -> None:
    draws.uniform("step_decay", 0.4, 1.0)
    draws.uniform("time_decay", 0.0, 0.8)
    draws.uniform("backward", 0.0, 1.0)
    draws.uniform("damping", 0.0, 0.6)


def _by_data(given: Values, size: LogSize) -> Values:
    """A batch is of windows, and holds about as many events whatever their length."""
    length = min(given.get("history", SequenceSettings().history), size.pairs / size.users)
    events = min(_EVENTS_IN_A_STEP, size.pairs / 32)
    epochs = min(30, max(3, round(3.1e6 / size.pairs)))
    return {
        "batch_size": math.ceil(events / length),
        "epochs": epochs,
        "lr_decay": round(0.1 ** (1 / epochs), 2),
        "valid_every": math.ceil(epochs / 5),
        "candidates": _ALL_UP_TO if size.items <= _ALL_UP_TO else max(1024, size.items // 40),
    }


def _following(given: Values) -> Values:
    return {"radius": 0.0, "scale": 1.0} if given.get("similarity") == "dot" else {}


def _sequence_space(draws: Draws) -> None:
    usual = draws.plain({name: draws.values[name] for name in draws.values.keys() & {"similarity"}})
    draws.uniform("lr", usual["lr"] / 3, usual["lr"] * 3, log=True)
    draws.uniform("scale", usual["scale"] / 2, usual["scale"] * 2, log=True)
    draws.uniform("dropout", 0.1, 0.6)
    draws.integer("layers", 1, 2)


def _weights(settings: Any, size: LogSize) -> int:
    return (size.users + 2 * size.items) * Pool.parse(settings.pool).dimensions


SPECS = (
    replace(
        NEIGHBOURS,
        name="transitions",
        description="What other users took soon after the user's latest items.",
        model_class=imported("geoselect.rank.transitions:Transitions"),
        uses={"damping", *NeighbourSettings.model_fields},
        declares=TransitionSettings,
        space=_transitions_space,
        reads_order=True,
    ),
    ModelSpec(
        name="sequence",
        task="rank",
        description="A causal transformer that places a user in the pool of spaces by their latest events.",
        model_class=imported("geoselect.rank.sequence:SequenceRanker"),
        uses=DESCENT
        | {"pool", "curvature", "learn_curvature", "similarity", "radius", "scale", "item_bias", "init_scale"}
        | {"candidates"},
        declares=SequenceSettings,
        defaults={"pool": "E128", "radius": 1.0, "scale": 1.5, "lr": 0.01, "init_scale": 0.1},
        following=_following,
        by_data=_by_data,
        space=_sequence_space,
        check=GEOSELECT.check,
        reads_order=True,
        weights=_weights,
    ),
)
