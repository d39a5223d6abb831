"""CP-ALS: `|X - Xh|^2 / |X|^2` by exact least squares for each factor. Factors may be negative."""

import numpy as np

from swift.kernels.interface import Term
from swift.solvers.alternating import Alternating
from swift.solvers.base import Problem


def over_gram(gram: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`right / gram`, by the pseudo-inverse where a rank beyond the data's makes `gram` singular."""
    lengths = np.sqrt(np.diag(gram))
    lengths[lengths == 0] = 1
    values, vectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
    kept = values > 1e-12 * values[-1]
    vectors = vectors[:, kept] / lengths[:, None]
    return right @ ((vectors / values[kept]) @ vectors.T)


class CpAls(Alternating):
    norm = 2

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.energy = problem.team.add(float(np.sum(problem.modes[0].values ** 2)))

    def scale(self, loss: float) -> float:
        return 1.0

    def update(self, mode: int, *, with_loss: bool) -> float:
        factor = self.factors[mode]
        product, _ = self.products.product(mode, self.stack, Term.VALUE)
        filled = 0.0
        if self.missing:
            guessed, filled = self.missing.model_product(mode, self.stack, np.positive, np.square)
            product += guessed
        gram = np.prod([other.T @ other for other in self.others(mode)], axis=0)
        self.improve(mode, product, gram)
        if not with_loss:
            return 0.0
        return 1 + (filled + float(np.sum((factor @ gram - 2 * product) * factor))) / self.energy + self.penalty()

    def improve(self, mode: int, product: np.ndarray, gram: np.ndarray) -> None:
        self.factors[mode][:] = over_gram(gram, product)

    def penalty(self) -> float:
        return 0.0
