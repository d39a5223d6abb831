"""CP-APR: Poisson counts, `sum over cells of m - x log m`, at the factors before the last mode's update."""

import numpy as np

from swift.kernels.interface import Term
from swift.solvers.alternating import Alternating, rescale


class CpApr(Alternating):
    def update(self, mode: int, *, with_loss: bool) -> float:
        factor = self.factors[mode]
        product, loss = self.products.product(mode, self.stack, Term.POISSON, with_loss=with_loss)
        sums = np.prod([other.sum(axis=0) for other in self.others(mode)], axis=0)
        loss += float(factor.sum(axis=0) @ sums)
        if self.missing:
            unobserved = self.unobserved(mode)
            loss -= float(np.vdot(factor, unobserved))
            # The exact step divides by the observed cells alone. Where next to none are, EM's is the stable one.
            taken = np.minimum(unobserved, 0.99 * sums)
            product, sums = product + unobserved - taken, sums - taken
        self.improve(mode, product, sums)
        return loss

    def unobserved(self, mode: int) -> np.ndarray:
        return self.missing.product(mode, self.stack)

    def improve(self, mode: int, product: np.ndarray, sums: np.ndarray) -> None:
        rescale(self.factors[mode], product, sums)
