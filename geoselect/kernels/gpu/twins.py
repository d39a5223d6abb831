"""Each kernel on a tiny case, beside its plain twin in float64 on the CPU."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from geoselect.kernels.portable import Kernels
from geoselect.kernels.records import Contest, Logistic, Place, Rates, Terms
from geoselect.pool import Pool

TOLERANCE = 2e-4
"""Of the largest entry of a value or a gradient."""
_ROUNDED = {"cross_entropy_bfloat16": 2e-2}
"""bfloat16 has 8 bits, and the twin does not round."""

_POOL = Pool.parse("P67+E3+D5+C6")
_QUERIES, _CANDIDATES = 65, 33
"""Both need a second tile, as the first space needs a second run of columns."""


class _Case:
    """The same inputs for any kernels. Each method gives values, and their gradients by every input."""

    def __init__(self, kernels: Kernels, device: torch.device | str, dtype: torch.dtype, pool: Pool) -> None:
        self.kernels, self._device, self._dtype, self._pool = kernels, device, dtype, pool
        self._random = torch.Generator().manual_seed(0)

    def _normal(self, *shape: int, deviation: float = 0.1) -> Tensor:
        drawn = torch.randn(shape, generator=self._random, dtype=torch.float32, device="cpu") * deviation
        return drawn.to(self._device, self._dtype).requires_grad_()

    def _codes(self, below: int, *shape: int) -> Tensor:
        return torch.randint(below, shape, generator=self._random, device="cpu").to(self._device)

    def _placed(self, count: int, k: int) -> tuple[Place, Tensor]:
        spaces = self._normal(count, len(self._pool)).topk(min(k, len(self._pool))).indices.sort().values
        c = self._normal(count, len(self._pool)).detach().exp() * torch.tensor(self._pool.signs, device=self._device)
        return Place(self._pool, spaces, c.requires_grad_()), self._normal(count, self._pool.dimensions, deviation=0.06)

    def _with_gradients(self, value: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
        return value, *torch.autograd.grad(value, inputs, self._normal(*value.shape).detach(), materialize_grads=True)

    def queries(self) -> Iterator[Tensor]:
        place, heads = self._placed(3, 3)
        maps = (
            *(self._normal(2, self._pool.dimensions) for _ in range(2)),
            self._normal(2, self._pool.planes[-1].stop, deviation=2),
        )
        alpha, beta, angles = maps
        points = self.kernels.queries(place, heads, self._codes(2, 3), (alpha, beta, angles))
        yield from self._with_gradients(points, place.c, heads, *maps)

    def own_distances(self) -> Iterator[Tensor]:
        (place, x), v = self._placed(2, 3), self._normal(2, 3, self._pool.dimensions, deviation=0.3)
        yield from self._with_gradients(self.kernels.own_distances(place, x, v), place.c, x, v)

    def shared_distances(self) -> Iterator[Tensor]:
        (place, x), v = self._placed(10, 2), self._normal(2, 7, self._pool.dimensions, deviation=0.3)
        yield from self._with_gradients(self.kernels.shared_distances(place, x, v), place.c, x, v)

    def scores(self) -> Iterator[Tensor]:
        (place, x), table = self._placed(5, 2), self._normal(9, self._pool.dimensions)
        for weighted in (0, 5):
            with torch.no_grad():
                terms = Terms(self._normal(weighted, place.spaces.shape[1]), self._normal(5), self._normal(9), 2.0)
                found = self.kernels.scores(place, x, table, terms)
            yield found

    def contrast(self) -> Iterator[Tensor]:
        for logistic in (None, Logistic(0.5, 0.25)):
            scores = self._normal(3, 515, deviation=2)
            yield from self._with_gradients(
                self.kernels.contrast(scores, self._codes(4, 3, 514) == 0, logistic), scores
            )

    def cross_entropy(self) -> Iterator[Tensor]:
        return self._cross_entropy(_QUERIES, _CANDIDATES, rounded=False)

    def cross_entropy_bfloat16(self) -> Iterator[Tensor]:
        return self._cross_entropy(3, 5, rounded=True)

    def _cross_entropy(self, queries: int, candidates: int, *, rounded: bool) -> Iterator[Tensor]:
        (place, x), v = self._placed(queries, len(self._pool)), self._normal(candidates, self._pool.dimensions)
        weights, bias = self._normal(queries, len(self._pool), deviation=1), self._normal(candidates)
        answers = self._codes(candidates, queries)
        loss = self.kernels.cross_entropy(place, x, v, weights, bias, Contest(answers, answers // 2 - 1, rounded))
        yield from self._with_gradients(loss, place.c, x, v, weights, bias)

    def leads(self) -> Iterator[Tensor]:
        scores = self._codes(9, 3, 1031).to(self._dtype)
        yield torch.from_numpy(self.kernels.leads(scores, scores[:, :1].clone()))

    def places(self) -> Iterator[Tensor]:
        scores, pairs = self._codes(9, 3, 1031).to(self._dtype), np.array([[0, 0, 2, 2], [0, 515, 7, 1030]])
        scores[2, 7] = -torch.inf
        yield torch.from_numpy(self.kernels.places(scores, *pairs)).nan_to_num(posinf=-1)

    def step_rows(self) -> Iterator[Tensor]:
        # The last has many gradients for each row.
        for kinds, each, width, count in ((1, 1, 259, 19), (1, 259, 259, 9), (2, 259, 259, 9), (2, 35, 35, 301)):
            table, moments = self._normal(4, width).detach(), self._normal(4, kinds, each).detach().abs()
            touched = self._codes(2, count) * 3, self._normal(count, width).detach()
            self.kernels.step_rows(table, moments, touched, None, Rates(0.1, 1e-3, 0.9, 0.8, 0.2))
            yield from (table, moments)


def difference(found: Sequence[Tensor], wanted: Sequence[Tensor]) -> float:
    """The largest among the tensors, each relative to its largest entry. It is infinite for a NaN."""
    pairs = ((a.detach().cpu(), b.detach().cpu()) for a, b in zip(found, wanted, strict=True))
    each = [float((a - b).abs().max() / (b.abs().max() + 1e-12)) for a, b in pairs]
    return math.inf if any(map(math.isnan, each)) else max(each)


def _compare(kernels: Kernels, device: torch.device | str, pool: Pool, name: str) -> float:
    with torch.inference_mode(False), torch.enable_grad():
        cases = _Case(kernels, device, torch.float32, pool), _Case(Kernels(), "cpu", torch.float64, pool)
        found = difference(*(list(getattr(case, name)()) for case in cases))
    if found > (allowed := _ROUNDED.get(name, TOLERANCE)):
        raise FloatingPointError(f"{name} differs from its twin by {found:.1e}, and {allowed:.0e} is allowed")
    return found


def comparisons(kernels: Kernels, device: torch.device | str, pool: Pool = _POOL) -> dict[str, Callable[[], float]]:
    """For each case, a call that gives its `difference` from the twin, and raises `FloatingPointError` if too large."""
    return {name: partial(_compare, kernels, device, pool, name) for name in vars(_Case) if not name.startswith("_")}
