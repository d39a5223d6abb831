"""A saved ranking model's recommendations and neighbours, under the user's ids."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from geoselect import RankJury, RankModel, explain_items
from geoselect.jury.items.newcomers import RankJuryHost
from geoselect.rank.likeness import has_likeness, item_likeness
from geoselect.rank.newcomers import RankHost
from geoselect.rank.settled import settled
from geoselect.ranking import Known, best
from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.reading import read_ids
from pipelines.tasks import answering
from pipelines.tasks.alike import Alike
from pipelines.tasks.bounds import LISTED, read_list
from pipelines.tasks.coded import counted
from pipelines.tasks.contract import Questions, Request, SavedModel
from pipelines.tasks.picking import Picking
from pipelines.tasks.rank.columns import ITEM, USER
from pipelines.tasks.rank.data import SCHEMA, interactions
from pipelines.tasks.rank.given import Given, read_given
from pipelines.tasks.rank.jury import load_model
from pipelines.tasks.rank.settings import AskingSettings, Settings

_ASKED = replace(USER, aliases=(*USER.aliases, "id"))


class Recommending(Picking):
    def __init__(self, saved: SavedModel, settings: Settings) -> None:
        self._model = load_model(saved, settings)
        self._jury = self._model if isinstance(self._model, RankJury) else None
        self.explains = self._jury is not None
        super().__init__(saved, settings, SCHEMA, "items")
        self._popularity, self._activity = self._data.seen("items"), self._data.seen("users")
        self._given: Given | None = None

    @cached_property
    def _known(self) -> Known:
        return Known(*self._data.known().T)

    @cached_property
    def _most_known(self) -> int:
        return int(np.bincount(self._data.known()[:, 0]).max())

    @cached_property
    def _scorer(self) -> RankModel:
        return settled(self._model)

    @cached_property
    def _host(self) -> RankHost:
        return RankJuryHost(self._jury) if self._jury else RankHost(self._model, interactions(self._data))

    def _fill_caches(self) -> None:
        """A copy would work them out for itself alone."""
        _ = self._known, self._most_known, self._scorer

    def warm(self) -> None:
        super().warm()
        self._fill_caches()
        self._scorer.scores([0])

    def _notes(self, request: Request) -> list[str]:
        """Also refuses names that fit nothing, before any work is done."""
        self._words(request)
        return [self._jury.note] if self._jury and self._jury.note else []

    def listed(self, ids: Location, request: Request) -> tuple[Sequence[str] | pa.Table, Sequence[str]]:
        key, item = (each.chosen(AskingSettings(), self._settings) for each in (USER, ITEM))
        listed = replace(LISTED, name="item", aliases=(*item.aliases, "id", *LISTED.aliases))
        return read_list(ids, request, replace(key, setting=""), listed, self._ids["items"].ids)

    def informed(self, given: Location, request: Request) -> tuple[Self, Sequence[str]]:
        table, warnings = read_given(given, request, self._settings)
        found = Given.of(table, self._ids["users"], self._ids["items"], self._host)
        self._fill_caches()
        twin = self._with_ids({"users": found.users, "items": found.items})
        twin._given = found
        return twin, [*warnings, *found.notes()]

    def alike(self) -> Alike:
        return self._alike

    @cached_property
    def _alike(self) -> Alike:
        """A jury's is that of its best expert that has one."""
        models = (self._jury.best, *self._jury.experts) if self._jury else (self._model,)
        with answering.refusals():
            scores = item_likeness(next(filter(has_likeness, models), models[0]))
        return Alike(self._ids["items"], self._popularity > 0, scores, ITEM, USER)

    def _is_trained(self, codes: np.ndarray) -> np.ndarray:
        return (codes >= 0) & (codes < len(self._activity)) & (self._activity.take(codes, mode="clip") > 0)

    def questions(self, request: Request) -> Questions:
        """Rows of `user`, their `code` or -1, and whether popularity stands in for the model."""
        bounds, notes, ids, given = self._bounds(request), self._notes(request), self._ids["users"], self._given
        reading = request.settings(AskingSettings)
        if request.queries is None:
            codes = np.flatnonzero(self._activity)
            codes = np.union1d(codes, given.pairs[:, 0]) if given else codes
            users = ids.ids.take(codes)
        else:
            # Only the given pairs can be lists.
            reading = reading.model_copy(update={"layout": None}) if given and reading.layout == "lists" else reading
            column = _ASKED.chosen(reading, self._settings)
            users, warnings = read_ids(request.queries, column, reading, ids.ids, unlike=ITEM)
            if not len(users):
                raise UserError(f"{request.queries.path} lists no users; give one a line, or leave it out for all.")
            codes = ids.codes(users)
            notes += warnings
        fallback = ~(self._is_trained(codes) | (given.tells_of(codes) if given else False))
        if fallback.any():
            notes.append(
                f"{counted(int(fallback.sum()), 'user is', 'users are')} unknown to training, such as "
                f"{users[int(fallback.argmax())].as_py()[:60]!r}, and given the most popular items (column `fallback`)."
            )
        if not request.keep_known and (sated := self._sated(codes, bounds.barred)):
            notes.append(f"{counted(sated, 'user has', 'users have')} seen every item on offer, and so no rows.")
        rows = pa.table({"user": users, "code": codes, "fallback": fallback})
        return Questions(rows, answering.batch_size(len(self._ids["items"]), request), bounds.notes_on(users) + notes)

    def _sated(self, codes: np.ndarray, barred: np.ndarray) -> int:
        items, given = len(self._ids["items"]), self._given
        if items - len(barred) > self._most_known + (len(given.pairs) if given else 0):
            return 0
        found = (known.pairs(codes) for known in (self._known, *([given.known] if given else ())))
        places, seen = np.divmod(np.unique(np.concatenate([place * items + item for place, item in found])), items)
        return int((np.bincount(places[~np.isin(seen, barred)]) == items - len(barred)).sum())

    def _scores(self, codes: np.ndarray, fallback: np.ndarray) -> tuple[torch.Tensor, np.ndarray, RankModel | None]:
        """Also which users were solved for, and the model whose users those are."""
        given, fresh = self._given, None
        solved = given.tells_of(codes) if given else np.zeros(len(codes), bool)
        if given and solved.any():
            with answering.refusals():
                fresh = self._host.welcome(given.histories(self._host, codes[solved]))
        if (plain := ~(solved | fallback)).all():
            scores = self._scorer.scores(codes)
        else:
            scores = torch.empty(len(codes), self._model.items)
            scores.numpy()[fallback] = self._popularity
            if plain.any():
                scores.numpy()[plain] = self._scorer.scores(codes[plain]).numpy()
            if fresh is not None:
                scores.numpy()[solved] = fresh.scores(np.arange(fresh.users)).numpy()
        if given and (given.peers or len(given.items) > self._model.items):
            trained = scores.numpy()
            scores = torch.nn.functional.pad(scores, (0, len(given.items) - self._model.items), value=-torch.inf)
            if given.peers:
                found = given.peers.scores(trained, given.histories(self._host, codes).x.toarray() > 0)
                counts = np.bincount(given.pairs[:, 1])[given.new_items]
                scores.numpy()[:, given.new_items] = np.where(fallback[:, None], counts, found)
        return scores, solved, fresh

    def predict(self, rows: pa.Table, request: Request) -> pa.Table:
        codes, fallback = rows["code"].to_numpy(), rows["fallback"].to_numpy()
        scores, solved, fresh = self._scores(codes, fallback)
        if not request.keep_known:
            for known in (self._known, *([self._given.known] if self._given else ())):
                scores.numpy()[known.pairs(codes)] = -np.inf
        self._bounds(request).hide(scores.numpy(), rows["user"])
        found, values = best(scores, request.top)
        row, place = np.nonzero(found >= 0)
        items, values, answers = found[row, place], values[row, place], {"user": rows["user"].take(row)}
        if request.names is not None:
            own = self._labelled("user", codes[row].clip(0), request)["user_name"]
            answers["user_name"] = pc.if_else(codes[row] < 0, None, own)
        answers |= {"rank": place + 1, **self._labelled("item", items, request), "score": values}
        if self._jury:
            answers["probability"] = pa.array(
                np.where(fallback[row], np.nan, self._jury.probabilities(values)), from_pandas=True
            )
            if request.explain:
                users = np.where(fallback, -1, np.where(solved, solved.cumsum() - 1, codes))
                answers["why"] = self._reasons(users[row], items, solved[row], fresh, request)
        # Only a listed or a given user can be unknown.
        may_fall_back = request.queries is not None or self._given
        return pa.table(answers | {"fallback": fallback[row]} if may_fall_back else answers)

    def _reasons(
        self, users: np.ndarray, items: np.ndarray, solved: np.ndarray, fresh: RankModel | None, request: Request
    ) -> pa.Array:
        """`users` are those of `fresh` where `solved`, and -1 where popularity stands in."""
        words, given, left = self._words(request)["items"], self._given, users >= 0
        lines = np.full(len(users), "It is popular, and training does not know this user.", object)

        def said(code: int) -> str:
            """A line break in a name would break a reason's line."""
            return " ".join(words[code].as_py().splitlines())

        if given and given.peers:
            new = left & np.isin(items, given.new_items)
            places, peers, left = np.searchsorted(given.new_items, items[new]), given.peers, left & ~new
            lines[new] = [
                "It is new" + f", and shares its users with {said(peers.items[at, 0])}" * bool(peers.weights[at, 0])
                for at in places
            ]
        for jury, own in ((self._jury, left & ~solved), (fresh, left & solved)):
            if isinstance(jury, RankJury):
                lines[own] = explain_items(jury, users[own], items[own], said)
        return pa.array(lines, pa.string())
