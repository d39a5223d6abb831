"""What a model declares about itself. Nothing here loads torch or Optuna, so settings are checked without them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from pkgutil import resolve_name
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel

Values = Mapping[str, Any]
"""Settings by name."""

COMMON = frozenset({"model", "seed", "epochs", "valid_every", "patience", "cutoff"})
"""The settings that go with every model of a task that has them."""
DESCENT = frozenset({"lr", "lr_decay", "batch_size"})
"""Those of a model that is trained by gradient steps."""
GATED_SPACES = frozenset({"pool", "k", "curvature", "learn_curvature", "gate", "combine", "balance", "pool_loss"})


class GraphSize(NamedTuple):
    """Of the training triples. What only held-out data names must not steer a training."""

    entities: int
    triples: int

    @property
    def is_dense(self) -> bool:
        """Whether an entity has 10 triples or more on average. Then most queries have many answers."""
        return 2 * self.triples >= 10 * self.entities


class LogSize(NamedTuple):
    """Of the training pairs."""

    users: int
    items: int
    pairs: int

    @property
    def degree(self) -> float:
        """The geometric mean of a user's items and an item's users."""
        return self.pairs / math.sqrt(self.users * self.items)


class Memory(NamedTuple):
    """What a training holds besides its data, with the words for refusing it."""

    needed: int
    what: str
    cure: str


@dataclass
class Draws:
    """One trial's settings while a search space draws them. A setting that has a value already is left as it is."""

    trial: Any
    """Has `suggest_int`, `suggest_float` and `suggest_categorical`, as an Optuna trial does."""
    values: dict[str, Any]
    size: Any
    plain: Callable[[Values], Values]
    """All the model's settings, from some of them and the plain defaults."""
    suited: Callable[[Values], Values]
    """The same with the defaults for this data."""

    def keep(self, values: Values) -> None:
        self.values |= {**values, **self.values}

    def uniform(self, name: str, low: float, high: float, *, log: bool = False, step: float | None = None) -> None:
        if name not in self.values:
            self.values[name] = self.trial.suggest_float(name, low, high, log=log, step=step)

    def integer(self, name: str, low: int, high: int, *, log: bool = False, step: int = 1) -> None:
        if name not in self.values:
            self.values[name] = self.trial.suggest_int(name, low, high, log=log, step=step)

    def choice(self, name: str, choices: Sequence[Any]) -> None:
        if name not in self.values:
            self.values[name] = self.trial.suggest_categorical(name, choices)


def imported(reference: str) -> Callable[[], type]:
    """A `ModelSpec.model_class` that stands in another file, as `module:Class`."""
    return partial(resolve_name, reference)


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """One value of `model`. A file of `geoselect/models/` lists it in `SPECS`, and `registry.py` names the file."""

    is_ensemble: ClassVar[bool] = False

    name: str
    task: Literal["link", "rank"]
    description: str
    model_class: Callable[[], Any]
    """Gives an `Embedded` for links, or a `RankModel`. Only this may import torch."""
    uses: Set[str] = frozenset()
    """The settings of `LinkSettings` or `RankSettings` that it reads, besides the `COMMON` ones."""
    declares: type[BaseModel] | None = None
    """Settings of its own, as described fields. They join those of its task."""
    defaults: Values = field(default_factory=dict)
    following: Callable[[Values], Values] = lambda given: {}
    """The defaults that follow from given values."""
    by_data: Callable[[Values, Any], Values] = lambda given, size: {}
    """The defaults for a `GraphSize` or `LogSize`. They may depend on a given value only to go with it."""
    space: Callable[[Draws], None] = lambda draws: None
    check: Callable[[Any], None] = lambda settings: None
    """Raises `InputError` for settings that do not go together."""
    is_baseline: bool = False
    """A closed form: the `solve` of its class fits it, in one epoch."""
    trains_in_partitions: bool = False
    reads_content: bool = False
    """It needs a side table, and its class is a `ReadsContent`."""
    reads_order: bool = False
    """It needs events in order, and its class is a `ReadsOrder`."""
    weights: Callable[[Any, Any], int] | None = None
    """From settings and a size to about how many numbers it holds. Unset: a row of `pool` for each id."""
    memory: Callable[[Any, Any], Memory | None] = lambda settings, size: None
    """For `rank`, where the weights and their optimiser are not the measure. Raises `InputError` for too much data."""

    @property
    def settings(self) -> frozenset[str]:
        """Those that it owns."""
        return frozenset({*self.uses, *(self.declares.model_fields if self.declares else ())})

    def accepts(self, name: str, given: Values) -> bool:
        return name in self.settings

    def refusal(self, name: str, given: Values, others: Iterable[ModelSpec]) -> str:
        """Why it does not accept a setting."""
        owners = [spec.name for spec in others if name in spec.settings or ("." in name and spec.is_ensemble)]
        return f"model={given.get('model', self.name)} has no {name}: it is a setting of {', '.join(owners)}"

    def completed(self, settings_class: Any, given: Values) -> dict[str, Any]:
        """`given`, with the plain defaults that this model changes."""
        return {**({"epochs": 1} if self.is_baseline else {}), **self.defaults, **self.following(given), **given}

    def plan(self, settings_class: Any, given: Values, size: Any) -> list[dict[str, Any]]:
        return [{**self.by_data(given, size), **given}]
