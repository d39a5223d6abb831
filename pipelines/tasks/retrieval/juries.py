"""What the link and rank tasks share in making a jury: which models can join one, and the stages of its trial."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel, Field

from geoselect.registry import JURY
from geoselect.retrieval.stages import Arrays, Results, Stage, joined
from pipelines.base.errors import UserError
from pipelines.base.settings import Value
from pipelines.base.storage import Location
from pipelines.tasks.contract import TEST_STAGE, Fitted, Fitting, Metrics, Summary, Trained, has_its_refit
from pipelines.tasks.retrieval import refitting
from pipelines.tasks.retrieval.coded import SPLITS, Coded

if TYPE_CHECKING:
    from pipelines.tasks.retrieval.task import RetrievalTask


class JurySettings(BaseModel):
    keep_models: int = Field(
        default=3, ge=1, le=100, description="A search keeps the models of this many of its best trials, for `combine`."
    )


class Juries(ABC):
    """The contract's `Combining`. A subclass adapts it to the library's jury for its task."""

    settings: frozenset[str]

    def __init__(self, task: RetrievalTask) -> None:
        self.task = task

    @abstractmethod
    def check(self, settings: Any, members: Sequence[Any], summary: Summary) -> None: ...

    @abstractmethod
    def stored_experts(self, arrays: Arrays) -> Sequence[tuple[Arrays, Any]]: ...

    @abstractmethod
    def fit(self, data: Coded, experts: Sequence[Any], settings: Any, inputs: Arrays) -> Any:
        """The library's `JuryFit`."""

    @abstractmethod
    def refitted(
        self, jury: Any, data: Coded, experts: Sequence[Any], mined: Sequence[Arrays], indexes: Sequence[Arrays]
    ) -> Any:
        """The same re-ranker over more rows. `mined` are the results of their `mining`."""

    def index(self, expert: Any, data: Coded) -> dict[str, np.ndarray]:
        """For a refit, where the `JuryFit` has a stage of this name."""
        raise NotImplementedError

    def mining(self, data: Coded, settings: Any, inputs: Arrays) -> Stage | None:
        """A stage that needs the training rows alone. It stands in for the `JuryFit`'s own of that name."""
        return None

    def test_shards(self, data: Coded) -> int:
        return 1

    def tested(self, jury: Any, data: Coded, shard: int) -> Metrics:
        return refitting.tested(jury, data, self.task.tested)

    def read_files(self, files: Mapping[str, Location], data: Coded, settings: Any) -> Arrays:
        return {}

    def reusable(self, earlier: Sequence[Trained], settings: Any) -> Arrays:
        return {}

    def over(self, values: Mapping[str, Value], members: Sequence[Mapping[str, Value]]) -> dict[str, Value]:
        reading = {name: members[0][name] for name in ("refit", *self.task.data_settings)}
        if any(member["refit"] == "drawn" for member in members):
            reading["refit"] = "drawn"
        experts = "+".join(str(member["model"]) for member in members)
        return {**values, **reading, "model": JURY, "experts": experts, "expert_settings": ""}

    def members(self, ensemble: Trained) -> list[Trained]:
        """With all their refits. They take from the jury how the data was read."""
        data, kind = Coded.of_model(ensemble.model, self.task.schema), type(ensemble.settings)
        shared = ensemble.settings.model_dump(include={"refit", *self.task.data_settings})
        return [
            Trained(
                refitting.stacked([arrays for arrays, _ in stages], data, shared["refit"]),
                kind.lenient(shared | stages[0][1].model_dump()),
            )
            for stages in zip(*map(self.stored_experts, refitting.stages(ensemble.model.arrays)), strict=True)
        ]

    def common_data(self, models: Mapping[str, Trained]) -> Coded:
        """What counts is the ids and the rows of each split, not how their files were named or written."""
        for name, trained in models.items():
            if not has_its_refit(trained):
                raise UserError(f"{name} has had no final trial, which does its refit; finish its search first.")
        (name, first), *others = models.items()
        data = Coded.of_model(first.model, self.task.schema)
        for other, trained in others:
            ours, theirs = first.settings.model_dump(), trained.settings.model_dump()
            if len(refits := {ours["refit"], theirs["refit"]}) > 1 and refits != {"false", "drawn"}:
                raise UserError(
                    f"{name} has refit={ours['refit']} and {other} has refit={theirs['refit']}; "
                    "combine runs with the same refit."
                )
            if differences := _differences(data, Coded.of_model(trained.model, self.task.schema)):
                changed = (key for key in sorted(self.task.data_settings) if ours[key] != theirs[key])
                differences += [f"{key} is {ours[key]} and {theirs[key]}" for key in changed]
                raise UserError(
                    f"{name} and {other} were trained on different data: {'; '.join(differences)}. "
                    "Combine runs of the same files and the same split."
                )
        every = [Coded.of_model(trained.model, self.task.schema).sides for trained in models.values()]
        richest = sorted((pair for sides in every for pair in sides.items()), key=lambda pair: len(pair[1].features))
        sides = dict(richest)
        if any(side.features and not side.table.equals(sides[name].table) for name, side in richest):
            raise UserError(
                "These runs have different side tables or encoders; combine runs that have the same, or none."
            )
        return replace(data, refitted=(), sides=sides)

    def fitting(
        self, data: Coded, settings: Any, members: Sequence[Trained], inputs: Arrays, *, final: bool
    ) -> Fitting:
        return _JuryFitting(self, data, settings, members, inputs, final)


def _differences(ours: Coded, theirs: Coded) -> list[str]:
    ids = {name: (each, theirs.ids[name]) for name, each in ours.ids.items() if not each.equals(theirs.ids[name])}
    rows = {f"{split} rows": (ours.splits[split], theirs.splits[split]) for split in SPLITS}
    rows = {name: pair for name, pair in rows.items() if not np.array_equal(*pair)}
    return [f"their {name} differ ({len(one):,} and {len(other):,})" for name, (one, other) in (ids or rows).items()]


class _JuryFitting:
    """The re-ranker is fitted over the experts as they were validated. The jury then follows each of their refits."""

    def __init__(
        self, juries: Juries, data: Coded, settings: Any, members: Sequence[Trained], inputs: Arrays, final: bool
    ) -> None:
        self._juries, self._members, self._inputs = juries, members, inputs
        self._refit = settings.refit if final else "false"
        self._data = refitting.stage_data(data, self._refit)
        self._built: list[Any] = []
        mining = [juries.mining(rows, settings, {} if rows.refitted else inputs) for rows in self._data]
        self._mining = [
            stage and replace(stage, name=stage.name + "_refit" * place) for place, stage in enumerate(mining)
        ]
        self.stages = [stage for stage in self._mining if stage]
        if not members:
            return
        self._weights = [refitting.stages(member.model.arrays) for member in members]
        self._unrefitted = [place for place, weights in enumerate(self._weights) if len(weights) < len(self._data)]
        if self._unrefitted:
            assert self._refit == "drawn", "any other refit is tested, and must not know the test split"
            self.stages.insert(0, Stage("refit", "Refitting the experts", len(self._unrefitted), self._refit_expert))
        self._experts = [self._expert(place, weights[0]) for place, weights in enumerate(self._weights)]
        self._fit = juries.fit(data, self._experts, settings, inputs)
        self.stages += [
            replace(stage, name="index" + "_refit" * later, run=partial(self._index, later), needs=needs)
            for stage in self._fit.stages
            for later in range(1, len(self._data) if stage.name == "index" else 1)
            for needs in [("refit",) * bool(self._unrefitted)]
        ]
        self.stages += [stage for stage in self._fit.stages if stage.name not in [each.name for each in self.stages]]
        if final and len(data.splits["test"]):
            # What follows the re-ranker changes no rank, so the test can run beside it.
            names = tuple(stage.name for stage in self.stages)
            needs = names[: names.index("reranker") + 1] if "reranker" in names else names
            self.stages.append(Stage(TEST_STAGE, "Testing", juries.test_shards(data), self._test, needs, cost=0.7))

    def _expert(self, place: int, weights: Arrays) -> Any:
        return self._juries.task.single(weights, self._members[place].settings)

    def _refit_expert(self, shard: int, results: Results) -> dict[str, np.ndarray]:
        """One that was only a search trial has had no refit."""
        member = self._members[self._unrefitted[shard]]
        return dict(self._juries.task.with_drawn(member, self._data[-1]))

    def _refitted_expert(self, place: int, stage: int, results: Results) -> Any:
        if place in self._unrefitted:
            return self._expert(place, results["refit"][self._unrefitted.index(place)])
        return self._expert(place, self._weights[place][stage])

    def _index(self, stage: int, shard: int, results: Results) -> dict[str, np.ndarray]:
        return self._juries.index(self._refitted_expert(shard, stage, results), self._data[stage])

    def _jury(self, stage: int, results: Results) -> Any:
        """Of the experts' weights from that stage of their training."""
        if not self._built:
            self._built.append(self._fit.finish(results))
        while (later := len(self._built)) <= stage:
            places = [self._experts.index(expert) for expert in self._built[0].experts]
            experts = [self._refitted_expert(place, later, results) for place in places]
            mined = results[mining.name] if (mining := self._mining[later]) else ()
            built = results.get("index" + "_refit" * later)
            indexes = [built[place] for place in places] if built else []
            self._built.append(self._juries.refitted(self._built[0], self._data[later], experts, mined, indexes))
        return self._built[stage]

    def _test(self, shard: int, results: Results) -> dict[str, np.ndarray]:
        stage = refitting.measuring_stage(self._refit, "test")
        metrics = self._juries.tested(self._jury(stage, results), self._data[stage], shard)
        return {name: np.array([value], float) for name, value in metrics.items()}

    def finish(self, results: Results) -> Fitted:
        self._built.clear()
        first, *_ = juries = [self._jury(stage, results) for stage in range(len(self._data))]
        data, notes = self._data[0], [first.note] if first.note else []
        valid = first.validation()[0].metrics if len(data.splits["valid"]) else {}
        test: Metrics = {}
        if shards := results.get(TEST_STAGE):
            sizes = [len(data.splits["test"][shard :: len(shards)]) for shard in range(len(shards))]
            test = {name: float(np.average(joined(shards, name), weights=sizes)) for name in shards[0]}
        elif TEST_STAGE in results:
            notes.append("There was no time for the jury's test; geoswift evaluate gives its figures.")
        if len(self._inputs.get("false_triples", ())) and not first.false_triples:
            notes.append("No false triple was used: there is too little validation data, or they are all known facts.")
        saved = refitting.stacked([jury.arrays() for jury in juries], data, self._refit)
        return Fitted(saved, valid, test, notes, first.parameter_count)
