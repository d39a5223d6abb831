"""One piece of an ensemble's trial on one worker, without Ray."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pipelines.base import storage
from pipelines.base.errors import Damaged
from pipelines.engine.trials.spec import FINISH, OUTLINE, Outcome, Piece, Spec, StageOutline
from pipelines.tasks.contract import Fitting, Task, Trained
from pipelines.tasks.model_files import read_arrays, read_model, write_arrays, write_model

Shards = list[dict[str, np.ndarray]]

fittings: dict[tuple[str, int], Fitting] = {}
"""A process keeps the members and indexes of its last piece for the next."""


class _LostShard(Exception):
    pass


class _StoredShards(Mapping[str, Shards]):
    """The results of the earlier stages, each read when it is first asked for."""

    def __init__(self, spec: Spec, names: tuple[str, ...]) -> None:
        self._spec = spec
        self._read: dict[str, Shards | None] = dict.fromkeys(names)

    def __getitem__(self, stage: str) -> Shards:
        if (shards := self._read[stage]) is None:
            shards = self._read[stage] = [self._shard(Piece(stage, at)) for at in range(self._spec.shards[stage])]
        return shards

    def _shard(self, piece: Piece) -> dict[str, np.ndarray]:
        try:
            return read_arrays(file := _file(self._spec, piece))
        except (Damaged, FileNotFoundError) as error:
            storage.remove(file)
            raise _LostShard(str(error)) from error

    def __iter__(self) -> Iterator[str]:
        return iter(self._read)

    def __len__(self) -> int:
        return len(self._read)


def _file(spec: Spec, piece: Piece) -> storage.Location:
    return storage.child(spec.layout.checkpoint(spec.trial), piece.file)


def run_piece(spec: Spec, piece: Piece, task: Task, data: Any) -> Outcome:
    began, fitting = time.perf_counter(), _fitting(spec, task, data)
    try:
        if piece.stage == FINISH:
            fittings.clear()
            fitted = fitting.finish(_StoredShards(spec, tuple(spec.shards)))
            write_model(spec.layout.model(spec.trial), fitted.model)
            return Outcome.of_fitted(fitted, time.perf_counter() - began)
        if piece.stage != OUTLINE:
            stage = next(stage for stage in fitting.stages if stage.name == piece.stage)
            write_arrays(_file(spec, piece), stage.run(piece.shard, _StoredShards(spec, stage.needs)))
    except _LostShard as error:
        return Outcome("lost", str(error))
    stages = [StageOutline(s.name, s.title, s.shards, s.needs, s.prefix, s.cost) for s in fitting.stages]
    return Outcome("complete", seconds=time.perf_counter() - began, stages=stages)


def _fitting(spec: Spec, task: Task, data: Any) -> Fitting:
    if (key := (spec.token, len(spec.members))) not in fittings:
        fittings.clear()
        members = [
            Trained(read_model(spec.layout.model(member.trial)), task.settings(**member.settings), member.best_epoch)
            for member in spec.members
        ]
        inputs, settings = read_arrays(spec.layout.stage_inputs(spec.trial)), task.settings(**spec.settings)
        data = data or task.combining().common_data({f"member {at}": one for at, one in enumerate(members, 1)})
        fittings[key] = task.combining().fitting(data, settings, members, inputs, final=spec.stage == "final")
    return fittings[key]
