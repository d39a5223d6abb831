"""The judge: small networks that weigh each candidate's evidence. Nothing here knows what a candidate is."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import scipy.optimize
import torch
from torch import Tensor, nn

from geoselect.spaces import Stored, seeded

FOLDS = 4
_HIDDEN, _NARROW = 64, 16
_FARTHEST = 8.0
"""In deviations from the mean: evidence far beyond what fitting met counts as this far."""
_BATCH, _EPOCHS, _LEAST_STEPS, _RATE = 128, 8, 400, 0.01
_MOST_STEPS = 800
_DECAY, _GROUP_DECAY = 0.1, 2.0

Loss = Callable[[Tensor, Tensor], Tensor]
"""Takes the scores [B, S] of some cases, and those cases' numbers [B]."""


@dataclass(frozen=True)
class Cases:
    """Q lists of S candidates from validation data."""

    features: Tensor
    """[Q, S, F], in any precision."""
    groups: Tensor
    """[Q]: such as a query's relation. Each group gets weights of its own, which are drawn towards the common ones."""
    folds: Tensor
    """[Q], from 0 to FOLDS - 1. Cases that tell of each other belong in one fold."""
    weights: Tensor
    """[Q, S]: above 0 for a right candidate, below 0 for a wrong one, and 0 for one that does not count."""


def ordering_loss(cases: Cases) -> Loss:
    """The cross-entropy of each right candidate against the wrong ones of its list."""

    def loss(scores: Tensor, some: Tensor) -> Tensor:
        weights = cases.weights[some]
        rivals = scores.masked_fill(weights >= 0, -1e4).logsumexp(1, keepdim=True)
        return (weights.relu() * nn.functional.softplus(rivals - scores)).sum(1).mean()

    return loss


def verdict_loss(cases: Cases) -> Loss:
    """The logistic loss of each candidate by itself."""

    def loss(scores: Tensor, some: Tensor) -> Tensor:
        weights = cases.weights[some]
        return (weights.abs() * nn.functional.softplus(-weights.sign() * scores)).sum(1).mean()

    return loss


class _Member(nn.Module):
    """A linear term, a linear term for each group, and two hidden layers that also see the group."""

    def __init__(self, features: int, groups: int) -> None:
        super().__init__()
        self.linear, self.first = nn.Parameter(torch.zeros(features)), nn.Linear(features, _HIDDEN)
        self.rest = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(_HIDDEN, _NARROW), nn.ReLU(), nn.Linear(_NARROW, 1))
        self.by_group = nn.Parameter(torch.zeros(groups, features + _HIDDEN + 1))

    def forward(self, x: Tensor, groups: Tensor) -> Tensor:
        linear, hidden, bias = self.by_group.index_select(0, groups)[:, None].split([x.shape[-1], _HIDDEN, 1], -1)
        deep = self.rest(self.first(x) + hidden)
        return (deep + x @ (self.linear + 0.3 * linear).mT + bias)[..., 0]


class Judge(Stored):
    """The mean of FOLDS members, each of which was fitted without one fold."""

    centre: Tensor
    spread: Tensor
    line: Tensor
    """A slope and a shift for the mean, which `calibrate` sets."""

    def __init__(self, features: int, groups: int) -> None:
        super().__init__()
        self.members = nn.ModuleList(_Member(features, groups) for _ in range(FOLDS))
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.register_buffer("line", torch.tensor([1.0, 0.0]))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Judge:
        with seeded(0):
            judge = cls(len(arrays["centre"]), len(arrays["members.0.by_group"]))
        return judge._load(arrays)

    def _standard(self, features: Tensor) -> Tensor:
        return (features - self.centre).div_(self.spread).clamp_(-_FARTHEST, _FARTHEST)

    @torch.no_grad()
    def forward(self, features: Tensor, groups: Tensor) -> Tensor:
        """The scores [B, S] of features [B, S, F]."""
        x = self._standard(features.contiguous())
        return torch.stack([member(x, groups) for member in self.members]).mean(0) * self.line[0] + self.line[1]

    def calibrate(self, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Make log-odds of held-out scores by Platt's scaling, and give those. `weights` are signed as in `Cases`."""

        def loss(line: np.ndarray) -> float:
            return (
                np.abs(weights)
                @ np.logaddexp(0, -np.sign(weights) * (line[0] * scores + line[1]))
                / np.abs(weights).sum()
            )

        # A slope above 0 keeps the order, and one that is bounded keeps a perfect split from giving certainty.
        line = scipy.optimize.minimize(loss, np.array([1.0, 0.0]), bounds=[(0.05, 2), (None, None)]).x
        self.line = torch.tensor(line, dtype=torch.float32)
        return line[0] * scores + line[1]


def fit_judge(cases: Cases, groups: int, loss: Loss, seed: int) -> tuple[Judge, Tensor]:
    """The judge, and the scores [Q, S] that each case gets from the member that never saw it."""
    with seeded(seed):
        judge = Judge(cases.features.shape[-1], groups)
    random, step = torch.Generator().manual_seed(seed), -(-len(cases.features) // 2000)
    sample = cases.features[::step][cases.weights[::step] != 0].float()
    judge.centre, deviation = sample.mean(0), sample.std(0, correction=0)
    # What never varied has taught nothing, so it is silenced.
    judge.spread = deviation.clamp_min(0.05).where(deviation > 0, torch.inf)
    telling, held_out = (cases.weights != 0).any(1), torch.zeros(cases.weights.shape)
    for fold, member in enumerate(judge.members):
        own = (telling & (cases.folds != fold)).nonzero()[:, 0]
        if len(own):
            _fit(member, lambda some: (judge._standard(cases.features[some]), cases.groups[some]), own, loss, random)
        with torch.no_grad():
            for some in (cases.folds == fold).nonzero()[:, 0].split(_BATCH):
                held_out[some] = member(judge._standard(cases.features[some]), cases.groups[some])
    return judge.eval(), held_out


@torch.enable_grad()
def _fit(
    member: nn.Module,
    inputs: Callable[[Tensor], tuple[Tensor, Tensor]],
    own: Tensor,
    loss: Loss,
    random: torch.Generator,
) -> None:
    size = min(_BATCH * (1 if inputs(own[:1])[0].shape[1] > 1 else 8), max(8, _EPOCHS * len(own) // _LEAST_STEPS))
    common = [each for name, each in member.named_parameters() if name != "by_group"]
    parts = [{"params": common, "weight_decay": _DECAY}, {"params": [member.by_group], "weight_decay": _GROUP_DECAY}]
    optimiser, steps = torch.optim.AdamW(parts, fused=True), min(_EPOCHS * math.ceil(len(own) / size), _MOST_STEPS)
    batches = (some for _ in range(_EPOCHS) for some in own[torch.randperm(len(own), generator=random)].split(size))
    for step, some in zip(range(steps), batches, strict=False):
        for part in optimiser.param_groups:
            part["lr"] = _RATE * min(1, (step + 1) / 20) * (1 - step / steps)
        optimiser.zero_grad()
        loss(member(*inputs(some)), some).backward()
        optimiser.step()
