"""What the juries for links and for items share: a pipeline, its re-rankers, and how they are stored."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, Self

import numpy as np

from geoselect.content import Content
from geoselect.errors import InputError
from geoselect.link.index import Index
from geoselect.retrieval.interfaces import D
from geoselect.retrieval.migrations import migrated
from geoselect.retrieval.pipeline import Pipeline, Registry
from geoselect.retrieval.reranker import Reranker
from geoselect.retrieval.stages import Arrays
from geoselect.retrieval.storing import flattened, from_json, part, to_json
from geoselect.spaces import Stored
from geoselect.tower import ReadsContent

_RERANKERS = "judge", "assessor"
"""The first orders a shortlist. The second, which only links have, classifies a triple alone."""


class BaseJury(Stored, ABC, Generic[D]):
    """Its `findings` hold the validation `events` that it was fitted on, their `ranks`, and the `best` expert's place.

    The ranks have a row for each expert, and then a cross-fitted one if a judge was fitted.
    """

    registry: ClassVar[Registry]
    _settings_type: ClassVar[Any]
    _expert_type: ClassVar[Any]

    def __init__(
        self, pipeline: Pipeline[D], settings: Any, rerankers: Mapping[str, Reranker], findings: Arrays
    ) -> None:
        super().__init__()
        self.settings = settings
        self.experts: Sequence[Any] = tuple(expert.model for expert in pipeline.experts)
        self._pipeline = pipeline
        self.dataset = pipeline.dataset
        self._rerankers = rerankers
        self._findings = findings

    @staticmethod
    @abstractmethod
    def _stored_dataset(arrays: Arrays, expert: Any, settings: Any) -> D: ...

    @classmethod
    def stored_experts(cls, arrays: Arrays) -> list[tuple[dict[str, np.ndarray], Any]]:
        """Each expert's arrays and settings, from a jury's `arrays()`."""
        stored = enumerate(from_json(arrays["experts"]))
        return [(part(arrays, f"expert{place}"), cls._settings_type.from_stored(values)) for place, values in stored]

    @classmethod
    def from_arrays(cls, arrays: Arrays, settings: Any) -> Self:
        """The jury whose `arrays()` these are, on the CPU and ready to score."""
        experts = [cls._expert_type.from_arrays(*stored) for stored in cls.stored_experts(arrays)]
        dataset = cls._stored_dataset(arrays, experts[0], settings)
        arrays = migrated(arrays, dataset.evidence, dataset.relations)
        indexes = [
            Index(expert, part(arrays, f"index{at}")) for at, expert in enumerate(experts) if "indexed" in arrays
        ]
        names = from_json(arrays["components"])
        pipeline = Pipeline(cls.registry, dataset, experts, settings.shortlist, names, indexes)
        rerankers = {name: Reranker.from_arrays(weights) for name in _RERANKERS if (weights := part(arrays, name))}
        return cls(pipeline, settings, rerankers, part(arrays, "findings"))

    def arrays(self) -> dict[str, np.ndarray]:
        """All that the jury needs, its experts and its data included."""
        models = {f"expert{place}": expert for place, expert in enumerate(self.experts)} | dict(self._rerankers)
        fields = set(self._settings_type.model_fields)
        indexes = {f"index{place}": index.arrays for place, index in enumerate(self._pipeline.indexes)}
        return {
            **({"indexed": np.ones(1, bool), **flattened(indexes)} if indexes else {}),
            "experts": to_json([expert.settings.model_dump(include=fields) for expert in self.experts]),
            "components": to_json(self._pipeline.names),
            **self.dataset.arrays(),
            **flattened({name: model.arrays() for name, model in models.items()} | {"findings": self._findings}),
        }

    def _over(self, dataset: D, experts: Sequence[Any], indexes: Sequence[Index] = ()) -> Self:
        """The same judge over other data, and over experts that stand in for its own, in their order."""
        if len(experts) != len(self.experts):
            raise InputError(f"this jury needs {len(self.experts)} experts, not {len(experts)}")
        return type(self)(
            self._pipeline.over(dataset, experts, indexes), self.settings, self._rerankers, self._findings
        )

    def _reading(self, content: Content) -> list[Any]:
        """The experts, for a longer side table. Those that know ids alone stay as they are."""
        if self.dataset.content is None:
            raise InputError("this jury has no side table, and so cannot place a new id: train one with features")
        if "judge" not in self._rerankers:
            raise InputError("this jury had too little validation data for a judge: train it on more, to place new ids")
        return [each.with_content(content) if isinstance(each, ReadsContent) else each for each in self.experts]

    @property
    def parameter_count(self) -> int:
        return sum(model.parameter_count for model in (*self.experts, *self._rerankers.values()))

    @property
    def best(self) -> Any:
        """The expert that validated best."""
        return self.experts[int(self._findings["best"][0])]

    @property
    def note(self) -> str | None:
        """Why the jury is only its best expert, if it is."""
        if "judge" in self._rerankers:
            return None
        cause = (
            "did not beat the best expert on" if len(self._findings["ranks"]) > len(self.experts) else "had too little"
        )
        return f"The judge {cause} validation data, so the jury ranks as {self.best.settings.title} does."

    @abstractmethod
    def _evaluation(self, row: int) -> Any:
        """The task's evaluation of one row of the validation ranks."""

    def validation(self) -> tuple[Any, list[Any]]:
        """The jury's evaluation on validation data, by judges that never saw the query; and each expert's."""
        if len(self._findings["events"]) == 0:
            raise InputError("this jury had no validation data")
        row = -1 if "judge" in self._rerankers else int(self._findings["best"][0])
        return self._evaluation(row), [self._evaluation(place) for place in range(len(self.experts))]


def check_experts(experts: Sequence[Any], data: Any, *sizes: str) -> None:
    """`sizes` name the attributes in which they must agree with the data."""
    if not experts or any(
        isinstance(expert, BaseJury) or any(getattr(expert, size) != getattr(data, size) for size in sizes)
        for expert in experts
    ):
        raise InputError(f"experts must be one or more single models with the data's {' and '.join(sizes)}")
