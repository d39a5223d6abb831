"""The methods as one would first write them in torch: the equations, autograd and dense arrays."""

import numpy as np
import torch
from torch.nn.functional import cross_entropy, softplus

from geoselect import LinkModel, LinkSettings
from geoselect.geometry import expmap0, mobius_add
from geoselect.kernels.portable import rotate
from geoselect.link.bilinear import complex_product
from geoselect.link.loss import batch_loss
from geoselect.pool import INNER
from tests.gpu import problems


def _squared_distance(squares, xx, yy, c, kind):
    z = (squares / ((1 + c * xx) * (1 + c * yy))).clamp_min(1e-12)
    return 4 * z if kind == "E" else 4 * (c * z).clamp_max(0.9999).sqrt().asin().square() / c


def scores(model, heads, relations, tails=None):
    """Of each query's own `tails` [B, M], or of all entities by a matrix product. It has no gate, and no `P`."""
    rows = model.embeddings if tails is None else model.embeddings[tails]
    total = model.biases[heads, :1] + (model.biases[:, 1] if tails is None else model.biases[tails, 1])
    given, curvatures = model.embeddings[heads], model.signed_curvature(model.raw_curvature)
    for space, (kind, at) in enumerate(zip(model.pool.kinds, model.pool.columns, strict=True)):
        alpha, c = model.alpha[relations, at], curvatures[relations % len(curvatures), space]
        if kind == "C":
            total = total + INNER * complex_product(given[:, at], alpha) @ rows[:, at].T
            continue
        moved = mobius_add(expmap0(given[:, at], c), expmap0(alpha, c), c)
        turned = rotate(moved, model.angles[relations, model.pool.planes[space]])
        x, v, c = mobius_add(turned, expmap0(model.beta[relations, at], c), c), rows[..., at], c[:, None]
        # exp0(v) is a multiple of v, which depends on the query's curvature.
        xx, vv = x.square().sum(-1, keepdim=True), v.square().sum(-1)
        ratio = 1 if kind == "E" else (angle := (c * vv).sqrt()).tan() / angle
        dots, yy = x @ v.T if tails is None else (x[:, None] * v).sum(-1), ratio**2 * vv
        total = total - _squared_distance(xx + yy - 2 * ratio * dots, xx, yy, c, kind)
    return model.settings.scale * total


def loss(model, triples, negatives=None):
    """The logistic loss against each triple's own `negatives` [B, M], or the cross-entropy over all entities."""
    if negatives is None:
        return cross_entropy(scores(model, *triples.T[:2]), triples[:, 2])
    found = scores(model, *triples.T[:2], torch.cat([triples[:, 2:], negatives], 1))
    return ((softplus(-found[:, 0]) + softplus(found[:, 1:]).sum(1)) / negatives.shape[1]).mean()


class Transport:
    """One mode of SWIFT's step, on its nonzero columns written out in full."""

    def __init__(self, columns, cost, options, device, dtype=torch.float32):
        self.own, self.options = slice(columns.offset, columns.offset + columns.size), options
        self.anchors = torch.tensor(columns.anchors, dtype=torch.int64, device=device)
        self.kernel = torch.tensor(np.exp(-options.rho * cost.matrix() - 1), dtype=dtype, device=device)
        self.x = torch.zeros(len(columns), columns.size, dtype=dtype, device=device)
        self.x[columns.owners(), columns.rows] = torch.tensor(columns.values, dtype=dtype, device=device)
        self.v = self.x.sign()

    def add_statistics(self, stack, out):
        def over(top, bottom):
            return torch.where(bottom > 0, top / bottom, 0)

        others, own = stack[self.anchors].prod(1), stack[self.own]
        model = others @ own.T
        for _ in range(self.options.sweeps):
            u = over(model, self.v @ self.kernel.T) ** self.options.phi
            self.v = over(self.x, u @ self.kernel) ** self.options.phi
        ratio = over(u * (self.v @ self.kernel.T), model)
        out[self.own] += own * (ratio.T @ others)
        credit = others * (ratio @ own)
        for rows in self.anchors.T:
            out.index_add_(0, rows, credit)


def check():
    """These compute what the libraries do, or a comparison of their times would mean nothing."""
    triples, negatives = torch.tensor([[0, 1, 2], [3, 0, 4]]), torch.tensor([[5, 6, 1]])
    for pool in ("C4", "2D3+E2"):
        model = LinkModel(7, 2, LinkSettings(pool=pool, init_scale=0.3, loss="logistic", reg=0.0)).double()
        torch.testing.assert_close(scores(model, *triples.T[:2]), model.scores(*triples.T[:2]))
    torch.testing.assert_close(loss(model, triples, negatives.expand(2, -1)), batch_loss(model, triples, negatives))

    solver = problems.fit("all modes", "cpu:0")._solver
    problem, out = solver.problem, torch.zeros_like(solver.stack)
    pairs, options = (problem.modes[:2], problem.costs[:2]), type(problem.options)(precision="float64", sweeps=60)
    for columns, cost in zip(*pairs, strict=True):
        Transport(columns, cost, options, "cpu", torch.float64).add_statistics(solver.stack, out)
    torch.testing.assert_close(out, type(solver._transport)(*pairs, options, problem.team).statistics(solver.stack))
