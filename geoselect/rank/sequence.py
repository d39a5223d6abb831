"""A causal transformer over a user's events, as in SASRec (Kang and McAuley, 2018), that scores in a pool of spaces."""

from __future__ import annotations

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from geoselect.kernels.records import Contest, Place
from geoselect.pool import INNER
from geoselect.rank.events import Events, ReadsOrder
from geoselect.rank.gated import GatedRanker
from geoselect.rank.interactions import Interactions
from geoselect.rank.settings import RankSettings
from geoselect.ranking import spans
from geoselect.spaces import dropped, seeded, table
from geoselect.tables.whole import Lookup, Pace

_HEADS, _OCTAVES = 2, 8
"""A gap is told apart from the usual one by up to so many doublings or halvings."""
_ENCODER_PACE = Pace(0.2)
_USERS_AT_ONCE = 512


class Windows(NamedTuple):
    """Runs of consecutive events, laid end to end."""

    gaps: Tensor
    """[T]: the kind of each event's gap."""
    owners: Tensor
    """[T]: the number of each event's run."""
    longest: int


class _Layer(nn.Module):
    """Attention has a learned bias for each distance in steps, where SASRec has an embedding for each position."""

    def __init__(self, width: int, history: int) -> None:
        super().__init__()
        self.head = math.ceil(width / _HEADS)
        self.into = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * _HEADS * self.head))
        self.out = nn.Linear(_HEADS * self.head, width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )
        self.by_distance = nn.Parameter(-torch.arange(history).log1p() * torch.linspace(0, 1.5, _HEADS)[:, None])

    def attended(self, x: Tensor, windows: Windows) -> Tensor:
        """In blocks as long as the longest run, each of which looks at itself and at the block before it."""
        length, pad = windows.longest, nn.functional.pad
        ends = length, -len(x) % length
        q, k, v = pad(self.into(x), (0, 0, *ends)).view(-1, length, 3, _HEADS, self.head).permute(2, 0, 3, 1, 4)
        owners = pad(windows.owners, ends, value=-1).view(-1, 1, length, 1)
        keys, values, others = (torch.cat([each[:-1], each[1:]], 2) for each in (k, v, owners))
        steps = (positions := torch.arange(2 * length, device=x.device))[length:, None] - positions
        bias = self.by_distance[:, steps.clamp(0, length - 1)].masked_fill(steps < 0, -torch.inf)
        scores = (q[1:] @ keys.mT / math.sqrt(self.head) + bias).masked_fill(owners[1:] != others.mT, -torch.inf)
        return self.out((scores.softmax(-1) @ values).transpose(1, 2).flatten(0, 1)[: len(x)].flatten(1))


class SequenceRanker(GatedRanker, ReadsOrder):
    """A user's embedding is the encoder's last output. An item's is a row of its own, plus a linear map of its content.

    `place` fills the tables of `GatedRanker` with both, so that scoring costs no more than it does there.
    """

    usual_gap: Tensor
    _content: Tensor

    def __init__(self, users: int, items: int, settings: RankSettings) -> None:
        super().__init__(users, items, settings)
        width = self.pool.dimensions
        for placed in (self.user_embeddings, self.item_embeddings):
            placed.requires_grad_(False)
        self.item_rows = table(items, width, settings.init_scale, [settings.seed, 0, 2])
        self.by_content = nn.Parameter(torch.zeros(0, width))
        self.by_gap = nn.Parameter(torch.zeros(2 * _OCTAVES + 3, width))
        with seeded(settings.seed):
            self.layers = nn.ModuleList(_Layer(width, settings.history) for _ in range(settings.layers))
        self.last_norm = nn.LayerNorm(width)
        self.register_buffer("usual_gap", torch.ones(1, dtype=torch.float64))

    def read(self, data: Interactions) -> None:
        """Before a training."""
        assert data.events is not None
        self.usual_gap[0] = data.events.usual_gap()
        content = torch.empty(self.items, 0) if data.content is None else torch.from_numpy(data.content.dense())
        self.register_buffer("_content", content - content[np.unique(data.events.items)].mean(0), persistent=False)
        self.by_content.data = torch.zeros(content.shape[1], self.pool.dimensions)
        self.by_content.requires_grad_(data.content is not None)

    def _inherited(self) -> list[str]:
        return ["usual_gap", *(name for name, weight in self.named_parameters() if weight.requires_grad)]

    def paces(self) -> dict[str, Pace]:
        return {name: _ENCODER_PACE for name, _ in self.named_parameters() if not name.startswith("item_")}

    def _windows(self, events: Events, starts: np.ndarray, lengths: np.ndarray) -> tuple[Windows, np.ndarray]:
        """Also the places of their events."""
        (owners, places), length = spans(starts, lengths), int(lengths.max())
        gaps = events.gaps[places] / self.usual_gap.item()
        octaves = np.log2(gaps, out=np.zeros(len(gaps)), where=gaps > 0).round().clip(-_OCTAVES, _OCTAVES)
        kinds = np.where(gaps > 0, octaves + _OCTAVES + 2, gaps == 0).astype(np.int64)
        device = self.signs.device
        return Windows(torch.from_numpy(kinds).to(device), torch.from_numpy(owners).to(device), length), places

    def _encoded(self, rows: Tensor, windows: Windows, noise: torch.Generator | None = None) -> Tensor:
        """From the embeddings [T, D] of the events' items, to that of the user after each."""
        share = self.settings.dropout * (noise is not None)
        x = nn.functional.layer_norm(rows, rows.shape[1:]) + self.by_gap.index_select(0, windows.gaps)
        x = dropped(x, share, noise)
        for layer in self.layers:
            assert isinstance(layer, _Layer)
            x = x + dropped(layer.attended(x, windows), share, noise)
            x = x + dropped(layer.mix(x), share, noise)
        return self.last_norm(x)

    def windows_of(self, events: Events) -> np.ndarray:
        """What it is trained on: rows of the first event and the length of runs that each have an event after them."""
        size = self.settings.history
        ends = np.flatnonzero((events.ages % size == 0) & ~np.isnan(events.gaps))
        starts = np.maximum(ends - size, events.starts[events.users[ends]])
        return np.stack([starts, ends - starts], 1)

    def next_item_loss(
        self,
        events: Events,
        runs: np.ndarray,
        rivals: tuple[np.ndarray, np.ndarray],
        repeats: bool,
        lookup: Lookup,
        noise: torch.Generator,
    ) -> Tensor:
        """The summed cross-entropy of the item after each event of some `windows_of`.

        `rivals` are sorted items that include those of the runs, and the log of how many items each stands for.
        """
        settings, device = self.settings, self.signs.device
        windows, places = self._windows(events, *runs.T)
        items, offset, taken, answers = (
            torch.from_numpy(x).to(device)
            for x in (*rivals, *np.searchsorted(rivals[0], [events.items[places], events.items[places + 1]]))
        )
        rows = lookup(self.item_rows, items)
        if len(self.by_content):
            rows = rows + self._content.index_select(0, items) @ self.by_content
        u, v = self._tangent(self._encoded(rows.index_select(0, taken), windows, noise)), self._tangent(rows)
        place = Place(self.pool, self.all_spaces(len(u)), self.signed_curvature(self.raw_curvature).expand(len(u), -1))
        bias, weight = lookup(self.item_biases, items)[:, 0], settings.scale
        if settings.similarity == "dot":
            # In flat space d^2 = 4 (|u|^2 + |v|^2 - 2 <u,v>).
            bias, weight = bias + v.square().sum(1) / 2, weight / INNER
        loss = self.kernels.cross_entropy(
            place,
            self.kernels.points(place, u) if any(self.pool.signs) else u,
            v,
            torch.full_like(place.c, weight),
            settings.scale * bias + offset,
            Contest(answers, torch.full_like(taken, -1) if repeats else taken),
        )
        return loss * len(places)

    @torch.no_grad()
    def _users_of(self, events: Events) -> Tensor:
        """One without events sits at the origin. Histories of like length go together, which keeps the blocks short."""
        lengths = events.lengths.clip(0, self.settings.history)
        users, order = self.item_embeddings.new_zeros(len(lengths), self.pool.dimensions), np.argsort(lengths)
        for start in range(np.count_nonzero(lengths == 0), len(order), _USERS_AT_ONCE):
            some = order[start : start + _USERS_AT_ONCE]
            windows, places = self._windows(events, events.starts[some + 1] - lengths[some], lengths[some])
            users[some] = self._encoded(self.item_embeddings[events.items[places]], windows)[lengths[some].cumsum() - 1]
        return users

    @torch.no_grad()
    def place(self, events: Events) -> None:
        self.item_embeddings.copy_(self.item_rows + self._content @ self.by_content)
        self.user_embeddings.copy_(self._users_of(events))

    def for_events(self, events: Events) -> Self:
        return self.with_attributes(users=len(events.lengths), user_embeddings=self._users_of(events))
