"""Making an item jury from trained experts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy.special
import torch

from geoselect.content import HIDDEN_SHARE
from geoselect.rank.evaluation import RankEvaluation, shares_of_users
from geoselect.rank.interactions import Interactions
from geoselect.rank.model import RankModel
from geoselect.rank.settings import RankSettings
from geoselect.rank.training import RankTraining
from geoselect.retrieval.calibration import fit_chances, reliability
from geoselect.retrieval.fitting import JuryFit
from geoselect.retrieval.jury import check_experts
from geoselect.retrieval.pipeline import Pipeline
from geoselect.retrieval.rank.dataset import RankDataset
from geoselect.retrieval.rank.jury import RankJury
from geoselect.retrieval.reranker import log_shares
from geoselect.retrieval.stages import Results, joined, run_stages

_BINS = (0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5)


def train_rank_jury(data: Interactions, settings: RankSettings | None = None) -> RankJury:
    """Train the experts one after another with the defaults that suit the data, and fit their jury."""
    settings = settings or RankSettings(model="jury")
    experts = [RankTraining(data, expert).fit() for expert in settings.members(data.size)]
    return fit_rank_jury(data, experts, settings)


def fit_rank_jury(data: Interactions, experts: Sequence[RankModel], settings: RankSettings | None = None) -> RankJury:
    """Fit a judge and a probability on `data.valid`, over experts that were trained on `data.train`."""
    fit = RankJuryFit(data, experts, settings or RankSettings(model="jury"))
    return fit.finish(run_stages(fit.stages))


class RankJuryFit(JuryFit):
    """`fit_rank_jury` in stages."""

    queries_per_unit, filtered, asks_hidden = 1, False, False

    def __init__(self, data: Interactions, experts: Sequence[RankModel], settings: RankSettings) -> None:
        check_experts(experts, data, "users", "items")
        super().__init__(settings, np.insert(data.valid, 1, 0, 1), data.valid[:, 0], 1)
        self._data = data
        self._experts = experts
        self._activity = np.bincount(data.train[:, 0], minlength=data.users)
        contents = sum(content is not None for content in (data.content, data.user_content))
        is_used = contents and "content" in settings.evidence_kinds
        self._add_stages(hidden_events=round(HIDDEN_SHARE * contents * len(data.valid)) if is_used else None)

    @cached_property
    def _dataset(self) -> RankDataset:
        return RankDataset(self._data, self._settings.evidence_kinds)

    def _pipeline(self, results: Results) -> Pipeline[RankDataset]:
        return Pipeline(RankJury.registry, self._dataset, self._experts, self._settings.shortlist)

    def _quality(self, events: np.ndarray, ranks: np.ndarray) -> float:
        return RankEvaluation(events[:, ::2], ranks).metrics["map"]

    def _features(self, shard: int, results: Results) -> dict[str, np.ndarray]:
        """As in training, a user with n items weighs about sqrt(n).

        After a moment all weigh the same, or the few who then take hundreds would decide what the judge learns.
        """
        lists, weights = super()._features(shard, results), (self._activity + np.float32(1)) ** -0.5
        if self._data.asked_at_the_end:
            weights = 1 / np.bincount(self._events[:, 0]).clip(1)
        lists["labels"] *= weights[lists["subjects"], None] / weights[np.unique(self._events[:, 0])].mean()
        return lists

    def finish(self, results: Results) -> RankJury:
        rerankers, findings = self._validated(results, len(self._experts))
        shards, items = results.get("features", ()), self._data.items
        tops = list(joined(shards, "tops", 1)) if shards else []
        if (scores := self._held_out(results)) is not None:
            candidates, counted = joined(shards, "candidates"), joined(shards, "labels") != 0
            shares, listed = log_shares(torch.from_numpy(scores), candidates).numpy(), candidates >= 0
            order = np.argsort(np.where(listed, -scores, np.inf), kind="stable")
            tops.append(np.take_along_axis(candidates, order[:, : self._settings.cutoff or 0], 1))
            activity = self._activity[joined(shards, "subjects")].repeat(counted.sum(1))
            findings |= _calibrated(shares[counted], activity, joined(shards, "labels")[counted] > 0)
        if self._settings.cutoff:
            findings["shown"] = np.array([np.bincount(top[top >= 0], minlength=items) for top in tops], np.int32)
            findings["shares"] = shares_of_users(self._data.train, items)
        return RankJury(self._pipeline(results), self._settings, rerankers, findings)


def _calibrated(shares: np.ndarray, activity: np.ndarray, taken: np.ndarray) -> dict[str, np.ndarray]:
    """The `line` of `RankJury._rerank` by logistic regression, and its `reliability`."""
    x = np.stack([shares, np.log1p(activity), np.ones(len(shares))], 1)
    # A slope above 0 keeps the order, and bounds keep a perfect split from giving certainty.
    bounds = [(0.05, 2), (-2, 2), (-20, 10)]
    line = fit_chances(lambda line: (torch.from_numpy(x) @ line).sigmoid(), taken, [1, 1, -2], bounds)
    return {"line": line, "reliability": reliability(scipy.special.expit(x @ line), taken, edges=_BINS)}
