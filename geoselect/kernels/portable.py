"""The kernel interface, and its twin in torch, which serves float64, and a GPU that Triton cannot."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from geoselect.geometry import ANTIPODE_CAP, TANGENT_EDGE, expmap0, mobius_add
from geoselect.kernels.records import Contest, Factored, Logistic, Place, Rates, Terms
from geoselect.pool import INNER
from geoselect.series import asin_ratio, sin_ratio

DISTANCES_AT_ONCE = 1 << 20
"""Scoring works through the candidates in pieces of about this many distances, and 16 times as many on a GPU."""
GPU_SCORES = 1 << 26


def pieces(candidates: Tensor, distances_each: int) -> Iterator[slice]:
    step = max(1, DISTANCES_AT_ONCE * (1 if candidates.is_cpu else 16) // max(1, distances_each))
    return (slice(start, start + step) for start in range(0, len(candidates), step))


def query_chunks(queries: int, scores_each: int) -> Iterator[slice]:
    """Runs of queries with a few million scores, but not so short that a product would wait for memory."""
    step = max(16, 4 * DISTANCES_AT_ONCE // scores_each)
    return (slice(start, start + step) for start in range(0, queries, step))


def gpu_chunks(queries: int, scores_each: int) -> Iterator[slice]:
    """Runs of queries whose scores fill a GPU's cores, and little of its memory."""
    step = max(1, GPU_SCORES // scores_each)
    return (slice(start, start + step) for start in range(0, queries, step))


def chunked_cross_entropy(scores: Callable[[slice], Tensor], scores_each: int, contest: Contest) -> Tensor:
    """The mean cross-entropy of `scores`, which are computed again for their gradients instead of being kept."""

    def summed(rows: slice) -> Tensor:
        found = scores(rows)
        barred = torch.arange(found.shape[1], device=found.device) == contest.barred[rows, None]
        return torch.nn.functional.cross_entropy(
            found.masked_fill(barred, -torch.inf), contest.answers[rows], reduction="sum"
        )

    chunks = query_chunks(len(contest.answers), scores_each)
    return torch.stack([checkpoint(summed, rows, use_reentrant=False) for rows in chunks]).sum() / len(contest.answers)


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    """Turn the plane of coordinates i and i + d//2 of x [..., d] by angles[..., i]. An odd last coordinate stays."""
    half = angles.shape[-1]
    a, b, rest = x[..., :half], x[..., half : 2 * half], x[..., 2 * half :]
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos * a - sin * b, sin * a + cos * b, rest], -1)


def _from_dots(dots: Tensor, xx: Tensor, vv: Tensor, c: Tensor, inner: bool) -> Tensor:
    """d(x, expmap0(v))^2 from <x,v>, |x|^2 and |v|^2, without ever forming expmap0(v)."""
    if inner:
        return -INNER * dots
    shrink = (-c * vv / TANGENT_EDGE**2).clamp_min(1).rsqrt()
    n = vv * shrink**2
    s, w = n * sin_ratio(c * n) ** 2, shrink * sin_ratio(4 * c * n)
    z = ((xx + (1 - c * xx) * s - 2 * w * dots) / (1 + c * xx)).clamp_min(0)
    z = z / (c * z / ANTIPODE_CAP).clamp_min(1)
    return 4 * z * asin_ratio(c * z) ** 2


def _users(place: Place) -> Iterator[tuple[int, slice, Tensor | slice, Tensor | int]]:
    """Each space, its columns, the inputs that chose it, and its place among their K."""
    for space, columns in enumerate(place.pool.columns):
        if place.spaces.shape[1] == len(place.pool):
            yield space, columns, slice(None), space
        else:
            rows, slots = (place.spaces == space).nonzero(as_tuple=True)
            yield space, columns, rows, slots


class Kernels:
    """A backend overrides what it does faster. Candidates are tangent vectors at the origin, as tables hold them.

    In a space that scores by an inner product, minus that score stands for the squared distance.
    """

    name = "torch"
    picks_spaces = False
    """Whether a training step should compute only the chosen spaces. In torch that makes a GPU wait for the host."""
    link_gradients: Callable[..., None] | None = None
    """A whole link step in one kernel, where the backend has one."""

    def queries(self, place: Place, heads: Tensor, relation: Tensor, maps: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        """Rotate(exp0(h) (+) exp0(alpha), angles) (+) exp0(beta), where `relation` [B] indexes the three `maps`."""
        out, (alpha, beta, angles) = torch.zeros_like(heads), maps
        for space, columns, rows, _ in _users(place):
            r, k = relation[rows], place.c[rows, space]
            moved = mobius_add(expmap0(heads[rows, columns], k), expmap0(alpha[r, columns], k), k)
            turned = rotate(moved, angles[r, place.pool.planes[space]])
            out[rows, columns] = mobius_add(turned, expmap0(beta[r, columns], k), k)
        return out

    def points(self, place: Place, tangents: Tensor) -> Tensor:
        """exp0 of `tangents` [B, D]: the queries of a relation that moves nothing."""
        still, angles = tangents.new_zeros(1, tangents.shape[1]), tangents.new_zeros(1, place.pool.planes[-1].stop)
        return self.queries(place, tangents, place.spaces.new_zeros(len(tangents)), (still, still, angles))

    def own_distances(self, place: Place, x: Tensor, candidates: Tensor) -> Tensor:
        """Squared distances [B, K, J] from the points x [B, D] to their own candidates [B, J, D]."""
        out = x.new_zeros(*place.spaces.shape, candidates.shape[1])
        for space, columns, rows, slots in _users(place):
            point, v, c = x[rows, None, columns], candidates[rows, :, columns], place.c[rows, space, None]
            out[rows, slots] = _from_dots(
                (point * v).sum(-1), point.square().sum(-1), v.square().sum(-1), c, place.pool.inner[space]
            )
        return out

    def shared_distances(self, place: Place, x: Tensor, candidates: Tensor) -> Tensor:
        """Squared distances [B, K, M] from G equal, consecutive groups of the points x to candidates [G, M, D]."""
        out = x.new_zeros(*place.spaces.shape, candidates.shape[1])
        everyone = torch.arange(len(x), device=x.device).view(len(candidates), -1)
        for space, columns, rows, slots in _users(place):
            block, real = everyone, None
            if not isinstance(rows, slice):
                # A batched product needs equal groups: fill each up to the fullest with inputs that are then dropped.
                chose = (place.spaces == space).any(1).view_as(everyone)
                order = (~chose).byte().argsort(dim=1, stable=True)[:, : int(chose.sum(1).max())]
                block, real = everyone.gather(1, order), chose.gather(1, order)
            point, v, c = x[block, columns], candidates[:, :, columns], place.c[block, space, None]
            found = _from_dots(
                point @ v.mT, point.square().sum(-1)[..., None], v.square().sum(-1)[:, None], c, place.pool.inner[space]
            )
            out[rows, slots] = found.flatten(0, 1) if real is None else found[real]
        return out

    def scores(self, place: Place, x: Tensor, table: Tensor, terms: Terms) -> Tensor:
        """The scores [B, rows] of every row of `table`, without gradients."""
        out = x.new_empty(len(x), len(table))
        for piece in pieces(table, place.spaces.numel()):
            near = self.shared_distances(place, x, table[None, piece]).neg_()
            found = near.add_(terms.log_weights[..., None]).logsumexp(1) if len(terms.log_weights) else near.sum(1)
            torch.mul(found.add_(terms.bias[piece]).add_(terms.query_bias[:, None]), terms.scale, out=out[:, piece])
        return out

    def contrast(self, scores: Tensor, right: Tensor, logistic: Logistic | None) -> Tensor:
        """The mean softmax or `logistic` loss of scores [B, 1 + M], the answer's first. `right` [B, M] are left out."""
        true, rivals, softplus = scores[:, 0], scores[:, 1:], torch.nn.functional.softplus
        if logistic is None:
            return -torch.cat([true[:, None], rivals.masked_fill(right, -torch.inf)], 1).log_softmax(1)[:, 0].mean()
        weights = (logistic.adversarial * rivals.detach()).masked_fill_(right, -1e30).softmax(1).masked_fill(right, 0)
        return (logistic.answer_weight * softplus(-true) + (weights * softplus(rivals)).sum(1)).mean()

    def cross_entropy(
        self, place: Place, x: Tensor, candidates: Tensor, weights: Tensor, bias: Tensor, contest: Contest
    ) -> Tensor:
        """The mean cross-entropy over candidates [M, D], scored bias [M] - sum(weights [B, N] * d^2) in all spaces."""

        def scores(rows: slice) -> Tensor:
            some = Place(place.pool, place.spaces[rows], place.c[rows])
            return bias - (weights[rows, :, None] * self.shared_distances(some, x[rows], candidates[None])).sum(1)

        return chunked_cross_entropy(scores, len(place.pool) * len(candidates), contest)

    def leads(self, scores: Tensor, own: Tensor) -> np.ndarray:
        """For each row, how many scores are above its `own` [B, 1], less how many are below. May overwrite them."""
        return scores.sub_(own).sign_().sum(1, dtype=torch.float64).cpu().numpy()

    def places(self, scores: Tensor, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Each item's place in its row's list, or infinity if it is hidden. Equal scores come in order of code."""
        found, codes = np.empty(len(rows)), torch.arange(scores.shape[1], device=scores.device)
        for some in query_chunks(len(rows), len(codes)):
            row, item = (torch.tensor(x[some], dtype=torch.int64, device=scores.device) for x in (rows, items))
            lines, own = scores[row], scores[row, item][:, None]
            ahead = torch.where(codes < item[:, None], lines >= own, lines > own).sum(1)
            found[some] = (ahead.double() + 1).where(own[:, 0] > -torch.inf, torch.inf).cpu().numpy()
        return found

    def step_rows(
        self, table: Tensor, moments: Tensor, touched: tuple[Tensor, Tensor], more: Factored | None, rates: Rates
    ) -> None:
        """Step rows by their summed gradients. `moments` [rows, 2 or 1, D or 1] is m and v, or v alone."""
        # Every shape is known beforehand, so a GPU does not wait for the host: a row that occurs twice is written
        # twice, with one value. On CUDA `index_put_` sums in a fixed order, which keeps workers equal.
        index, grad = touched
        place = torch.searchsorted(index.sort().values, index.contiguous())
        mean = torch.zeros_like(grad).index_put_((place,), grad, accumulate=True)[place]
        square = mean.square().mean(1, keepdim=True) if moments.shape[2] == 1 else mean.square()
        moments[index, -1] = square = rates.second_beta * moments[index, -1] + rates.gain * square
        if moments.shape[1] == 2:
            moments[index, 0] = mean = moments[index, 0].lerp(mean, 1 - rates.first_beta)
        table[index] -= rates.rate * mean / (square.sqrt() + rates.floor)
