"""A saved ranking model's recommendations and neighbours, under the user's ids."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from geoselect import RankJury, RankModel, explain_items
from geoselect.rank.newcomers import RankFoldIn
from geoselect.rank.precomputed import precomputed
from geoselect.ranking import Known, best, best_of, hide
from geoselect.retrieval.rank.jury import RankJuryFoldIn
from pipelines.base.errors import UserError
from pipelines.base.progress import counted
from pipelines.base.storage import Held, Location
from pipelines.data.reading import Column, read_ids
from pipelines.data.reading.columns import by_name
from pipelines.data.reading.memory import Pairs
from pipelines.data.vocabulary import Vocabulary
from pipelines.tasks import answering
from pipelines.tasks.alike import Alike
from pipelines.tasks.bounds import LISTED, read_list
from pipelines.tasks.contract import Questions, Request, SavedModel
from pipelines.tasks.rank.columns import ITEM, USER
from pipelines.tasks.rank.data import SCHEMA, interactions
from pipelines.tasks.rank.given import Given, are_plain, read_given
from pipelines.tasks.rank.jury import load_model
from pipelines.tasks.rank.read_settings import AskingSettings
from pipelines.tasks.rank.settings import Settings
from pipelines.tasks.retrieval.top_k import TopKAnswers

_ASKED = replace(USER, aliases=(*USER.aliases, "id"))
VISITOR = "visitor"


def _bare_list(ids: Location) -> list[str] | None:
    """Of a list in memory, in its order."""
    if not (isinstance(ids, Held) and isinstance(ids.content, pa.Table) and ids.content.column_names == ["0"]):
        return None
    return ids.content.column(0).to_pylist()


class Recommending(TopKAnswers):
    def __init__(self, saved: SavedModel, settings: Settings) -> None:
        super().__init__(saved, settings, SCHEMA, "items")
        self._take(load_model(saved, settings))
        self._given: Given | None = None
        self._asking: str | None = None
        """The one user to answer, where the given items name none."""

    def _take(self, model: RankModel) -> None:
        self._model: RankModel = model
        self._jury = model if isinstance(model, RankJury) else None
        self.explains = self._jury is not None
        self._popularity, self._activity = self._data.seen("items"), self._data.seen("users")
        self._answered = self._activity > 0
        """The users whom the model can answer: by their history, or else by their content."""
        if self._jury and self._jury.reads_users:
            self._answered |= self._jury.data.user_content is not None and self._jury.data.user_content.described

    @cached_property
    def _known(self) -> Known:
        return Known(*self._data.known().T)

    @cached_property
    def _uncoded_dislikes(self) -> tuple[Vocabulary, Known, pa.Array] | None:
        """Of the dislikes whose user or item has no code: the users, each one's rows, and each row's item."""
        if (dislikes := self._data.uncoded_aside) is None:
            return None
        (users := Vocabulary(dislikes["user"].unique())).index()
        return users, Known(users.codes(dislikes["user"]), np.arange(len(dislikes))), dislikes["item"].combine_chunks()

    @cached_property
    def _most_known(self) -> int:
        return int(np.bincount(self._data.known()[:, 0]).max(initial=0))

    @cached_property
    def _scorer(self) -> RankModel:
        return precomputed(self._model)

    @cached_property
    def _fold_in(self) -> RankFoldIn:
        return RankJuryFoldIn(self._jury) if self._jury else RankFoldIn(self._model, interactions(self._data))

    def _fill_caches(self) -> None:
        """A copy would work them out for itself alone."""
        _ = self._known, self._uncoded_dislikes, self._most_known, self._scorer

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
        ids = self._by_user(ids, request, [key, listed], least_columns=1)
        return read_list(ids, request, replace(key, setting=""), listed, self._ids["items"].ids)

    def _by_user(self, table: Location, request: Request, columns: Sequence[Column], least_columns: int) -> Location:
        """A dict is `{user: [items]}` unless its keys name enough of the `columns`, and are not all users' ids."""
        if not (isinstance(table, Held) and isinstance(table.content, Mapping)):
            return table
        keys, users = [str(key) for key in table.content], self._ids["users"]
        naming = [keys[places[0]] for places in by_name(keys, columns, plurals=True).values()]
        if len(naming) >= least_columns:
            if request.queries is not None:
                users = users.extended(pa.chunked_array([self._asked(request)[0]]))
            if (users.codes(pa.array(naming)) < 0).any():
                return table
        return replace(table, content=Pairs(table.content))

    def informed(self, given: Location, request: Request) -> tuple[Self, Sequence[str]]:
        columns = [column.chosen(request.settings(AskingSettings), self._settings) for column in (USER, ITEM)]
        visitor = self._visitor(request) if (session := _bare_list(given)) is not None else None
        if session is not None and isinstance(given, Held):
            given = replace(given, content=Pairs({visitor: session}))
        given = self._by_user(given, request, columns, least_columns=2)
        table, warnings = read_given(given, request, self._settings, self._data.neutral_rating, self._ids["items"].ids)
        found = Given.of(table, self._ids["users"], self._ids["items"], self._fold_in, bool(self._data.repeats))
        self._fill_caches()
        twin = self._with_ids({"users": found.users, "items": found.items})
        twin._given, twin._asking = found, visitor
        return twin, [*warnings, *found.notes()]

    def _visitor(self, request: Request) -> str:
        """Whose a bare list of items is: the one user who is asked about, or else someone new."""
        if request.queries is None:
            name = VISITOR
            while self._ids["users"].codes(pa.array([name]))[0] >= 0:
                name = f"another {name}"
            return name
        if len(users := self._asked(request)[0]) > 1:
            raise UserError("given is a list of items, and several users are asked about; give {user: [items]}.")
        return users[0].as_py()

    def alike(self) -> Alike:
        return self._alike

    @cached_property
    def _alike(self) -> Alike:
        """A jury's is that of its best expert that has one."""
        models = (self._jury.best, *self._jury.experts) if self._jury else (self._model,)
        return Alike(self._ids["items"], *self._likeness(models), ITEM, USER, self._meeting)

    def _is_answered(self, codes: np.ndarray) -> np.ndarray:
        return (codes >= 0) & (codes < len(self._activity)) & self._answered.take(codes, mode="clip")

    def _asked(self, request: Request) -> tuple[pa.Array, Sequence[str]]:
        """The users that the queries list, and warnings."""
        assert request.queries is not None
        if not request.reading and (users := _bare_list(request.queries)) and are_plain(users):
            return pa.array(dict.fromkeys(users), pa.string()), []
        reading = request.settings(AskingSettings)
        # Only the given pairs can be lists.
        reading = reading.model_copy(update={"layout": None}) if self._given and reading.layout == "lists" else reading
        column = _ASKED.chosen(reading, self._settings)
        users, warnings = read_ids(request.queries, column, reading, self._ids["users"].ids, unlike=ITEM)
        if not len(users):
            raise UserError(f"{request.queries.path} lists no users; give one a line, or leave it out for all.")
        return users, warnings

    def questions(self, request: Request) -> Questions:
        """Rows of `user`, their `code` or -1, and whether popularity stands in for the model."""
        bounds, notes, ids, given = self._bounds(request), self._notes(request), self._ids["users"], self._given
        if request.queries is None:
            request.settings(AskingSettings)  # Refuses a wrong one.
            codes = np.flatnonzero(self._activity)
            codes = np.union1d(codes, given.pairs[:, 0]) if given else codes
            codes = codes if self._asking is None else ids.codes(pa.array([self._asking]))
            users = ids.ids.take(codes)
        else:
            users, warnings = self._asked(request)
            codes = ids.codes(users)
            notes += warnings
        fallback = ~(self._is_answered(codes) | (given.tells_of(codes) if given else False))
        if fallback.any():
            notes.append(
                f"{counted(int(fallback.sum()), 'user is', 'users are')} unknown to training, such as "
                f"{users[int(fallback.argmax())].as_py()[:60]!r}, and given the most popular items (column `fallback`)."
            )
        if not request.keep_known and (sated := self._sated(codes, bounds.barred)):
            notes.append(f"{counted(sated, 'user has', 'users have')} seen every item on offer, and so no rows.")
        rows = pa.table({"user": users, "code": codes, "fallback": fallback})
        scored = len(self._ids["items"]) if given else next(iter(self._scorer.pieces())).stop
        return Questions(rows, answering.batch_size(scored, request), bounds.notes_on(users) + notes)

    def _sated(self, codes: np.ndarray, barred: np.ndarray) -> int:
        items, given = len(self._ids["items"]), self._given
        if items - len(barred) > self._most_known + (len(given.pairs) if given else 0):
            return 0
        found = (known.pairs(codes) for known in (self._known, *([given.known] if given else ())))
        places, seen = np.divmod(np.unique(np.concatenate([place * items + item for place, item in found])), items)
        return int((np.bincount(places[~np.isin(seen, barred)]) == items - len(barred)).sum())

    def _scores(
        self, codes: np.ndarray, fallback: np.ndarray, piece: slice
    ) -> tuple[torch.Tensor, np.ndarray, RankModel | None]:
        """Also which users were solved for, and the model whose users those are."""
        given, fresh = self._given, None
        solved = given.tells_of(codes) if given else np.zeros(len(codes), bool)
        if given and solved.any():
            with answering.refusals():
                fresh = self._fold_in.model_for(given.histories(self._fold_in, codes[solved]))
        if (plain := ~(solved | fallback)).all():
            scores = self._scorer.scores_among(codes, piece)
        else:
            scores = torch.empty(len(codes), piece.stop - piece.start)
            scores.numpy()[fallback] = self._popularity[piece]
            if plain.any():
                scores.numpy()[plain] = self._scorer.scores_among(codes[plain], piece).numpy()
            if fresh is not None:
                scores.numpy()[solved] = fresh.scores(np.arange(fresh.users)).numpy()
        if given and (given.peers or len(given.items) > self._model.items):
            trained = scores.numpy()
            scores = torch.nn.functional.pad(scores, (0, len(given.items) - self._model.items), value=-torch.inf)
            if given.peers:
                found = given.peers.scores(trained, given.histories(self._fold_in, codes).x.toarray() > 0)
                counts = np.bincount(given.pairs[:, 1])[given.new_items]
                scores.numpy()[:, given.new_items] = np.where(fallback[:, None], counts, found)
        return scores, solved, fresh

    def predict(self, rows: pa.Table, request: Request) -> pa.Table:
        codes, fallback = rows["code"].to_numpy(), rows["fallback"].to_numpy()
        tops: list[tuple[np.ndarray, np.ndarray]] = []
        for piece in [slice(0, self._model.items)] if self._given else self._scorer.pieces():
            scores, solved, fresh = self._scores(codes, fallback, piece)
            if not request.keep_known:
                for known in (self._known, *([self._given.known] if self._given else ())):
                    known.hide(scores, codes, piece.start)
                if self._uncoded_dislikes:
                    dislikers, rows_by_user, disliked = self._uncoded_dislikes
                    places, dislikes = rows_by_user.pairs(dislikers.codes(rows["user"]))
                    hide(scores, places, self._ids["items"].codes(disliked.take(dislikes)), piece.start)
            self._bounds(request).hide(scores.numpy(), rows["user"], piece.start)
            tops = [best_of([*tops, best(scores, request.top, piece.start)], request.top)]
        ((found, values),) = tops
        row, place = np.nonzero(found >= 0)
        items, values, answers = found[row, place], values[row, place], {"user": rows["user"].take(row)}
        if request.names is not None:
            own = self._labelled("user", codes[row].clip(0), request)["user_name"]
            answers["user_name"] = pc.if_else(codes[row] < 0, None, own)
        answers |= {"rank": place + 1, **self._labelled("item", items, request), "score": values}
        if self._jury:
            unsure = (fallback | ~solved & (self._activity.take(codes, mode="clip") == 0))[row]
            unsure |= np.isin(items, np.flatnonzero(self._jury.dataset.cold))
            chances = np.where(unsure, np.nan, self._jury.probabilities(values))
            answers["probability"] = pa.array(chances, from_pandas=True)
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
