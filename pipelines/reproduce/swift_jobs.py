"""Four jobs on scarce data, each with a cost that knows something. A draw of one is fitted, and scores the fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pipelines.base.errors import UserError
from pipelines.tasks.tensor.classes import Classifier, code_classes, features
from pipelines.tasks.tensor.corpus import Baskets, Corpus
from pipelines.tasks.tensor.costs import text_vectors
from swift import Cost, Factorisation, SparseTensor, as_tensor, embedding_cost, line_cost, matrix_cost
from swift.agreement import match_scores
from swift.context import context_vectors

CONTEXT, WORDS, TUNING_ARTICLES = 700, 2000, 600
HOURS, TRIPS = 168, 1000
UNIFORM_SHARE = 0.05
PENALTY = 0.02


class Draw(Protocol):
    @property
    def tensor(self) -> SparseTensor: ...
    @property
    def rank(self) -> int: ...
    def costs(self) -> Sequence[Cost | None]: ...
    def score(self, model: Factorisation) -> float: ...


@dataclass(frozen=True)
class Titles:
    """Title x word. The first `trained` titles train a classifier, and the others test it."""

    counts: SparseTensor
    trained: int
    classes: np.ndarray
    vectors: np.ndarray
    rank: int = 10

    @property
    def tensor(self) -> SparseTensor:
        own = self.counts.indices[:, 0] < self.trained
        return SparseTensor(self.counts.indices[own], self.counts.values[own], (self.trained, len(self.vectors)))

    def costs(self) -> Sequence[Cost | None]:
        return None, embedding_cost(self.vectors)

    def accuracy(self, inputs: np.ndarray, c: float = PENALTY, *, standardise: bool = True) -> float:
        count = self.trained
        classifier = Classifier.fit(inputs[:count], self.classes[:count], c, standardise=standardise)
        return float(np.mean(classifier.probabilities(inputs[count:]).argmax(axis=1) == self.classes[count:]))

    def score(self, model: Factorisation) -> float:
        return self.accuracy(features(model.project(self.counts)))

    def unfactorised(self, c: float) -> float:
        """The accuracy from the mean direction of a title's words."""
        sums = np.zeros((self.counts.shape[0], self.vectors.shape[1]))
        np.add.at(sums, self.counts.indices[:, 0], self.vectors[self.counts.indices[:, 1]])
        return self.accuracy(sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-9), c, standardise=False)


def title_draws(
    corpus: Corpus, trained: int, tuning: int, reported: int, *, learned: bool = True, encoder: str | None = None
) -> tuple[list[Titles], list[Titles]]:
    """The context, the draws for tuning and the reported draws share no article. The context chooses the words.

    Their vectors are `learned` from the context, or an `encoder`'s, or both.
    """
    articles, random = corpus.content, np.random.default_rng(0)
    if corpus.classes is None or not isinstance(articles, Baskets) or articles.samples < CONTEXT + 2 * TUNING_ARTICLES:
        raise UserError("The BBC articles must all be there, in a folder for each class; give the publisher's archive.")
    classes, _ = code_classes(corpus.classes, None)
    titles = articles.tokens[0][np.searchsorted(articles.owners, np.arange(articles.samples))]
    context, *pools = np.split(random.permutation(articles.samples), [CONTEXT, CONTEXT + TUNING_ARTICLES])
    words = articles.vocabulary(context, WORDS)[0]
    vectors = context_vectors((articles.counts(0) - titles)[context][:, words])
    if encoder:
        vectors = text_vectors(corpus.labels[1].take(words).to_pylist(), encoder, vectors if learned else None)

    def drawn(pool: np.ndarray, count: int) -> list[Titles]:
        orders = [random.permutation(pool) for _ in range(count)]
        return [Titles(as_tensor(titles[order][:, words]), trained, classes[order], vectors) for order in orders]

    return drawn(pools[0], tuning), drawn(pools[1], reported)


@dataclass(frozen=True)
class Trips:
    """Zone x zone x hour: a few trips of one week, and all its other trips."""

    tensor: SparseTensor
    held: SparseTensor
    rank: int = 5

    def costs(self) -> Sequence[Cost | None]:
        return None, None, line_cost(np.arange(self.tensor.shape[2]), reach=12)

    def score(self, model: Factorisation) -> float:
        """Nats that a held-out trip gains over a uniform guess."""
        cells = np.indices(model.shape).reshape(len(model.shape), -1).T
        rates = model.predict(cells).reshape(model.shape)
        odds = (1 - UNIFORM_SHARE) * rates[tuple(self.held.indices.T)] / rates.mean() + UNIFORM_SHARE
        return float(np.average(np.log(odds), weights=self.held.values))


def trip_draws(taxi: SparseTensor, tuning: int, reported: int) -> tuple[list[Trips], list[Trips]]:
    """A week for each draw."""
    if taxi.order != 3 or taxi.shape[2] < HOURS * (tuning + reported):
        raise UserError(f"nyc-taxi must be zone x zone x hour for {tuning + reported} weeks; give the whole set.")
    draws, shape = [], (*taxi.shape[:2], HOURS)
    for week in range(tuning + reported):
        own = taxi.indices[:, 2] // HOURS == week
        cells, trips = taxi.indices[own] - [0, 0, week * HOURS], taxi.values[own].astype(np.int64)
        kept = np.random.default_rng(week).multivariate_hypergeometric(trips, TRIPS)
        draws.append(Trips(SparseTensor(cells, kept, shape), SparseTensor(cells, trips - kept, shape)))
    return draws[:tuning], draws[tuning:]


@dataclass(frozen=True)
class Bumps:
    """Sample x channel x time, from planted factors."""

    tensor: SparseTensor
    planted: Sequence[np.ndarray]
    rank: int = 4

    def costs(self) -> Sequence[Cost | None]:
        times = np.arange(self.tensor.shape[2])
        return None, None, matrix_cost(np.minimum(((times[:, None] - times) / 12) ** 2, 1))

    def score(self, model: Factorisation) -> float:
        return float(match_scores(self.planted, model.factors).mean())


def bump_draw(seed: int, shift: int = 4) -> Bumps:
    """60 samples of 20 counts. Each component is a narrow bump in time, and a sample's counts all move alike."""
    random, shape, rank = np.random.default_rng(seed), (60, 12, 100), Bumps.rank
    weights, channels = random.dirichlet([0.5] * rank, shape[0]), random.dirichlet([0.3] * shape[1], rank).T
    bumps = np.exp(-0.5 * ((np.arange(shape[2])[:, None] - 20 * np.arange(1, rank + 1)) / 1.5) ** 2)
    rates = np.einsum("ir,jr,kr->ijk", weights, channels, bumps / bumps.sum(axis=0))
    moved = [np.roll(rate, random.integers(-shift, shift + 1), axis=1) for rate in rates]
    counts = [random.multinomial(20, rate.ravel()).reshape(rate.shape) for rate in moved]
    return Bumps(as_tensor(np.array(counts)), (weights, channels, bumps))
