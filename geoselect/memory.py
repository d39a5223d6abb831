"""What a training needs of a GPU, so that one which cannot fit is refused before it allocates."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from geoselect.kernels.portable import GPU_SCORES
from geoselect.pool import Pool
from geoselect.tables.whole import Pace

_MOMENTS = {"adam": 2, "adagrad": 1, "rowwise": 0}


def link_step(settings: Any, entities: int, examples: int) -> int:
    """About how many numbers a step holds under `LinkSettings`, whose package lies above this file.

    Rows count twice, for their gradients, and candidates and distances once more. What might fit must not be refused.
    """
    pool, batch = Pool.parse(settings.pool), min(settings.batch_size, examples)
    if settings.loss == "cross_entropy":
        rivals = min(settings.candidates or entities, entities)
        return (2 * 4 * batch + 3 * rivals) * pool.dimensions + min(batch * rivals, GPU_SCORES)
    rows = batch * (5 + settings.hard_negatives) + math.ceil(batch / settings.share) * settings.negatives
    return 2 * rows * pool.dimensions + 3 * batch * len(pool) * (1 + settings.hard_negatives + settings.negatives)


def rank_step(settings: Any, items: int, examples: int) -> int:
    """The same under `RankSettings`. With smoothing a step is computed in pieces, which are not counted."""
    if "batch_size" not in settings.spec.settings or settings.smoothing:
        return 0
    pool, batch, shared = Pool.parse(settings.pool), min(settings.batch_size, examples), settings.loss == "softmax"
    rivals = min(settings.candidates, items) if shared else 1 + settings.negatives
    return 3 * ((batch + rivals * (1 if shared else batch)) * pool.dimensions + batch * len(pool) * rivals)


def bytes_needed(model: nn.Module, paces: Mapping[str, Pace], step: int) -> tuple[int, int]:
    """For the weights, their best epoch's copy and their moments; and for a `step`."""
    learned = ((name, each) for name, each in model.named_parameters() if each.requires_grad)
    moments = sum(_MOMENTS[paces.get(name, Pace()).rule] * each.nbytes for name, each in learned)
    return 2 * sum(each.nbytes for each in (*model.parameters(), *model.buffers())) + moments, 4 * step


def free_bytes(device: str) -> float:
    """Of a GPU, with what torch has cached there. Any other device has no limit of its own."""
    if torch.device(device).type != "cuda":
        return math.inf
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def require_room(model: nn.Module, device: str, paces: Mapping[str, Pace], step: int) -> None:
    """Raises `MemoryError` if `device` is a GPU with too little free for a model that is not yet there."""
    free, (weights, passing) = free_bytes(device), bytes_needed(model, paces, step)
    if weights + passing > free:
        cure = "set a smaller pool" if weights > passing else "lower batch_size, negatives or candidates"
        raise MemoryError(
            f"the weights need {weights / 1e9:,.1f} GB and a step {passing / 1e9:,.1f} GB, and the GPU has "
            f"{free / 1e9:,.1f} GB free: {cure}, or share the GPU less"
        )
