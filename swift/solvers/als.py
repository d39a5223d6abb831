"""The four baselines that minimise squared error. Their loss is a share of `|X|^2`."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import scipy.sparse
from scipy.special import log_softmax, softmax

from swift.costs import Cost, nearest
from swift.errors import SwiftError
from swift.kernels.cpu.sparse_products import Term
from swift.solvers.alternating import Alternating, rescale
from swift.solvers.base import Problem

SIMILAR = 10
"""The neighbours that `similarity-cp` ties each index to."""
RIDGE = 0.01
"""The weight of `supervised-cp`'s penalty on its coefficients."""


def _solve(gram: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`right / gram`, by the pseudo-inverse where a rank beyond the data's makes `gram` singular."""
    lengths = np.sqrt(np.diag(gram))
    lengths[lengths == 0] = 1
    values, vectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
    kept = values > 1e-12 * values[-1]
    vectors = vectors[:, kept] / lengths[:, None]
    return right @ ((vectors / values[kept]) @ vectors.T)


class Als(Alternating):
    """CP-ALS: `|X - Xh|^2` by exact least squares for each factor. Factors may be negative."""

    norm = 2

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.energy = problem.team.add(float(np.sum(problem.modes[0].values ** 2)))

    def scale(self, loss: float) -> float:
        return 1.0

    def update(self, mode: int, *, with_loss: bool) -> float:
        factor = self.factors[mode]
        product, _ = self.columns.product(mode, self.stack, Term.VALUE)
        gram = np.prod([other.T @ other for other in self.others(mode)], axis=0)
        self.improve(mode, product, gram)
        if not with_loss:
            return 0.0
        return 1 + float(np.sum((factor @ gram - 2 * product) * factor)) / self.energy + self.penalty()

    def improve(self, mode: int, product: np.ndarray, gram: np.ndarray) -> None:
        self.factors[mode][:] = _solve(gram, product)

    def penalty(self) -> float:
        return 0.0


class Nmu(Als):
    """CP-NMU: `|X - Xh|^2` with nonnegative factors, by multiplicative updates."""

    def improve(self, mode: int, product: np.ndarray, gram: np.ndarray) -> None:
        factor = self.factors[mode]
        rescale(factor, product, factor @ gram)


class Similarity(Nmu):
    """Similarity-based CP: CP-NMU plus `strength * sum over modes n of tr(A_n' L_n A_n)`.

    `L_n` is the Laplacian of the graph that ties each index to its nearest by the mode's cost. Each component's term
    is taken with its other factors at unit length, or rescaling could shrink the penalty for free.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        pairs = zip(problem.costs, self.shape, strict=True)
        self._graphs = [problem.options.strength * _graph(cost, size) for cost, size in pairs]
        self._degrees = [graph.sum(axis=1)[:, None] for graph in self._graphs]

    def _roughness(self, mode: int) -> np.ndarray:
        """`a' L a / a'a` for each column a."""
        factor = self.factors[mode]
        rough = np.sum(factor * (self._degrees[mode] * factor - self._graphs[mode] @ factor), axis=0)
        return np.divide(rough, np.sum(factor**2, axis=0), out=np.zeros_like(rough), where=rough > 0)

    def improve(self, mode: int, product: np.ndarray, gram: np.ndarray) -> None:
        factor, lengths = self.factors[mode], np.diag(gram)
        elsewhere = sum(self._roughness(other) for other in range(len(self.shape)) if other != mode)
        gain = product + lengths * (self._graphs[mode] @ factor)
        rescale(factor, gain, factor @ gram + lengths * (self._degrees[mode] + elsewhere) * factor)

    def penalty(self) -> float:
        lengths = np.prod([np.sum(factor**2, axis=0) for factor in self.factors], axis=0)
        return float(lengths @ sum(map(self._roughness, range(len(self.shape))))) / self.energy


def _graph(cost: Cost | None, size: int) -> scipy.sparse.csr_array:
    """Symmetric ties of weight `(1 - cost / largest cost) / SIMILAR` from each index to its nearest others."""
    if cost is None:
        return scipy.sparse.csr_array((size, size))
    listed = np.broadcast_to(np.arange(size), cost.values.shape) if cost.neighbours is None else cost.neighbours
    near = nearest(cost.values, listed, SIMILAR + 1)
    assert near.neighbours is not None
    largest = max(1.0, float(cost.values.max(where=np.isfinite(cost.values), initial=0)))
    weights = (1 - near.values[:, 1:].astype(np.float64) / largest).clip(0) / SIMILAR
    ends = np.repeat(np.arange(size), weights.shape[1]), near.neighbours[:, 1:].ravel()
    ties = scipy.sparse.csr_array((weights.ravel(), ends), shape=(size, size))
    return (ties + ties.T) / 2


class Supervised(Als):
    """Supervised CP: CP-ALS plus `strength * (mean cross-entropy of softmax(a B + b) + RIDGE |B, b|^2 / 2)`.

    `a` is a sample's row, in units of the samples' root-mean-square length. The Hessian of the cross-entropy in the
    logits is at most 1/2, so the rows and the coefficients each take a closed-form step on that bound.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        if problem.labels is None or not (problem.labels >= 0).any():
            raise SwiftError("supervised-cp needs the samples' labels: give labels, or choose another model")
        self._known = np.flatnonzero(problem.labels >= 0)
        self._targets = np.eye(problem.labels.max() + 1)[problem.labels[self._known]]
        self._unit = np.sqrt(self.energy / self.shape[0])
        self._coefficients = np.zeros((problem.options.rank + 1, self._targets.shape[1]))

    def _inputs(self) -> np.ndarray:
        lengths = np.prod([np.linalg.norm(factor, axis=0) for factor in self.others(0)], axis=0)
        return np.column_stack([self.factors[0][self._known] * lengths / self._unit, np.ones(len(self._known))])

    def _errors(self, inputs: np.ndarray) -> np.ndarray:
        return softmax(inputs @ self._coefficients, axis=1) - self._targets

    def improve(self, mode: int, product: np.ndarray, gram: np.ndarray) -> None:
        if mode:
            super().improve(mode, product, gram)
            return
        count, slopes = len(self._known), self._coefficients[:-1] / self._unit
        weight = self.problem.options.strength * self.energy / (2 * count)
        bound = weight * slopes @ slopes.T / 2
        pull = self.factors[0][self._known] @ bound - weight * self._errors(self._inputs()) @ slopes.T
        super().improve(0, product, gram)
        self.factors[0][self._known] = _solve(gram + bound, product[self._known] + pull)
        inputs = self._inputs()
        curvature = inputs.T @ inputs / (2 * count) + RIDGE * np.eye(inputs.shape[1])
        gradient = inputs.T @ self._errors(inputs) / count + RIDGE * self._coefficients
        self._coefficients -= _solve(curvature, gradient.T).T

    def penalty(self) -> float:
        entropy = -np.sum(self._targets * log_softmax(self._inputs() @ self._coefficients, axis=1)) / len(self._known)
        return self.problem.options.strength * float(entropy + RIDGE * np.sum(self._coefficients**2) / 2)

    def state(self) -> dict[str, np.ndarray]:
        return super().state() | {"coefficients": self._coefficients.copy()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        super().restore(state)
        self._coefficients[:] = state["coefficients"]
