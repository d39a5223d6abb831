"""Making an item jury from trained experts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.optimize
import scipy.special
import torch
from torch import Tensor

from geoselect.jury.items.bench import Bench, Hearing
from geoselect.jury.items.evidence import Witness, alike
from geoselect.jury.items.jury import RankJury, check_experts, log_odds, log_shares
from geoselect.jury.judge import FOLDS, Cases, Judge, fit_judge, ordering_loss
from geoselect.kernels.cpu.ranks import item_places
from geoselect.rank.evaluation import RankEvaluation, shares_of_users
from geoselect.rank.interactions import Interactions
from geoselect.rank.model import RankModel
from geoselect.rank.recipes import expert_values
from geoselect.rank.settings import RankSettings
from geoselect.rank.training import RankTraining
from geoselect.ranking import Known, best, chunks

LEAST_USERS = 50
"""With fewer users in the validation pairs, no judge is fitted."""
_MOST_CANDIDATES = 2_000_000
"""The judge learns from a sample of the validation users, if their shortlists hold more than this."""
_BINS = np.array([0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5])


class _Tally:
    """The validation pairs' ranks, and how often each item is shown: a row for each expert, and then the jury's."""

    def __init__(self, data: Interactions, bench: Bench, cutoff: int | None) -> None:
        self._bench, self._cutoff, self._items = bench, cutoff, data.valid[:, 1]
        self._held_out = Known(data.valid[:, 0], np.arange(len(data.valid)))
        self.ranks = np.full((len(bench.experts) + 1, len(data.valid)), np.inf)
        self.shown = np.zeros((len(self.ranks), data.items if cutoff else 0), np.int32)

    def hearings(self, users: np.ndarray) -> Iterator[tuple[slice, Hearing]]:
        """Counts the experts on the way."""
        for piece in chunks(len(users), self._bench.witness.x.shape[1], None):
            hearing = self._bench.hear(users[piece])
            for row, scores in enumerate(hearing.scores):
                self.count(row, users[piece], scores)
            yield piece, hearing

    def count(self, row: int, users: np.ndarray, scores: Tensor, *, shown: bool = True) -> None:
        scores.numpy()[self._bench.witness.x[users].tocoo().coords] = -np.inf
        rows, pairs = self._held_out.pairs(users)
        self.ranks[row, pairs] = item_places(scores.numpy(), rows, self._items[pairs])
        if shown:
            self._show(row, best(scores, self._cutoff)[0] if self._cutoff else rows[:0])

    def _show(self, row: int, items: np.ndarray) -> None:
        np.add.at(self.shown[row], items[items >= 0], 1)

    def reorder(self, users: np.ndarray, ordered: np.ndarray) -> None:
        """Rank the pairs that are on the users' shortlists by those in their final order."""
        rows, pairs = self._held_out.pairs(users)
        listed, places = np.nonzero(ordered[rows] == self._items[pairs, None])
        self.ranks[-1, pairs[listed]] = places + 1
        self._show(-1, ordered[:, : self._cutoff or 0])


def train_rank_jury(data: Interactions, settings: RankSettings | None = None) -> RankJury:
    """Train the experts one after another with the defaults that suit the data, and fit their jury."""
    settings = settings or RankSettings(model="jury")
    experts = [RankTraining(data, RankSettings(**own)).fit() for own in expert_values(_given(settings), *data._sizes)]
    return fit_rank_jury(data, experts, settings)


def _given(settings: RankSettings) -> dict[str, Any]:
    """What the caller chose. pydantic marks `pool`, `k` and all stored values as set, so those count if changed."""
    plain, named = dict(RankSettings()), settings.model_fields_set
    named = set() if named >= plain.keys() else named - {"pool", "k"}
    return {name: value for name, value in settings if name in plain and (name in named or value != plain[name])}


def fit_rank_jury(data: Interactions, experts: Sequence[RankModel], settings: RankSettings | None = None) -> RankJury:
    """Fit a judge and a probability on `data.valid`, over experts that were trained on `data.train`."""
    check_experts(experts, data)
    settings = settings or RankSettings(model="jury")
    bench = Bench(experts, Witness(data, alike(data), settings._evidence), settings.shortlist)
    tally, judge = _Tally(data, bench, settings.cutoff), None
    findings = {"valid": data.valid.astype(np.int32), "shares": shares_of_users(data.train, data.items)}
    findings |= {"ranks": tally.ranks, "shown": tally.shown, "best": np.zeros(1, np.int64)}
    rest = np.random.default_rng([settings.seed, 1]).permutation(np.unique(data.valid[:, 0]))
    if len(rest) >= LEAST_USERS:
        chosen, rest = np.split(rest, [_MOST_CANDIDATES // settings.shortlist])
        judge, found = _fit_order(data, bench, tally, chosen, settings.seed)
        findings |= found
    jury = RankJury(data, settings, bench, judge, findings)
    for piece, hearing in tally.hearings(rest):
        if judge:
            tally.count(-1, rest[piece], jury._judged(judge, rest[piece], hearing))
    if len(data.valid):
        *own, judged = (RankEvaluation(data.valid, ranks).metrics["map"] for ranks in tally.ranks)
        findings["best"][0], judge = np.argmax(own), judge if judged > max(own) else None
    return RankJury(data, settings, bench, judge, findings)


def _fit_order(
    data: Interactions, bench: Bench, tally: _Tally, users: np.ndarray, seed: int
) -> tuple[Judge | None, dict[str, np.ndarray]]:
    """A shortlist is made without a look at the validation pairs, and their items are never added to it."""
    features, shortlists = [], []
    for piece, hearing in tally.hearings(users):
        features.append(hearing.features.half())
        shortlists.append(hearing.candidates)
        tally.count(-1, users[piece], hearing.merged(torch.zeros(hearing.candidates.shape)), shown=False)
    candidates, activity = np.concatenate(shortlists), bench.witness.activity[users]
    listed = candidates >= 0
    taken = np.isin(users[:, None] * data.items + candidates, data.valid @ [data.items, 1]) & listed
    if not taken.any():
        return None, {}
    # As in training, a user with n items weighs about sqrt(n).
    weight = (activity[:, None] + 1.0) ** -0.5
    weights = torch.from_numpy(np.where(taken, 1, -1) * listed * weight / weight.mean()).float()
    groups, folds = torch.zeros(len(users), dtype=torch.int64), torch.arange(len(users)) % FOLDS
    cases = Cases(torch.cat(features), groups, folds, weights)
    del features
    judge, scores = fit_judge(cases, 1, ordering_loss(cases), seed)
    shares = log_shares(scores, candidates)
    order = np.lexsort((candidates, np.where(listed, -shares.numpy(), np.inf)))
    tally.reorder(users, np.take_along_axis(candidates, order, 1))
    line = _calibrated(shares.numpy()[listed], activity.repeat(listed.sum(1)), taken[listed])
    chances = log_odds(shares, activity, line).sigmoid().numpy()[listed]
    return judge, {"line": line, "reliability": _reliability(chances, taken[listed])}


def _calibrated(shares: np.ndarray, activity: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """The line of `log_odds`, by logistic regression."""
    x = np.stack([shares, np.log1p(activity), np.ones(len(shares))])

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        odds = line @ x
        return (np.logaddexp(0, odds).sum() - odds @ taken) / taken.sum(), x @ (
            scipy.special.expit(odds) - taken
        ) / taken.sum()

    # A slope above 0 keeps the order, and bounds keep a perfect split from giving certainty.
    return scipy.optimize.minimize(loss, np.array([1.0, 1.0, -2.0]), jac=True, bounds=[(0.05, 2), (-2, 2), (-20, 10)]).x


def _reliability(chances: np.ndarray, taken: np.ndarray) -> np.ndarray:
    bins = np.digitize(chances, _BINS)
    return np.array([[own.mean(), chances[own].mean(), taken[own].mean()] for own in bins == np.unique(bins)[:, None]])
