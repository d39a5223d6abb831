"""The Triton kernels behind the kernel interface."""

import numpy as np
import torch
from torch import Tensor

from geoselect.kernels.gpu import rows as by_rows
from geoselect.kernels.gpu.distances import Distances, Pairs
from geoselect.kernels.gpu.losses import Contrast, CrossEntropy
from geoselect.kernels.gpu.queries import WIDEST, Queries
from geoselect.kernels.portable import Kernels
from geoselect.kernels.records import Contest, Factored, Logistic, Place, Rates, Terms


class TritonKernels(Kernels):
    name, picks_spaces = "triton", True

    def queries(self, place: Place, heads: Tensor, relation: Tensor, maps: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        if max(place.pool.sizes) <= WIDEST:
            return Queries.apply(*place, heads, relation, *maps)
        # All spaces, since torch would ask the host which rows chose each.
        every = torch.arange(len(place.pool), device=heads.device).expand(len(heads), -1)
        return super().queries(place._replace(spaces=every), heads, relation, maps)

    def own_distances(self, place: Place, x: Tensor, candidates: Tensor) -> Tensor:
        return Distances.apply(*place, x, candidates)

    def shared_distances(self, place: Place, x: Tensor, candidates: Tensor) -> Tensor:
        return Distances.apply(*place, x, candidates)

    def scores(self, place: Place, x: Tensor, table: Tensor, terms: Terms) -> Tensor:
        summed = not len(terms.log_weights)
        weights = x.new_full(place.spaces.shape, -1) if summed else terms.log_weights
        found = Pairs(place, x, table[None]).combined(weights, summed=summed)
        return found.add_(terms.bias).add_(terms.query_bias[:, None]).mul_(terms.scale)

    def contrast(self, scores: Tensor, right: Tensor, logistic: Logistic | None) -> Tensor:
        return Contrast.apply(scores, right, logistic) / len(scores)

    def cross_entropy(
        self, place: Place, x: Tensor, candidates: Tensor, weights: Tensor, bias: Tensor, contest: Contest
    ) -> Tensor:
        return CrossEntropy.apply(place.pool, contest, place.spaces, place.c, x, candidates, weights, bias) / len(x)

    def leads(self, scores: Tensor, own: Tensor) -> np.ndarray:
        return by_rows.leads(scores, own).cpu().numpy().astype(np.float64)

    def places(self, scores: Tensor, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        pairs = torch.as_tensor(np.stack([rows, items]), dtype=torch.int64, device=scores.device)
        return by_rows.places(scores, *pairs).cpu().numpy()

    def step_rows(
        self, table: Tensor, moments: Tensor, touched: tuple[Tensor, Tensor], more: Factored | None, rates: Rates
    ) -> None:
        if table.dtype == torch.float32 and table.is_contiguous():
            by_rows.step(table, moments, *touched, rates)
        else:  # A model of the user's own may have such a parameter.
            super().step_rows(table, moments, touched, more, rates)
