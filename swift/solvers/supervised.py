"""Supervised CP: CP-ALS plus `strength * (mean cross-entropy of softmax(a B + b) + RIDGE |B, b|^2 / 2)`.

`a` is a sample's row, in units of the samples' root-mean-square length. The Hessian of the cross-entropy in the
logits is at most 1/2, so the rows and the coefficients each take a closed-form step on that bound.
"""

from collections.abc import Mapping

import numpy as np
from scipy.special import log_softmax, softmax

from swift.errors import SwiftError
from swift.solvers.als import CpAls, over_gram
from swift.solvers.base import Problem

RIDGE = 0.01
"""The weight of `supervised-cp`'s penalty on its coefficients."""


class SupervisedCp(CpAls):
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
        self.factors[0][self._known] = over_gram(gram + bound, product[self._known] + pull)
        inputs = self._inputs()
        curvature = inputs.T @ inputs / (2 * count) + RIDGE * np.eye(inputs.shape[1])
        gradient = inputs.T @ self._errors(inputs) / count + RIDGE * self._coefficients
        self._coefficients -= over_gram(curvature, gradient.T).T

    def penalty(self) -> float:
        entropy = -np.sum(self._targets * log_softmax(self._inputs() @ self._coefficients, axis=1)) / len(self._known)
        return self.problem.options.strength * float(entropy + RIDGE * np.sum(self._coefficients**2) / 2)

    def state(self) -> dict[str, np.ndarray]:
        return super().state() | {"coefficients": self._coefficients.copy()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        super().restore(state)
        self._coefficients[:] = state["coefficients"]
