"""The gate's part in a CPU link step: what it chooses before the kernel, and what it learns after."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from geoselect.gate import Choice
from geoselect.kernels.cpu import link_loss
from geoselect.link.model import LinkModel
from geoselect.link.settings import LinkSettings
from geoselect.tables.whole import Tables


@dataclass(frozen=True)
class Gating:
    """A gate's answer for B queries."""

    spaces: ndarray
    """[B, K]: the chosen spaces."""
    weighting: ndarray
    """[B, K or N]: what multiplies each computed space's score in a sum, or is added to it in a log-sum-exp."""
    teach: Callable[[ndarray, float, ndarray], float]
    """Takes the gradient by `weighting`, the batch's weight, and the gradient by the heads, which it may add to.
    Returns the weighted balance losses."""


def gate_of(model: LinkModel, tables: Tables, noise: torch.Generator) -> Callable[[ndarray, ndarray], Gating] | None:
    """A function of the queries' heads and relations, or None if the model has no gate."""
    settings = model.settings
    if model.routes is not None and settings.combine == "sum" and settings.balance == 0:
        return partial(_by_hand, model.routes.detach().numpy(), settings.k, tables)
    return partial(_by_autograd, model, tables, noise) if settings.is_gated else None


def _by_hand(routes: ndarray, k: int, tables: Tables, heads: ndarray, relations: ndarray) -> Gating:
    """`Choice.top` and `Choice.straight_through` for the default gate: autograd would take a seventh of a step."""
    used, place = np.unique(relations % len(routes), return_inverse=True)
    logits = routes[used]
    spaces, chosen = np.sort(np.argsort(-logits, kind="stable")[:, :k]), np.zeros_like(logits)
    np.put_along_axis(chosen, spaces, 1, 1)
    soft = np.exp(logits - logits.max(1, keepdims=True))
    soft /= soft.sum(1, keepdims=True)

    def teach(by_weighting: ndarray, weight: float, by_heads: ndarray) -> float:
        each = soft[place]
        tables["routes"].add(used[place], each * (by_weighting - np.einsum("bn,bn->b", each, by_weighting)[:, None]))
        return 0.0

    return Gating(spaces[place], chosen[place], teach)


def _weighting(choice: Choice, settings: LinkSettings) -> Tensor:
    if settings.combine == "sum":
        return choice.straight_through()
    logs = choice.logits.gather(1, choice.spaces).log_softmax(-1)
    if settings.combine == "logsumexp":
        logs = torch.zeros_like(logs)
    if settings.trains_all_spaces:
        return torch.full_like(choice.logits, link_loss.NEVER).scatter(1, choice.spaces, logs)
    return logs


def _by_autograd(
    model: LinkModel, tables: Tables, noise: torch.Generator, heads: ndarray, relations: ndarray
) -> Gating:
    settings = model.settings
    seen = torch.from_numpy(model.embeddings.detach().numpy()[heads if model.gate else heads[:0]]).requires_grad_()
    choice = model.choose(seen, torch.from_numpy(relations), tables.lookup, noise)
    assert choice is not None
    weighting = _weighting(choice, settings)

    def teach(by_weighting: ndarray, weight: float, by_heads: ndarray) -> float:
        spread = weight * settings.balance * choice.balance() if settings.balance > 0 else torch.zeros(())
        ((weighting * torch.from_numpy(by_weighting)).sum() + spread).backward()
        if seen.grad is not None:
            by_heads += seen.grad.numpy().reshape(by_heads.shape)
        return spread.item()

    return Gating(choice.spaces.contiguous().numpy(), weighting.detach().numpy(), teach)
