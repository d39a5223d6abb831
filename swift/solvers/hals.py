"""CP-HALS: `|X - Xh|^2` with nonnegative factors, by exact least squares for one component at a time."""

import numpy as np

from swift.solvers.als import CpAls

_SWEEPS = 3
"""Over the components, for each pass over the tensor, which costs far more."""


class CpHals(CpAls):
    def improve(self, mode: int, product: np.ndarray, gram: np.ndarray) -> None:
        factor = self.factors[mode]
        # A component that is zero in one mode could never come back.
        columns, floor = factor.T.copy(), 1e-16 * factor.max(axis=1)
        for r in np.tile(np.flatnonzero(np.diag(gram) > 0), _SWEEPS):
            np.maximum(columns[r] + (product[:, r] - gram[r] @ columns) / gram[r, r], floor, out=columns[r])
        factor[:] = columns.T
