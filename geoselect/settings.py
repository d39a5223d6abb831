"""The settings that both tasks share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, model_validator

from geoselect.errors import InputError
from geoselect.pool import Pool
from geoselect.registry import kind_of, specs
from geoselect.spec import COMMON, Draws, GraphSize, LogSize, ModelSpec, Values

_LENIENT = {"lenient": True}
"""As pydantic's `context`: take a setting that the model does not own, as a stored run may have been given one."""


class Settings(BaseModel):
    """Flat and frozen, with the settings of all the task's models. A model refuses those that it does not own."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    task_name: ClassVar[str]

    model: str = "geoselect"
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
    def spec(self) -> ModelSpec:
        return specs(self.task_name)[kind_of(self.model)]

    @property
    def title(self) -> str:
        """A single model's name in messages."""
        return f"{self.model} {self.pool}" if "k" in self.spec.settings else self.model

    @property
    def evidence_kinds(self) -> frozenset[str]:
        """Of a jury."""
        return frozenset(dict(self)["evidence"].split("+"))

    @property
    def is_gated(self) -> bool:
        return Pool.parse(self.pool).is_gated(self.k, self.combine)

    @property
    def trains_on(self) -> bool:
        """Whether a training can go on from a saved model."""
        return not self.spec.is_baseline

    @property
    def trains_all_spaces(self) -> bool:
        return self.combine == "sum" or self.pool_loss > 0

    def retraced(self, epochs: int) -> Self:
        """For a model that these settings have trained: the second half of their rates, in so many epochs.

        They end where the training did, so a single epoch has the last rate.
        """
        if not self.trains_on:
            return self.model_copy(update={"epochs": epochs})
        half = self.lr_decay ** (self.epochs / 2)
        changes = {"lr": self.lr * half ** (1 + (epochs == 1)), "lr_decay": half ** (1 / max(1, epochs - 1))}
        return self.model_copy(update=changes | {"epochs": epochs, "valid_every": min(self.valid_every, epochs)})

    def members(self, size: GraphSize | LogSize) -> list[Self]:
        """An ensemble's, with the defaults for data of this size."""
        return [type(self)(**values) for values in self.plan(self.model_dump(), size)[:-1]]

    @classmethod
    def spec_for(cls, given: Values) -> ModelSpec:
        """The default model's stands in for an unknown name, which validation refuses."""
        known = specs(cls.task_name)
        return known.get(kind_of(given.get("model")), known[cls.model_fields["model"].default])

    @classmethod
    def model_settings(cls) -> frozenset[str]:
        """Those that only some models own."""
        return frozenset().union(*(spec.settings for spec in specs(cls.task_name).values()))

    @classmethod
    def is_dump(cls, given: Values) -> bool:
        """Whether these are all the settings, as `model_dump` gives them, and so not a user's choice."""
        return given.keys() >= cls.model_settings()

    @classmethod
    def lenient(cls, given: Values) -> Self:
        return cls.model_validate(given, context=_LENIENT)

    @classmethod
    def from_stored(cls, values: Values) -> Self:
        """Settings that another version stored. One that is newer than they are has its plain default."""
        return cls(**{name: values.get(name, field.default) for name, field in cls.model_fields.items()})

    @classmethod
    def accepted(cls, given: Values) -> dict[str, Any]:
        """`given`, less the settings that its model does not own."""
        spec, owned = cls.spec_for(given), cls.model_settings()
        foreign = {name for name in given if (name in owned or "." in name) and not spec.accepts(name, given)}
        return {name: value for name, value in given.items() if name not in foreign}

    @classmethod
    def _require_owned(cls, given: Values) -> None:
        """The value that another model's setting has anyway is no mistake."""
        accepted = cls.accepted(given)
        if len(accepted) == len(given) or cls.is_dump(given):
            return
        asked, usual = dict(cls.lenient(given)), dict(cls.lenient(accepted))
        for name in given:
            if name not in accepted and ("." in name or asked[name] != usual[name]):
                raise InputError(cls.spec_for(given).refusal(name, given, specs(cls.task_name).values()))

    @classmethod
    def plan(cls, given: Values, size: GraphSize | LogSize) -> list[dict[str, Any]]:
        """What to train, with the defaults for data of this size: one model, or an ensemble's members and itself."""
        cls._require_owned(given)
        return cls.spec_for(given).plan(cls, given if cls.is_dump(given) else cls.accepted(given), size)

    @classmethod
    def suggest(cls, trial: Any, fixed: Values, size: GraphSize | LogSize) -> dict[str, Any]:
        """`fixed`, with the rest drawn from the model's search space or else suited to the data."""
        spec, model = cls.spec_for(fixed), {"model": fixed.get("model", cls.model_fields["model"].default)}

        def plain(given: Values) -> Values:
            return cls.lenient({**given, **model}).model_dump(include={*COMMON, *spec.settings})

        draws = Draws(trial, dict(fixed), size, plain, lambda given: plain(cls.plan({**given, **model}, size)[-1]))
        spec.space(draws)
        return cls.plan(draws.values, size)[-1]

    @model_validator(mode="before")
    @classmethod
    def _with_the_models_defaults(cls, given: Any, validation: ValidationInfo) -> Any:
        if not isinstance(given, Mapping):
            return given
        if validation.context != _LENIENT:
            cls._require_owned(given)
        values = {name: value for name, value in cls.spec_for(given).completed(cls, given).items() if "." not in name}
        pool = Pool.parse(str(values.get("pool", cls.model_fields["pool"].default)))
        values["pool"] = str(pool)
        if values.get("k", 0) in (0, "0"):
            values["k"] = len(pool)
        elif "k" not in given:
            values["k"] = min(values["k"], len(pool))
        return values

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        self.spec.check(self)
        return self
