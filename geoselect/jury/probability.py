"""One probability for a triple, whichever end it was asked from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.special
import torch
from torch import Tensor

from geoselect.jury.evidence import Witness
from geoselect.jury.judge import FOLDS, Cases, Judge, fit_judge, verdict_loss
from geoselect.jury.kernels.hearing import Heard
from geoselect.link.graph import both_directions
from geoselect.link.scorer import LinkScorer

BINS = 10
PLAUSIBLE = 32
"""A wrong answer is plausible if it is among this many best wrong ones to its query."""
MOST_TRUE = 8000
"""The probability is fitted on a sample of the validation triples, if there are more."""
_WRONG_ANSWERS = 6
CERTAIN = 20.0
"""The log-odds of a training triple. Minus this is for an entity or relation that training lacks, or a barred loop."""
_SUREST = 15.0
_SHARING = 16
"""So many triples of one query share a walk."""
_AT_ONCE = 2048
_DRAWS = 4
"""Random answers for each true triple."""
_MOST_FAR, _OTHER_RELATION, _GIVEN = 3.0, 0.1, 6.0
"""The weights of random answers, random relations and given false triples. The true and the shortlisted have 1 each."""


def reliability(probabilities: np.ndarray, true: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """For each tenth of the scale that occurs: its share of the triples, their mean probability, the share true."""
    bins, weights = (
        (probabilities * BINS).astype(int).clip(max=BINS - 1),
        np.ones(len(true)) if weights is None else weights,
    )
    mass, said, right = (np.bincount(bins, weights * each, BINS) for each in (1, probabilities, true))
    return np.stack([mass / mass.sum(), said / mass.clip(1e-12), right / mass.clip(1e-12)], 1)[mass > 0]


def classify(true: np.ndarray, false: np.ndarray) -> dict[str, float]:
    """`accuracy`, `f1` and `calibration_error` from the probabilities of true and false triples, cut at one half.

    The last is the mean gap between probability and truth over ten equal bins. As the probability starts from even
    odds, both kinds weigh the same in it whatever their numbers.
    """
    found, mistaken = int((true > 0.5).sum()), int((false > 0.5).sum())
    labels = np.arange(len(true) + len(false)) < len(true)
    share, said, right = reliability(
        np.concatenate([true, false]), labels, 1 / np.where(labels, len(true), len(false))
    ).T
    return {
        "accuracy": (found + len(false) - mistaken) / len(labels),
        "f1": 2 * found / (found + mistaken + len(true)),
        "calibration_error": float(share @ np.abs(said - right)),
    }


@dataclass(frozen=True)
class Assessor:
    """Weighs a triple alone, with no rivals, so it costs no pass over all entities."""

    experts: Sequence[LinkScorer]
    witness: Witness
    judge: Judge | None = None

    def turned(self, triples: np.ndarray) -> np.ndarray:
        """Each triple as asked from the end that has the fewer answers, where rules have the most to say."""
        relations, back = triples[:, 1], self.witness.reciprocal[triples[:, 1]]
        mine, other = self.witness.askers[relations], self.witness.askers[back]
        turn = (other > mine) | ((other == mine) & (back < relations))
        return np.where(turn[:, None], np.stack([triples[:, 2], back, triples[:, 0]], 1), triples)

    def features(self, turned: np.ndarray) -> Tensor:
        """[n, 1, F]"""
        order, pieces = np.lexsort((turned[:, 0], turned[:, 1])), []
        for some in np.split(turned[order], range(_AT_ONCE, len(turned), _AT_ONCE)):
            keys = some[:, 1] * len(self.witness.degree) + some[:, 0]
            places = (np.arange(len(some)) - np.searchsorted(keys, keys)) % _SHARING
            rows = np.cumsum(places == 0) - 1
            listed = np.full((rows[-1] + 1, places.max() + 1), -1)
            listed[rows, places] = some[:, 2]
            heard = self.witness.of(some[places == 0], listed)
            said = self.witness.features(some, Heard(*(each[rows, places, None] for each in heard)))
            scores = [each for expert in self.experts for each in self._both_ways(expert, some)]
            pieces.append(torch.cat([torch.stack(scores, -1).clamp_min(-100), torch.from_numpy(said)], -1))
        return torch.cat(pieces)[np.argsort(order)]

    def _both_ways(self, expert: LinkScorer, triples: np.ndarray) -> list[Tensor]:
        heads, relations, tails = triples.T
        ways = (heads, relations, tails[:, None]), (tails, self.witness.reciprocal[relations], heads[:, None])
        return [expert.pair_scores(*way).float().cpu() for way in ways]

    def conceivable(self, triples: np.ndarray) -> np.ndarray:
        witness, (heads, relations, tails) = self.witness, triples.T
        seen = (witness.degree[heads] > 0) & (witness.degree[tails] > 0) & (witness.triples[relations] > 0)
        return seen & ((heads != tails) | (witness.loops[relations] > 0))

    def scores(self, triples: np.ndarray) -> np.ndarray:
        """Log-odds; or without a judge, the first expert's mean score over both directions."""
        found = np.empty(len(triples), np.float32)
        for start in range(0, len(triples), _AT_ONCE):
            turned = self.turned(triples[start : start + _AT_ONCE])
            if self.judge is None:
                own = torch.add(*self._both_ways(self.experts[0], turned)) / 2
            else:
                own = self.judge(self.features(turned), torch.from_numpy(turned[:, 1].copy()))
            found[start : start + _AT_ONCE] = own[:, 0]
        if self.judge is None:
            return found
        found = np.where(self.conceivable(triples), found.clip(-_SUREST, _SUREST), -CERTAIN)
        return np.where(self.witness.holds(triples), CERTAIN, found).astype(np.float32)


def wrong_answers(asked: np.ndarray, candidates: np.ndarray, scores: np.ndarray, seed: int) -> np.ndarray:
    """Rows of a triple and its place among the query's wrong candidates, which are those with finite scores.

    They are drawn evenly. Drawn by their scores, they would teach that a high score is a sign of a false triple.
    """
    order, count = np.argsort(-scores, kind="stable"), np.isfinite(scores).sum(1, keepdims=True)
    places = (count * np.random.default_rng([seed, 4]).random((len(asked), _WRONG_ANSWERS))).astype(int)
    drawn = np.take_along_axis(candidates, np.take_along_axis(order, places, 1), 1)
    rows = np.column_stack([asked[:, :2].repeat(_WRONG_ANSWERS, 0), drawn.ravel(), places.ravel()])
    return rows[(places < count).ravel()]


def fit_assessor(
    blank: Assessor, true: np.ndarray, wrong: np.ndarray, unasked: np.ndarray, given: np.ndarray, seed: int
) -> tuple[Assessor, Mapping[str, np.ndarray]]:
    """Fit on held-out `true` triples against false ones. Also gives its cross-fitted reliability.

    Those are `wrong_answers`, answers to `unasked` queries, random changes of the true ones, and any `given` as known
    to be false. The scale is set against the given ones or, without them, against the plausible wrong answers.
    """
    random, witness = np.random.default_rng([seed, 2]), blank.witness
    far, other, seen = (
        both_directions(true, witness.edges.relations).repeat(_DRAWS // 2, 0),
        true.copy(),
        np.flatnonzero(witness.degree),
    )
    far[:, 2], other[:, 1] = random.choice(seen, len(far)), random.integers(len(witness.reciprocal), size=len(other))
    near = wrong[:, 3] < PLAUSIBLE
    parts = true, given, wrong[near, :3], wrong[~near, :3], unasked, far, other
    triples, kinds = blank.turned(np.concatenate(parts)), np.repeat(np.arange(len(parts)), list(map(len, parts)))
    keys = np.unique(triples, axis=0, return_inverse=True)[1].ravel()
    # That an entity is missing from training says that it is in held-out data, which is no knowledge of the world.
    usable = blank.conceivable(triples) & ~witness.holds(triples) & ((kinds == 0) | ~np.isin(keys, keys[kinds == 0]))
    triples, kinds = triples[usable], kinds[usable]
    sizes = np.bincount(kinds, minlength=len(parts))
    standard = 1 if sizes[1] else 2
    if not sizes[0] or not sizes[standard]:
        return blank, {}
    # Some true triples lie far from any shortlist. Unless false ones outweigh them there, being far would look true.
    outside = min(_MOST_FAR, len(seen) / (wrong[:, 3].max(initial=0) + 1))
    shares = np.array([-1, _GIVEN, *sizes[2:5] / max(sizes[2:5].sum(), 1), outside, _OTHER_RELATION])
    weights = torch.tensor(-shares * len(triples) / sizes.clip(1) / 2, dtype=torch.float32)[kinds, None]
    folds = torch.from_numpy(random.permutation(len(witness.degree))[triples[:, 0]] % FOLDS)
    cases = Cases(blank.features(triples), torch.from_numpy(triples[:, 1].copy()), folds, weights)
    judge, scores = fit_judge(cases, len(witness.reciprocal), verdict_loss(cases), seed)
    even = (kinds == 0) / sizes[0] - (kinds == standard) / sizes[standard]
    chances = scipy.special.expit(judge.calibrate(scores[:, 0].double().numpy(), even))
    findings = {"reliability": reliability(chances, even > 0, np.abs(even)), "false_triples": sizes[1:2]}
    return Assessor(blank.experts, witness, judge), findings
