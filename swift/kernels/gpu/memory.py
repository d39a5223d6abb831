"""What a fit needs of a GPU, so that one which cannot fit is refused before it allocates."""

from collections.abc import Sequence

import torch

from swift.costs import Cost
from swift.errors import SwiftError
from swift.kernels.plain import BLOCK_NUMBERS
from swift.options import Options
from swift.tensors import Columns

_CURES = {
    "nonzeros": "use more workers, or keep fewer neighbours",
    "columns": "use more workers, or lower the rank",
    "factors": "lower the rank",
    "costs": "set dense to false",
}


def bytes_needed(modes: Sequence[Columns], costs: Sequence[Cost | None], rank: int) -> dict[str, int]:
    """About what one fit needs of a GPU, by part. `modes` are those along which mass moves."""
    links = [1 if cost is None else 0 if cost.neighbours is None else cost.values.shape[1] for cost in costs]
    rows = max(max(own.offset + own.size, int(own.anchors.max(initial=0)) + 1) for own in modes)
    # Under a dense cost, a block holds all cells and all components of its columns.
    passing = [
        0 if each else len(own) // (len(own.rows) * own.size // BLOCK_NUMBERS + 1) * (16 * own.size + 28 * rank)
        for own, each in zip(modes, links, strict=True)
    ]
    return {
        "nonzeros": sum(len(own.rows) * (32 + 40 * each) for own, each in zip(modes, links, strict=True)),
        "columns": sum(8 * (own.anchors.size + 2 * len(own)) for own in modes) + max(passing),
        "factors": 16 * rank * rows,
        "costs": sum(4 * cost.values.size for cost in costs if cost is not None),
    }


def require_room(modes: Sequence[Columns], costs: Sequence[Cost | None], options: Options, device: str) -> None:
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free, parts = torch.cuda.mem_get_info(device)[0] + cached, bytes_needed(modes, costs, options.rank)
    if (needed := sum(parts.values())) > free:
        largest = max(parts, key=parts.__getitem__)
        raise SwiftError(
            f"a fit would need {needed / 1e9:,.1f} GB of the GPU, most of it for the {largest}, and it has "
            f"{free / 1e9:,.1f} GB free: {_CURES[largest]}, or share the GPU less"
        )
