"""`refit`: training again with the held-out splits, once they have done their job.

A refitted model also keeps the weights that each split was measured with, so that `evaluate` and `combine` never ask
a model about rows that it was trained on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field

from pipelines.tasks.coded import SPLITS, Coded
from pipelines.tasks.contract import Epoch, Fitted, Metrics, SavedModel, Trained

Arrays = Mapping[str, np.ndarray]
Evaluate = Callable[[Any, np.ndarray, np.ndarray], Any]
"""From a library's model, held-out rows and known rows to a result with `metrics`."""

REFITS = ("false", "true", "all")
"""A value's place is how many held-out splits it takes in."""
_EARLIER = tuple(f"before_{split}." for split in SPLITS[1:])


def _spelled(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


class RefitSettings(BaseModel):
    refit: Annotated[Literal["false", "true", "all"], BeforeValidator(_spelled)] = Field(
        default="false",
        description="`true`: a final trial trains again on train and valid, for the epochs that validated best, and is "
        "tested so. `all`: after the test, it trains once more, on the test split too.",
    )
    update_epochs: int | None = Field(
        default=None,
        ge=1,
        description="For `update` alone: its epochs, which retrace the second half of the learning rates. Unset: an "
        "eighth of `epochs`, and the new rows' share of them.",
    )


def earlier_bytes(settings: RefitSettings, weights: int) -> int:
    """What a training of so many weights holds of its earlier stages."""
    return 4 * weights * REFITS.index(settings.refit)


def _part(arrays: Arrays, prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def _prefixed(earlier: Sequence[Arrays]) -> dict[str, np.ndarray]:
    return {prefix + name: each for prefix, own in zip(_EARLIER, earlier, strict=False) for name, each in own.items()}


def stages(arrays: Arrays) -> list[Arrays]:
    """The weights from train alone, and then those of each refit."""
    earlier = [own for prefix in _EARLIER if (own := _part(arrays, prefix))]
    return [*earlier, {name: array for name, array in arrays.items() if not name.startswith(_EARLIER)}]


def stacked(each: Sequence[Arrays], data: Coded) -> SavedModel:
    """The model with these `stages`."""
    return SavedModel({**each[-1], **_prefixed(each[:-1])}, replace(data, refits=len(each) - 1).tables())


def as_tested(trained: Trained) -> SavedModel:
    """Without a refit that took in the test split."""
    return SavedModel(stages(trained.model.arrays)[:2][-1], trained.model.tables)


def _tested(model: Any, data: Coded, evaluate: Evaluate) -> Metrics:
    test = data.splits["test"]
    return evaluate(model, test, data.filtering("test")).metrics if len(test) else {}


class GatedTraining:
    """A `geoselect` training and its refits as the contract's `Training`. The refits' epochs are numbered on."""

    def __init__(self, begin: Callable[[Coded, Any], Any], data: Coded, settings: Any, evaluate: Evaluate) -> None:
        self._begin, self._data, self._settings, self._evaluate = begin, data, settings, evaluate
        self._training = begin(data, settings)
        self._earlier: list[Arrays] = []
        self._chosen: Epoch | None = None
        self._test: Metrics | None = None
        self._count = 0

    def _again(self) -> None:
        del self._training  # First, so that two trainings are never held at once.
        settings = self._settings.model_copy(update={"epochs": self._chosen.epoch} if self._chosen else {})
        self._training = self._begin(replace(self._data, refits=len(self._earlier)), settings)

    def epochs(self) -> Iterator[Epoch]:
        while True:
            for epoch in self._training.epochs():
                self._count = self._count + 1 if self._earlier else epoch.epoch
                yield Epoch(self._count, epoch.loss, epoch.train_seconds, epoch.valid)
            if len(self._earlier) == REFITS.index(self._settings.refit):
                return
            self._chosen, self._test = self.best(), self.test() if self._earlier else None
            self._earlier.append(self._training.model().arrays())
            self._again()

    @property
    def backend(self) -> str:
        return self._training.backend

    @property
    def partitions(self) -> int:
        return self._training._partitions

    def best(self) -> Epoch | None:
        return self._chosen or (self._training.best and Epoch(**asdict(self._training.best)))

    def state(self) -> Arrays:
        if self._chosen is None:
            return self._training.state()
        chosen = self._chosen
        figures = {f"valid.{k}": v for k, v in chosen.valid.items()} | {
            f"test.{k}": v for k, v in (self._test or {}).items()
        }
        own = {f"refit.{name}": np.array([value]) for name, value in figures.items()}
        own["refit"] = np.array([self._count, chosen.epoch, chosen.loss, chosen.train_seconds])
        return {**self._training.state(), **_prefixed(self._earlier), **own}

    def restore(self, state: Arrays) -> None:
        if "refit" in state:
            # Not by `stages`, which would read all of a checkpoint at once.
            self._earlier = [own for prefix in _EARLIER if (own := _part(state, prefix))]
            count, epoch, loss, seconds = state["refit"].tolist()
            valid, test = ({k: v.item() for k, v in _part(state, f"refit.{split}.").items()} for split in SPLITS[1:])
            self._count, self._chosen, self._test = int(count), Epoch(int(epoch), loss, seconds, valid), test or None
            self._again()
        else:
            self._count = int(state["progress"][0])
        if (whole := "adam.steps" in state) == bool(self.partitions):
            # `auto` chose otherwise then, perhaps on another machine.
            self._settings = self._settings.model_copy(update={"scheme": "exact" if whole else "partitions"})
            self._again()
        self._training.restore(state)

    def model(self) -> SavedModel:
        return stacked([*self._earlier, self._training.model().arrays()], self._data)

    def test(self) -> Metrics:
        return self._test or _tested(self._training.model(), self._data, self._evaluate)

    def parameters(self) -> int:
        return self._training.model()._learned


def members(
    jury: Trained, data: Coded, stored_experts: Callable[[Arrays], Sequence[tuple[Arrays, Any]]], shared: frozenset[str]
) -> list[Trained]:
    """A saved jury's experts with all their stages. They take the `shared` settings from the jury."""
    given, kind = jury.settings.model_dump(include={"refit", *shared}), type(jury.settings)
    return [
        Trained(stacked([arrays for arrays, _ in own], data), kind(**given, **own[0][1].model_dump()))
        for own in zip(*map(stored_experts, stages(jury.model.arrays)), strict=True)
    ]


def fitted(
    experts: Sequence[Trained],
    data: Coded,
    load: Callable[[Arrays, Any], Any],
    fit: Callable[[list[Any]], Any],
    view: Callable[[Coded], Any],
    evaluate: Evaluate,
) -> tuple[Any, Fitted]:
    """A jury that is `fit` over the experts' first stages and follows their refits, and that first jury.

    `view` gives the data in the library's form.
    """
    each = zip(
        *([load(own, expert.settings) for own in stages(expert.model.arrays)] for expert in experts), strict=True
    )
    first = fit(models := list(next(each)))
    order = [models.index(expert) for expert in first.experts]
    juries = [first]
    for refits, later in enumerate(each, 1):
        juries.append(first.refitted(view(replace(data, refits=refits)), [later[place] for place in order]))
    valid = first.validation()[0].metrics if len(data.splits["valid"]) else {}
    test, saved = _tested(juries[:2][-1], data, evaluate), stacked([jury.arrays() for jury in juries], data)
    judges = sum(array.size for name, array in saved.arrays.items() if name.startswith(("judge.", "assessor.")))
    parameters = judges + sum(expert._learned for expert in first.experts)
    return first, Fitted(saved, valid, test, [first.note] if first.note else [], parameters)
