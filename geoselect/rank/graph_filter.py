"""A filter on the graph of items, after GF-CF (Shen et al., 2021)."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from geoselect.rank.hops import Hop, normalised, powers, scaled
from geoselect.rank.model import Tables
from geoselect.rank.settings import RankSettings
from geoselect.rank.solved import Solved
from geoselect.rank.spectral import spectrum

_NOTE = """\
`interactions.parquet` holds the training pairs of `user` and `item`: their `strength` is the matrix X, and
`normalised` is R. `items.parquet` gives each `item` its `count` of training users, its row `vector` of V, and the
factors `before` and `after`. `components.parquet` gives each column of V its `gain`.

    scores = X diag(before) (R^T R + V diag(gain) V^T) diag(after)
"""


class GraphFilter(Solved):
    """Scores X D^-a (R^T R + V diag(gains) V^T) D^a, where D holds the items' counts and a = 1/2 - `damping`.

    R^T R is the normalised co-occurrence, which is never formed, and V are its leading eigenvectors. GF-CF adds one
    weight to all their eigenvalues. Here the gains set them all to `low_pass` times the next one, which also takes
    away the lead of the first few: that validates far better on dense data.
    """

    vectors: Tensor
    gains: Tensor

    def __init__(self, users: int, items: int, settings: RankSettings) -> None:
        super().__init__(users, items, settings)
        count = min(settings.components, users - 1, items - 1)
        self.register_buffer("vectors", torch.zeros(items, count))
        self.register_buffer("gains", torch.zeros(count))

    def solve(self) -> float:
        values, vectors = spectrum(self.matrix, len(self.gains) + 1, self.settings.seed)
        # If X has too low a rank, there is no next eigenvalue, and the last is left out in its place.
        count = np.count_nonzero(values) - 1
        self.vectors[:] = torch.from_numpy(vectors[:, :-1])
        self.gains[:count] = torch.from_numpy(self.settings.low_pass * values[count] - values[:count])
        self._forget()
        return 0.0

    def sides(self) -> tuple[np.ndarray, np.ndarray]:
        """The diagonals of D^-a and D^a."""
        counts, a = self.counts.cpu().numpy(), 0.5 - self.settings.damping
        return powers(counts, -a), powers(counts, a)

    @cached_property
    def _steps(self) -> tuple[Hop, Hop, Tensor, Tensor]:
        r, ones, (before, after) = normalised(self.matrix), np.ones(self.users, np.float32), self.sides()
        into, out_of = (self.vectors * self.vectors.new_tensor(side[:, None]) for side in (before, after))
        device = self.vectors.device
        return Hop(scaled(r, ones, before), device), Hop(scaled(r, ones, after).T, device), into * self.gains, out_of

    def _scores(self, users: Tensor) -> Tensor:
        (to_users, to_items, into, out_of), own = self._steps, self.matrix[users.cpu().numpy()]
        scores = Hop(own, users.device)(into) @ out_of.T
        # A few users at a time, so that their columns stay in the processor's cache.
        for start in range(0, len(users), 64):
            columns = torch.from_numpy(own[start : start + 64].T.toarray(order="C")).to(users.device)
            scores[start : start + 64] += to_items(to_users(columns)).T
        return scores

    def exported(self) -> tuple[Tables, str]:
        before, after = self.sides()
        items = {"vector": self.arrays()["vectors"], "before": before, "after": after}
        pairs = self._pair_columns() | {"normalised": normalised(self.matrix).data}
        return {"items": items, "interactions": pairs, "components": {"gain": self.arrays()["gains"]}}, _NOTE
