"""`similar` for any task: ids in, and their nearest neighbours out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import torch

from geoselect import LinkScorer, RankModel
from geoselect.likeness import Likeness
from geoselect.ranking import best
from pipelines.base.errors import UserError
from pipelines.base.progress import counted
from pipelines.base.storage import Location
from pipelines.data.reading import Column, ReadSettings, read_ids
from pipelines.data.vocabulary import Vocabulary
from pipelines.tasks.answering import batch_size, named, require_names, side_reading
from pipelines.tasks.bounds import Bounds, Meeting
from pipelines.tasks.contract import Asking, Questions, Request


def first_likeness(models: Sequence[LinkScorer | RankModel], between: str) -> Likeness:
    for model in models:
        if likeness := model.likeness():
            return likeness
    raise UserError(f"model={models[0].settings.model} has no distance between {between}; train another model.")


@dataclass(frozen=True)
class Alike(Asking):
    ids: Vocabulary
    placed: np.ndarray
    """Whether the model has learned anything of each id."""
    scores: Callable[[np.ndarray], torch.Tensor]
    """From codes [B] to their likeness [B, ids], with minus infinity for what is no neighbour at all."""
    column: Column
    unlike: Column | None = None
    """What a list of ids must not be headed as."""
    meeting: Meeting | None = None

    def _read(self, ids: Location, reading: ReadSettings) -> tuple[pa.Array, Sequence[str]]:
        column = replace(self.column, aliases=("id", *self.column.aliases), setting="")
        return read_ids(ids, column, reading, self.ids.ids, self.unlike)

    def listed(self, ids: Location, request: Request) -> tuple[Sequence[str], Sequence[str]]:
        found, warnings = self._read(ids, side_reading(request))
        return found.to_pylist(), warnings

    def questions(self, request: Request) -> Questions:
        codes, notes, reading = np.flatnonzero(self.placed), list[str](), request.settings(ReadSettings)
        if request.names is not None:
            require_names(named(self.ids.ids, request.names))
        if request.queries is not None:
            ids, warnings = self._read(request.queries, reading)
            if not len(ids):
                raise UserError(f"{request.queries.path} lists no ids; give one a line, or leave it out for all.")
            codes, notes = self.ids.codes(ids), list(warnings)
            if (unknown := (codes < 0) | ~self.placed[codes]).any():
                first, count = ids[int(unknown.argmax())].as_py()[:60], counted(int(unknown.sum()), "id")
                found = f"{request.queries.path}: training did not see {count}, such as {first!r}"
                if not request.skip_unknown:
                    raise UserError(f"{found}; spell them as in the training data, or add --skip-unknown.")
                codes, notes = codes[~unknown], [*notes, f"{found}; they get no rows."]
        notes += Bounds(request, self.ids, self.meeting).notes
        return Questions(pa.table({"code": codes}), batch_size(len(self.ids), request), notes)

    def predict(self, rows: pa.Table, request: Request) -> pa.Table:
        codes = rows["code"].to_numpy().copy()
        scores = self.scores(codes) if len(codes) else torch.empty(0, len(self.ids))
        scores.numpy()[:, ~self.placed] = scores.numpy()[np.arange(len(codes)), codes] = -np.inf
        Bounds(request, self.ids, self.meeting).hide(scores.numpy(), rows["code"])
        found, values = best(scores, request.top)
        row, place = np.nonzero(found >= 0)
        columns = self._labelled("id", codes[row], request) | {"rank": place + 1}
        return pa.table(
            columns | self._labelled("neighbour", found[row, place], request) | {"score": values[row, place]}
        )

    def _labelled(self, column: str, codes: np.ndarray, request: Request) -> dict[str, pa.Array]:
        ids = self.ids.ids.take(codes)
        return {column: ids} | ({} if request.names is None else {f"{column}_name": named(ids, request.names)})
