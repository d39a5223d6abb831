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
        rescale(factor, product, sums)
        return loss
