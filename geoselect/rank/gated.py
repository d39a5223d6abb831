"""Users and items in a gated pool of spaces."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from geoselect.errors import InputError
from geoselect.gate import Choice, Gate, combine, combine_from_all
from geoselect.geometry import expmap0
from geoselect.kernels.portable import pieces
from geoselect.kernels.records import Place, Terms
from geoselect.likeness import Likeness, by_cosine, by_distance
from geoselect.rank.model import RankModel
from geoselect.rank.settings import RankSettings
from geoselect.spaces import Spaces, seeded, table
from geoselect.tables import mapped
from geoselect.tables.whole import Lookup, read


class GatedRanker(Spaces, RankModel):
    """Scores (u, v) as scale * (combine(-d_i(exp0(u_i), exp0(v_i))^2 or <u_i, v_i> over the chosen spaces) + b_v).

    With a `radius`, u and v are the tables' rows rescaled to that length. The paper has neither that nor the bias.
    """

    def __init__(self, users: int, items: int, settings: RankSettings) -> None:
        super().__init__(settings, 1, settings.learn_curvature == "space")
        self.users, self.items, self.settings = users, items, settings
        width, seed = self.pool.dimensions, settings.seed
        self.user_embeddings = table(users, width, settings.init_scale, [seed, 0, 1])
        self.item_embeddings = table(items, width, settings.init_scale, [seed, 0, 2])
        self.item_biases = nn.Parameter(torch.zeros(items, 1), requires_grad=settings.item_bias)
        self.sources: nn.ParameterList | None = None
        """What a training with `smoothing` learns in place of the embeddings. Scores do not need them."""
        self.routes: nn.Parameter | None = None
        self.gate: Gate | None = None
        if settings.is_gated and settings.gate == "user":
            self.routes = table(users, len(self.pool), 0.01, [seed, 0, 3])
        elif settings.is_gated:
            with seeded(seed):
                self.gate = Gate(2 * width, len(self.pool), settings.k)

    @staticmethod
    def _sizes(arrays: Mapping[str, np.ndarray]) -> tuple[int, int]:
        """It is made without ids to be loaded, since drawing their rows takes time and memory."""
        return 0, 0

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        self.users, self.items = len(arrays["user_embeddings"]), len(arrays["item_embeddings"])
        for name, own in self.named_parameters(recurse=False):
            if len(own) == 0:
                own.data = own.new_empty(1).expand(len(arrays[name]), own.shape[1])
        return super().load_arrays(arrays)

    @property
    def is_large(self) -> bool:
        return max(self.user_embeddings.nbytes, self.item_embeddings.nbytes) > mapped.LARGE_BYTES

    def pieces(self) -> Iterable[slice]:
        if self.item_embeddings.nbytes <= mapped.LARGE_BYTES:
            return super().pieces()
        return mapped.pieces(self.items, self.item_embeddings[0].nbytes, mapped.MOST_SCORED)

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: array for name, array in super().arrays().items() if not name.startswith("sources.")}

    def _inherited(self) -> list[str]:
        return [name for name in self.state_dict() if not name.startswith("sources.")]

    def _tangent(self, rows: Tensor) -> Tensor:
        if self.settings.radius == 0:
            return rows
        return rows * (self.settings.radius / torch.linalg.vector_norm(rows, dim=-1, keepdim=True).clamp_min(1e-10))

    def _pair_choice(self, gate: Gate, u: Tensor, v: Tensor, noise: torch.Generator | None) -> Choice:
        """The gate is linear, so a pair's logits are a user's term plus an item's, and no pair is ever formed."""

        def logits(layer: nn.Module) -> Tensor:
            by_user, by_item = layer.get_parameter("weight").chunk(2, 1)
            return ((u @ by_user.T + layer.get_parameter("bias"))[:, None] + v @ by_item.T).flatten(0, 1)

        return gate.choose(logits(gate.clean), logits(gate.noise) if self.training else None, noise)

    def _distances(
        self,
        users: Tensor,
        u: Tensor,
        v: Tensor,
        lookup: Lookup = read,
        *,
        everywhere: bool = False,
        noise: torch.Generator | None = None,
    ) -> tuple[Tensor, Choice | None]:
        """From users' tangents u [B, D] to their own items' [B, M, D], or to shared ones' [1, M, D].

        The result is [B, K or N, M]; under a gate on the pair, which needs all N spaces, it is [B * M, N, 1].
        """
        choice = None if self.routes is None else Choice.top(lookup(self.routes, users), self.settings.k)
        spaces = self.all_spaces(len(u)) if choice is None or everywhere else choice.spaces
        place = Place(self.pool, spaces, self.signed_curvature(self.raw_curvature).expand(len(u), -1))
        points = self.kernels.points(place, u) if any(self.pool.signs) else u
        measure = self.kernels.shared_distances if len(v) == 1 else self.kernels.own_distances
        distances = measure(place, points, v)
        if self.settings.similarity == "dot":
            # In flat space d^2 = 4 (|u|^2 + |v|^2 - 2 <u,v>), so the same kernels give -<u,v>.
            uu, vv = (
                torch.stack([x[..., at].square().sum(-1) for at in self.pool.columns], 1) for x in (u[:, None], v)
            )
            distances = distances / 8 - (uu + vv).take_along_dim(spaces[..., None], 1) / 2
        if self.gate is not None:
            return distances.mT.flatten(0, 1)[..., None], self._pair_choice(self.gate, u, v, noise)
        return distances, choice

    def scores(self, users: ArrayLike) -> Tensor:
        return self.scores_among(users, slice(None))

    @torch.no_grad()
    def scores_among(self, users: ArrayLike, items: slice | Tensor) -> Tensor:
        asked, rows, biases = (
            self._codes("users", users, self.users),
            self.item_embeddings[items],
            self.item_biases[items, 0],
        )
        u, settings = self._tangent(self.user_embeddings[asked]), self.settings
        if self.gate is None and (settings.similarity, settings.combine) == ("distance", "sum"):
            return self._summed_scores(asked, u, rows, biases)
        out = self.item_biases.new_empty(len(asked), len(rows))
        with self._without_noise():
            for piece in pieces(rows, len(asked) * len(self.pool)):
                distances, choice = self._distances(asked, u, self._tangent(rows[None, piece]))
                if choice is not None and distances.shape[1] > self.settings.k:
                    found = combine_from_all(distances, self.settings.combine, choice)
                else:
                    found = combine(distances, self.settings.combine, choice)
                out[:, piece] = found.view_as(out[:, piece]).add_(biases[piece]).mul_(self.settings.scale)
        return out

    def _summed_scores(self, users: Tensor, u: Tensor, rows: Tensor, biases: Tensor) -> Tensor:
        """By one kernel. The points come from torch, so that a machine that only predicts compiles nothing else."""
        c, k = self.signed_curvature(self.raw_curvature), self.settings.k
        points = torch.cat([expmap0(u[:, at], c[0, space]) for space, at in enumerate(self.pool.columns)], 1)
        spaces = self.all_spaces(len(u)) if self.routes is None else Choice.top(self.routes[users], k).spaces
        terms = Terms(u[:0], u.new_zeros(len(u)), biases, self.settings.scale)
        return self.kernels.scores(Place(self.pool, spaces, c.expand(len(u), -1)), points, self._tangent(rows), terms)

    @torch.no_grad()
    def tangents(self) -> tuple[np.ndarray, np.ndarray]:
        """The users' and the items' vectors u and v that are scored: [users, D] and [items, D]."""
        u, v = (self._tangent(rows.data).cpu().numpy().copy() for rows in (self.user_embeddings, self.item_embeddings))
        return u, v

    @torch.no_grad()
    def choice(self, users: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Each user's spaces [B, K] and the gate's weights g [B, K], which are ones without a gate."""
        asked = self._codes("users", users, self.users)
        if self.gate is not None:
            raise InputError("gate=pair chooses for a user and an item together, so a user has no spaces of their own")
        if self.routes is None:
            return self.all_spaces(len(asked)).cpu().numpy(), np.ones((len(asked), len(self.pool)), np.float32)
        choice = Choice.top(self.routes[asked], self.settings.k)
        return choice.spaces.cpu().numpy(), choice.weights.cpu().numpy()

    @torch.no_grad()
    def chosen(self, users: ArrayLike, items: ArrayLike) -> np.ndarray:
        """The spaces [B, K] that score each pair of a user and an item, under either gate."""
        asked, offered = self._codes("users", users, self.users), self._codes("items", items, self.items)
        if asked.ndim != 1 or asked.shape != offered.shape:
            raise InputError("users and items must be vectors of one length")
        if self.gate is None:
            return self.choice(users)[0]
        u, v = self._tangent(self.user_embeddings[asked]), self._tangent(self.item_embeddings[offered])
        with self._without_noise():
            return self._pair_choice(self.gate, u, v[:, None], None).spaces.cpu().numpy()

    @torch.no_grad()
    def curvatures(self) -> np.ndarray:
        """The signed curvature [N] of each space."""
        return self.signed_curvature(self.raw_curvature)[0].cpu().numpy()

    def likeness(self) -> Likeness:
        rows = self._tangent(self.item_embeddings.detach())
        if self.settings.similarity == "dot":
            return by_cosine(rows)
        return by_distance(rows, self.pool, torch.from_numpy(self.curvatures()))
