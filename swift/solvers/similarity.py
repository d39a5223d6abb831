"""Similarity-based CP: CP-NMU plus `strength * sum over modes n of tr(A_n' L_n A_n)`.

`L_n` is the Laplacian of the graph that ties each index to its nearest by the mode's cost. Each component's term
is taken with its other factors at unit length, or rescaling could shrink the penalty for free.
"""

import numpy as np
import scipy.sparse

from swift.costs import Cost, nearest
from swift.solvers.alternating import rescale
from swift.solvers.base import Problem
from swift.solvers.nmu import CpNmu

SIMILAR = 10
"""The neighbours that `similarity-cp` ties each index to."""


class SimilarityCp(CpNmu):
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
