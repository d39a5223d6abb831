"""`refit`: taking in the held-out splits, once they have done their job.

A model has one or more *stages*: the weights from train alone, and then those of each refit. The last stage answers.
The earlier ones are kept, so that `evaluate` and `combine` never ask weights about rows that they were trained on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field

from geoselect.tables import mapped
from geoselect.tables.shelf import Shelf
from pipelines.tasks.contract import Epoch, Metrics, SavedModel, Trained, is_refitted
from pipelines.tasks.retrieval.coded import SPLITS, Coded, Schema

Arrays = Mapping[str, np.ndarray]
Evaluate = Callable[[Any, Coded], Metrics]
"""From a library's model and its data to the test split's figures."""
Begin = Callable[[Coded, Any, Arrays | None], Any]
"""From data, settings and any weights to start from, to a library's training."""

EARLIER = {
    "false": (),
    "drawn": ("before_drawn.",),
    "true": ("before_valid.",),
    "all": ("before_valid.", "before_test."),
    "warm": ("before_valid.", "before_test."),
}
"""For each `refit`: the prefixes under which a model stores the stages before its last."""
_PREFIXES = EARLIER["drawn"] + EARLIER["all"]


def spelled(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


class RefitSettings(BaseModel):
    refit: Annotated[Literal["drawn", "false", "true", "all", "warm"], BeforeValidator(spelled)] = Field(
        default="drawn",
        description="`drawn`: after its test, a model takes in the splits that we drew, so that its answers know every "
        "row. `false`: it stays as tested. `true`: it trains again on train and valid, and is tested so. `all`: after "
        "that test, it trains once more, on the test split too. `warm`: as `all`, but each time briefly from its "
        "weights so far, and never on a test file. `split=last` makes that the default.",
        json_schema_extra={"before": "false"},
    )
    update_epochs: int | None = Field(
        default=None,
        ge=1,
        description="For `update` alone: its epochs, which retrace the second half of the learning rates. Unset: an "
        "eighth of `epochs`, and the new rows' share of them.",
    )


def earlier_bytes(settings: RefitSettings, weights: int) -> int:
    """What a training of so many weights holds of its earlier stages."""
    return 4 * weights * len(EARLIER[settings.refit])


def warm_epochs(epochs: int, share: float) -> int:
    """For trained weights to take in this share of new rows: an eighth of their epochs, and that share of them."""
    return min(epochs, max(1, int(epochs * (1 / 8 + share))))


def cost(settings: Any, counts: Mapping[str, Any]) -> float:
    """About how long the refits take, as a share of the first training's time."""
    if settings.refit not in ("drawn", "warm"):
        return len(EARLIER[settings.refit])
    if not (drawn := counts.get("drawn", 0)):
        return 0
    refits = len(EARLIER[settings.refit])
    growth = 1 + drawn / refits / counts["train"]
    return (
        refits * growth * (warm_epochs(settings.epochs, 1 - 1 / growth) / settings.epochs if settings.trains_on else 1)
    )


def stage_data(data: Coded, refit: str) -> list[Coded]:
    """What each stage is trained on."""
    if refit == "drawn":
        drawn = tuple(split for split in data.drawn if len(data.splits[split]))
        taken_in = [(), drawn] if drawn else [()]
    else:
        taken_in = [SPLITS[1:end] for end in range(1, 2 + len(EARLIER[refit]))]
        taken_in = taken_in[: 2 if refit == "warm" and "test" not in data.drawn else None]
    return [replace(data, refitted=splits) for splits in taken_in]


def stages(arrays: Arrays) -> list[Arrays]:
    """The weights of each stage."""
    earlier = [weights for prefix in _PREFIXES if (weights := _part(arrays, prefix))]
    return [*earlier, {name: array for name, array in arrays.items() if not name.startswith(_PREFIXES)}]


def stacked(weights: Sequence[Arrays], data: Coded, refit: str) -> SavedModel:
    """The model with these `stages`: all that `refit` has, or the first of them."""
    tables = stage_data(data, refit)[len(weights) - 1].tables()
    return SavedModel({**weights[-1], **_prefixed(weights[:-1], refit)}, tables)


def measuring_stage(refit: str, split: str) -> int:
    """The place of the stage that gives a split's figures."""
    return int(split == "test" and is_refitted({"refit": refit}))


def as_tested(trained: Trained, schema: Schema) -> SavedModel:
    """Without the stages after its test."""
    refit, data = trained.settings.refit, Coded.of_model(trained.model, schema)
    return stacked(stages(trained.model.arrays)[: measuring_stage(refit, "test") + 1], data, refit)


def _part(arrays: Arrays, prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def _prefixed(earlier: Sequence[Arrays], refit: str) -> dict[str, np.ndarray]:
    named = zip(EARLIER[refit], earlier, strict=False)
    return {prefix + name: array for prefix, weights in named for name, array in weights.items()}


def _in_pieces(arrays: Arrays) -> dict[str, np.ndarray]:
    """For a checkpoint. A large table, which may lie in a file, goes as pieces `<name>@<first row>@<rows>`."""
    state = {name: x for name, x in arrays.items() if x.nbytes <= mapped.LARGE_BYTES or x.dtype != np.float32}
    for name in arrays.keys() - state.keys():
        table = arrays[name]
        state |= {f"{name}@{run.start}@{len(table)}": table[run] for run in mapped.pieces(len(table), table[0].nbytes)}
    return state


def _from_pieces(state: Arrays, prefix: str) -> dict[str, np.ndarray]:
    arrays, shelves = {}, dict[str, Shelf]()
    for key in (key for key in state if key.startswith(prefix)):
        name, *place = key.removeprefix(prefix).split("@")
        array = state[key]
        if not place:
            arrays[name] = array
            continue
        if name not in shelves:
            shelves[name] = Shelf((int(place[1]), *array.shape[1:]))
        shelves[name].write(int(place[0]), array)
    return arrays | {name: shelf.view() for name, shelf in shelves.items()}


def tested(model: Any, data: Coded, evaluate: Evaluate) -> Metrics:
    return evaluate(model, data) if len(data.splits["test"]) else {}


def take_in_drawn(begin: Begin, data: Coded, settings: Any, first: Arrays, best_epoch: int | None) -> Any:
    """A short training from an earlier stage's weights; or, of a model that cannot go on from those, a new one."""
    # An update's best epoch says nothing of how long its weights have been trained.
    epochs = best_epoch if best_epoch and not settings.update_epochs else settings.epochs
    settings = settings.model_copy(update={"epochs": epochs})
    if not settings.trains_on:
        return begin(data, settings, None)
    added = data.refitted[-1:] if settings.refit == "warm" else data.refitted
    share = sum(len(data.splits[split]) for split in added) / len(data.trained)
    return begin(data, settings.retraced(warm_epochs(epochs, share)), first)


class RefittedTraining:
    """A `geoselect` training and its refits as the contract's `Training`. The refits' epochs are numbered on.

    An update has the arrays of its `parent`.
    """

    def __init__(
        self, begin: Begin, data: Coded, settings: Any, evaluate: Evaluate, parent: Arrays | None = None
    ) -> None:
        self._begin, self._settings, self._evaluate, self._parent = begin, settings, evaluate, parent
        self._data = stage_data(data, settings.refit)
        self._earlier: list[Arrays] = []
        self._chosen: Epoch | None = None
        self._test: Metrics | None = None
        self._count = 0
        self._training = self._begun()

    def _begun(self) -> Any:
        """The training of the stage that follows the earlier ones."""
        stage, settings, start = len(self._earlier), self._settings, None
        if self._chosen and settings.refit in ("drawn", "warm"):
            return take_in_drawn(self._begin, self._data[stage], settings, self._earlier[-1], self._chosen.epoch)
        if self._parent is not None:
            # A stage starts from the parent's weights that have seen no more splits than it may.
            start = _part(self._parent, *EARLIER["drawn"]) or stages(self._parent)[: stage + 1][-1]
            settings = settings.retraced(settings.update_epochs)
        if self._chosen:
            settings = settings.model_copy(update={"epochs": self._chosen.epoch})
        return self._begin(self._data[stage], settings, start)

    def _again(self) -> None:
        del self._training  # First, so that two trainings are never held at once.
        self._training = self._begun()

    def epochs(self) -> Iterator[Epoch]:
        while True:
            for epoch in self._training.epochs():
                self._count = self._count + 1 if self._earlier else epoch.epoch
                yield Epoch(self._count, epoch.loss, epoch.train_seconds, epoch.valid)
            if len(self._earlier) == len(self._data) - 1:
                return
            self._chosen = self.best()
            if len(self._earlier) == measuring_stage(self._settings.refit, "test"):
                self._test = self.test()
            self._earlier.append(self._training.model().arrays())
            self._again()

    @property
    def backend(self) -> str:
        return self._training.backend

    @property
    def partitions(self) -> int:
        return self._training.partitions

    def best(self) -> Epoch | None:
        return self._chosen or (self._training.best and Epoch(**asdict(self._training.best)))

    def state(self) -> Arrays:
        if self._chosen is None:
            return self._training.state()
        chosen = self._chosen
        figures = {f"valid.{k}": v for k, v in chosen.valid.items()} | {
            f"test.{k}": v for k, v in (self._test or {}).items()
        }
        progress = {f"refit.{name}": np.array([value]) for name, value in figures.items()}
        progress["refit"] = np.array([self._count, chosen.epoch, chosen.loss, chosen.train_seconds])
        return {**self._training.state(), **_in_pieces(_prefixed(self._earlier, self._settings.refit)), **progress}

    def restore(self, state: Arrays) -> None:
        if "refit" in state:
            self._earlier = [weights for prefix in _PREFIXES if (weights := _from_pieces(state, prefix))]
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
        return stacked([*self._earlier, self._training.model().arrays()], self._data[0], self._settings.refit)

    def test(self) -> Metrics:
        return self._test or tested(self._training.model(), self._data[len(self._earlier)], self._evaluate)

    def parameters(self) -> int:
        return self._training.model().parameter_count
