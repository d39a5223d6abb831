"""Triple classification: one score for a triple, whichever end it was asked from.

The score is the log-odds of a true fact against a plausible false one, if both were equally likely beforehand.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.special
import torch

from geoselect.link.graph import both_directions
from geoselect.retrieval.calibration import fit_chances, reliability
from geoselect.retrieval.fitting import are_events
from geoselect.retrieval.interfaces import Columns, Queries
from geoselect.retrieval.link.dataset import LinkDataset
from geoselect.retrieval.link.experts import proposals
from geoselect.retrieval.pipeline import Pipeline
from geoselect.retrieval.reranker import Reranker, feature_shard, fit_fold, pointwise_loss, stacked
from geoselect.retrieval.stages import Arrays, joined

CERTAIN = 20.0
"""The score of a training triple. Minus this is for one that is not `conceivable`."""
_SUREST = 15.0
_AT_ONCE = 2048
_TRUE, _GIVEN, _PLAUSIBLE, _UNLIKELY, _UNASKED, _RANDOM, _OTHER_RELATION = range(7)
"""The kinds of example. `examples` says what they are."""
_MOST_PLAUSIBLE = 32
"""A wrong answer is plausible if it is among this many best wrong ones to its query."""
_WRONG_ANSWERS, _RANDOM_ANSWERS = 6, 2
"""For each end of a true triple."""
_GIVEN_WEIGHT, _MOST_RANDOM_WEIGHT, _OTHER_RELATION_WEIGHT = 6.0, 3.0, 0.1
"""The true triples together weigh 1, and so do the false ones from shortlists."""


def classify(true: np.ndarray, false: np.ndarray) -> dict[str, float]:
    """`accuracy`, `f1` and `calibration_error` from the scores of true and false triples, cut at even odds.

    The last is the mean gap between chance and truth over ten equal bins, where both kinds weigh the same.
    """
    hits, mistakes = int((true > 0).sum()), int((false > 0).sum())
    labels = np.arange(len(true) + len(false)) < len(true)
    chances = scipy.special.expit(np.concatenate([true, false]))
    share, said, right = reliability(chances, labels, 1 / np.where(labels, len(true), len(false))).T
    return {
        "accuracy": (hits + len(false) - mistakes) / len(labels),
        "f1": 2 * hits / (hits + mistakes + len(true)),
        "calibration_error": float(share @ np.abs(said - right)),
    }


@dataclass(frozen=True)
class TripleClassifier:
    pipeline: Pipeline[LinkDataset]
    reranker: Reranker | None = None

    def _columns(self, triples: np.ndarray) -> Iterator[tuple[Queries, np.ndarray, Columns]]:
        for start in range(0, len(triples), _AT_ONCE):
            turned = self.pipeline.dataset.turned(triples[start : start + _AT_ONCE])
            queries, answers = Queries.of(turned), turned[:, 2:]
            yield queries, answers, self.pipeline.columns(queries, answers)

    def scores(self, triples: np.ndarray, *, held_out: bool = False) -> np.ndarray:
        """Without a re-ranker, the first expert's mean score over both directions. `held_out` is as in `Reranker`."""
        dataset, parts = self.pipeline.dataset, list[Any]([np.empty((0, 1), np.float32)])
        if self.reranker is None:
            parts += [(each["pairs.0_score"] + each["pairs.0_reversed"]) / 2 for *_, each in self._columns(triples)]
            return np.concatenate(parts)[:, 0]
        parts += [self.reranker(*batch, held_out=held_out) for batch in self._columns(triples)]
        scores = np.where(
            dataset.conceivable(*triples.T), np.concatenate(parts)[:, 0].clip(-_SUREST, _SUREST), -CERTAIN
        )
        return np.where(dataset.holds(triples), CERTAIN, scores).astype(np.float32)

    def examples(
        self, true: np.ndarray, given: np.ndarray, wrong: np.ndarray, streams: Mapping[int, np.random.Generator]
    ) -> dict[str, np.ndarray]:
        """A `feature_shard` with the `kinds` of its examples, or nothing if there are none.

        `true` are validation triples. `wrong` [2n, S] are the wrong candidates for them in `both_directions`, the best
        first and then -1. Those are drawn evenly: drawn by their scores, they would teach that a high score is a sign
        of a false triple. The other false ones are those `given`, answers to training's own queries, which need not
        lack any, and random changes of the true ones.
        """
        dataset, graph = self.pipeline.dataset, self.pipeline.dataset.graph
        events, sampled = both_directions(true, graph.relations), streams[5].integers(len(graph.train), size=len(true))
        places = ((wrong >= 0).sum(1, keepdims=True) * streams[4].random((len(events), _WRONG_ANSWERS))).astype(int)
        drawn, near = Queries.of(events).events(np.take_along_axis(wrong, places, 1)), places < _MOST_PLAUSIBLE
        answered = both_directions(graph.train[sampled], graph.relations)
        unasked = streams[5].permutation(proposals(self.pipeline, Queries.of(answered[np.argsort(answered[:, 1])])))
        far, other = events.repeat(_RANDOM_ANSWERS, 0), true.copy()
        far[:, 2] = streams[2].choice(np.flatnonzero(dataset.popularity), len(far))
        other[:, 1] = streams[2].integers(dataset.relations, size=len(other))
        parts = true, given, drawn[near], drawn[~near], unasked[: 6 * len(true)], far, other
        triples, kinds = np.concatenate(parts), np.repeat(np.arange(len(parts)), list(map(len, parts)))
        # That an entity is missing from training says that it is in held-out data, which is no knowledge of the world.
        usable = (triples[:, 2] >= 0) & dataset.conceivable(*triples.T) & ~dataset.holds(triples)
        valid = are_events(dataset, Queries.of(triples), triples[:, 2:], both_directions(graph.valid, graph.relations))
        usable &= (kinds == _TRUE) | ~valid[:, 0]
        implied = are_events(dataset, Queries.of(triples), triples[:, 2:], dataset.implied)
        kinds[implied[:, 0] & (kinds != _GIVEN)] = _TRUE
        turned, kinds = dataset.turned(triples[usable]), kinds[usable]
        if not len(turned):
            return {}
        order, features = np.lexsort((turned[:, 0], turned[:, 1])), []
        for _, answers, columns in self._columns(turned[order]):
            features.append(stacked(columns, list(columns), answers.shape))
        labels = np.where(kinds[:, None] == _TRUE, 1, -1)
        shard = feature_shard(Queries.of(turned), list(columns), torch.cat(features)[np.argsort(order)], labels)
        return shard | {"kinds": kinds, "depth": places.max(keepdims=True) + 1}


def streams_of(seed: int, shard: int = 0) -> dict[int, np.random.Generator]:
    """For `examples`. A single model's classifier is fitted at each use, so its answers rest on these very draws."""
    return {number: np.random.default_rng([seed, number, shard]) for number in (2, 4, 5)}


def _standard(shards: Sequence[Arrays]) -> tuple[np.ndarray, np.ndarray, int]:
    """The examples' kinds, the number of each, and the kind that sets the scale."""
    kinds = joined(shards, "kinds") if shards else np.empty(0, int)
    sizes = np.bincount(kinds, minlength=_OTHER_RELATION + 1)
    return kinds, sizes, _GIVEN if sizes[_GIVEN] else _PLAUSIBLE


def fit_classifier_fold(
    shards: Sequence[Arrays], dataset: LinkDataset, fold: int, seed: int, random: torch.Generator | None = None
) -> dict[str, np.ndarray]:
    """As `fit_fold`, on `examples`. Empty without both true ones and false ones of the standard."""
    kinds, sizes, standard = _standard(shards)
    if not sizes[_TRUE] or not sizes[standard]:
        return {}
    # Some true triples lie far from any shortlist. Unless false ones outweigh them there, being far would look true.
    far = min(np.count_nonzero(dataset.popularity) / joined(shards, "depth").max(), _MOST_RANDOM_WEIGHT)
    listed = sizes[_PLAUSIBLE:_RANDOM] / max(sizes[_PLAUSIBLE:_RANDOM].sum(), 1)
    weights = np.array([1, _GIVEN_WEIGHT, *listed, far, _OTHER_RELATION_WEIGHT]) * len(kinds) / sizes.clip(1) / 2
    weighted = [
        {**shard, "labels": shard["labels"] * weights[shard["kinds"], None].astype(np.float32)} for shard in shards
    ]
    return fit_fold(weighted, dataset.relations, pointwise_loss, fold, seed, random)


def scaled_reranker(shards: Sequence[Arrays], folds: Sequence[Arrays]) -> tuple[Reranker, np.ndarray]:
    """The folds' members, with Platt's scaling of their held-out scores; and the number of given false triples."""
    (kinds, sizes, standard), reranker = _standard(shards), Reranker.from_arrays(*folds)
    counted = (kinds == _TRUE) | (kinds == standard)
    scores = torch.from_numpy(np.sum([fold["held_out"] for fold in folds], 0, float)[counted, 0])
    # A slope above 0 keeps the order, and one that is bounded keeps a perfect split from giving certainty.
    bounds, kinds = [(0.05, 2), (-20, 20)], kinds[counted]
    line = fit_chances(
        lambda line: (line[0] * scores + line[1]).sigmoid(), kinds == _TRUE, [1, 0], bounds, 1 / sizes[kinds]
    )
    reranker.line = torch.tensor(line, dtype=torch.float32)
    return reranker, sizes[[_GIVEN]]
