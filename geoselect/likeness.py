"""How near a model holds two entities, or two items. A higher score is nearer."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from geoselect.geometry import expmap0
from geoselect.kernels.choosing import kernels_for
from geoselect.kernels.records import Place, Terms
from geoselect.pool import Pool

Likeness = Callable[[np.ndarray], Tensor]
"""From codes [B] to scores [B, all]."""


def by_cosine(rows: Tensor) -> Likeness:
    units = torch.nn.functional.normalize(rows.detach().float())
    return lambda codes: units[codes] @ units.T


def by_distance(rows: Tensor, pool: Pool, c: Tensor) -> Likeness:
    """Minus the distance in the product of the spaces, between tangents [n, D] under the curvatures c [N].

    Only directions count in a `C` space, so there every row gets the mean length, and the space is taken as flat.
    """
    if all(pool.inner):
        return by_cosine(rows)
    parts = [
        torch.nn.functional.normalize(part) * part.norm(dim=1).mean() if inner else part
        for part, inner in zip(rows.detach().split(pool.sizes, 1), pool.inner, strict=True)
    ]
    table, pool = torch.cat(parts, 1), Pool(tuple(kind.replace("C", "E") for kind in pool.kinds), pool.sizes)

    def scores(codes: np.ndarray) -> Tensor:
        points = torch.cat([expmap0(table[codes, at], c[space]) for space, at in enumerate(pool.columns)], 1)
        place = Place(pool, torch.arange(len(pool)).repeat(len(codes), 1), c.expand(len(codes), -1))
        terms = Terms(points[:0], points.new_zeros(len(codes)), table.new_zeros(len(table)), 1.0)
        return kernels_for(table).scores(place, points, table, terms).neg_().clamp_min_(0).sqrt_().neg_()

    return scores
