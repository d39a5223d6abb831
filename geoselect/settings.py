"""The settings that both tasks share."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from geoselect.errors import InputError
from geoselect.pool import Pool

OWN = "module:Class"
"""The kind of every model that is named so."""
_OWN_NAME = r"^\w+(\.\w+)*:\w+(\.\w+)*$"
OwnName = Annotated[str, StringConstraints(pattern=_OWN_NAME)]


def kind_of(model: object) -> str:
    return OWN if re.match(_OWN_NAME, str(model)) else str(model)


def joined_names(value: str, allowed: tuple[str, ...]) -> str:
    """Some of `allowed`, joined by `+`."""
    names = [name if kind_of(name) == OWN else name.lower() for name in re.split(r"\s*[,+]\s*", value.strip())]
    if not set(map(kind_of, names)) <= set(allowed):
        raise InputError(f"join some of {', '.join(allowed)} with '+'")
    return "+".join(names)


class Settings(BaseModel):
    """Flat and frozen. A model's recipe replaces the defaults, never a value that was given."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: str
    pool: str
    k: int = Field(
        default=0,
        ge=0,
        description="How many of the pool's spaces each input uses; 0 is all. The sum of all is the plain product.",
    )
    curvature: float
    seed: int = Field(
        default=0, ge=0, lt=2**63, description="Seeds the first weights, the batches and the gate's noise."
    )
    epochs: int
    lr: float
    lr_decay: float
    batch_size: int
    valid_every: int
    patience: int
    combine: Literal["sum", "logsumexp", "weighted_logsumexp"] = Field(
        default="sum", description="How the chosen spaces' scores become one. The weights are the gate's softmax."
    )
    balance: float = Field(
        default=0.0, ge=0, description="The weight of the two losses that spread inputs over spaces."
    )
    pool_loss: float = Field(
        default=1.0, ge=0, description="With K below N, the weight of the same loss for the whole pool."
    )

    @property
    def _kind(self) -> str:
        return kind_of(self.model)

    @property
    def _gated(self) -> bool:
        return self.k < len(Pool.parse(self.pool)) or (self.combine == "weighted_logsumexp" and self.k > 1)

    @property
    def _trains_all_spaces(self) -> bool:
        return self.combine == "sum" or self.pool_loss > 0

    def _retraced(self, epochs: int) -> Self:
        """For a model that these settings have trained: the second half of their rates, in so many epochs.

        They end where the training did, so a single epoch has the last rate.
        """
        half = self.lr_decay ** (self.epochs / 2)
        changes = {"lr": self.lr * half ** (1 + (epochs == 1)), "lr_decay": half ** (1 / max(1, epochs - 1))}
        return self.model_copy(update=changes | {"epochs": epochs, "valid_every": min(self.valid_every, epochs)})

    @classmethod
    def _recipe(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """The defaults that follow from the given values."""
        return {}

    @model_validator(mode="before")
    @classmethod
    def _resolve(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        values = {**cls._recipe(given), **given}
        pool = Pool.parse(str(values.get("pool", cls.model_fields["pool"].default)))
        values["pool"] = str(pool)
        if values.get("k", 0) in (0, "0"):
            values["k"] = len(pool)
        elif "k" not in given:
            values["k"] = min(values["k"], len(pool))
        return values

    @model_validator(mode="after")
    def _gate_can_work(self) -> Self:
        size = len(Pool.parse(self.pool))
        if not 1 <= self.k <= size:
            raise InputError(f"k={self.k} is more than the pool {self.pool} holds: choose k from 1 to {size}")
        taught_by_task = self.combine == "sum" or (self.combine == "weighted_logsumexp" and self.k > 1)
        if self.k < size and not taught_by_task and self.balance == 0:
            raise InputError(
                f"with combine={self.combine}, k={self.k} and balance=0 the gate would never learn: use combine=sum"
            )
        return self
