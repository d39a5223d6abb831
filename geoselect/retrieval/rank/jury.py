"""A fitted jury for items."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.special
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from geoselect.content import Content
from geoselect.errors import InputError
from geoselect.rank.evaluation import RankEvaluation, exposure
from geoselect.rank.events import Events
from geoselect.rank.interactions import Interactions
from geoselect.rank.model import RankModel
from geoselect.rank.newcomers import Histories, RankFoldIn, Solver, solver_for
from geoselect.rank.settings import RankSettings
from geoselect.retrieval.interfaces import Columns, Queries
from geoselect.retrieval.jury import BaseJury, check_experts
from geoselect.retrieval.migrations import events_of
from geoselect.retrieval.rank.dataset import FLAGS, RankDataset
from geoselect.retrieval.rank.registry import ITEMS
from geoselect.retrieval.reranker import log_shares
from geoselect.retrieval.stages import Arrays
from geoselect.retrieval.storing import part
from geoselect.spaces import codes

HELD = 30.0
"""The score of a user's training items. Judged scores lie within half as far from 0."""


class RankJury(BaseJury[RankDataset], RankModel):
    """Experts propose a shortlist, and a judge orders it. `fit_rank_jury` makes one.

    A score is the log-odds of a candidate's probability; 30 for a training item; and lower than the whole shortlist's
    for the rest. Without a judge, the scores are those of the best expert.
    """

    registry, _settings_type, _expert_type = ITEMS, RankSettings, RankModel

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.data = self.dataset.data
        self.users, self.items = self.dataset.x.shape

    @staticmethod
    def _stored_dataset(arrays: Arrays, expert: RankModel, settings: RankSettings) -> RankDataset:
        fields: dict[str, Any] = {key: Content.from_arrays(part(arrays, key)) for key in ("content", "user_content")}
        fields |= part(arrays, "data") | {name: f"data.{name}" in arrays for name in FLAGS}
        if events := part(arrays, "events"):
            fields["events"] = Events(**events)
        elif "times" in fields:
            fields["events"] = events_of(fields["train"], fields["times"], expert.users)
        data = Interactions(expert.users, expert.items, **fields)
        return RankDataset(data, settings.evidence_kinds, part(arrays, "alike"))

    def refitted(self, data: Interactions, experts: Sequence[RankModel]) -> RankJury:
        """The same judge over more pairs, and over its experts in their order as trained again on those."""
        check_experts(experts, data, "users", "items")
        if (data.times is None) != (self.data.times is None):
            raise InputError("a refit needs times if the jury had them, and only then")
        return self._over(RankDataset(data, self.settings.evidence_kinds), experts)

    def with_content(self, content: Content) -> RankJury:
        """The same jury for a longer side table, whose further items are cold."""
        experts, data = self._reading(content), replace(self.data, items=len(content), content=content)
        return self._over(RankDataset(data, self.settings.evidence_kinds), experts)

    @property
    def reads_users(self) -> bool:
        """Whether it answers a user with no history by their content."""
        return "user_content" in self.dataset.evidence and not self.note

    def _evaluation(self, row: int) -> RankEvaluation:
        findings, cutoff = self._findings, self.settings.cutoff
        shown = exposure(findings["shown"][row], findings["shares"]) if cutoff else {}
        return RankEvaluation(findings["events"][:, ::2].astype(np.int64), findings["ranks"][row], cutoff, shown)

    @property
    def reliability(self) -> np.ndarray:
        """Cross-fitted on validation data. Rows of a share of the shortlists, its mean probability, the share taken."""
        return np.empty((0, 3)) if self.note else self._findings["reliability"]

    def _rerank(self, queries: Queries, candidates: np.ndarray, columns: Columns) -> Tensor:
        """A line in the log of a candidate's share, and in that of its user's number of items."""
        shares = log_shares(self._rerankers["judge"](queries, candidates, columns), candidates)
        slope, by_activity, shift = self._findings["line"].tolist()
        shifts = torch.from_numpy(by_activity * np.log1p(self.dataset.activity[queries.subjects, None]) + shift)
        return (slope * shares + shifts.float()).clamp(-HELD / 2, HELD / 2)

    def scores(self, users: ArrayLike) -> Tensor:
        if self.note:
            return self.best.scores(users)
        asked = codes("users", users, self.users)
        return self._pipeline.scores(Queries(asked, np.zeros_like(asked)), self._rerank, HELD)

    def probabilities(self, scores: ArrayLike) -> np.ndarray:
        """That its user takes an item with such a score, among as many as validation held. NaN without a judge."""
        chances = scipy.special.expit(np.asarray(scores, np.float32))
        return np.full_like(chances, np.nan) if self.note else chances


def explain_items(jury: RankJury, users: ArrayLike, items: ArrayLike, name: Callable[[int], str] = str) -> list[str]:
    """For each user and item, a line: the user's own items that lead to it most, and the expert that ranks it best."""
    asked, answers = codes("users", users, jury.users), codes("items", items, jury.items)
    if asked.ndim != 1 or asked.shape != answers.shape:
        raise InputError("users and items must be vectors of one length")
    reasons = jury._pipeline.reasons(Queries(asked, np.zeros_like(asked)), answers, name)
    held = jury.dataset.x[asked, answers] if len(asked) and not jury.data.repeats else [0] * len(asked)
    return [
        "Training holds this pair." if known else "; ".join(parts) for known, parts in zip(held, reasons, strict=True)
    ]


class RankJuryFoldIn(RankFoldIn):
    """The experts solve for the newcomers, and the features read their pairs. What the jury knows of items stays."""

    def __init__(self, jury: RankJury) -> None:
        super().__init__(jury, jury.data)
        self._jury = jury
        self.placed = self.placed if jury.note else jury.dataset.eligible

    @cached_property
    def _solvers(self) -> list[Solver]:
        return [solver_for(expert, self._x[:, : expert.items]) for expert in self._jury.experts]

    def model_for(self, histories: Histories, *, is_everyone: bool = False) -> RankJury:
        pairs = zip(self._solvers, self._jury.experts, strict=True)
        experts = [solver(histories.within(expert.items)) for solver, expert in pairs]
        return self._jury._over(self._jury.dataset.asked_by(histories, is_everyone=is_everyone), experts)

    def caught_up(self, later: Events, weights: np.ndarray | None = None) -> RankJury:
        return self.model_for(self._with(later, weights), is_everyone=True)
