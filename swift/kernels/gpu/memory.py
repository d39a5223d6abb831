"""What a fit needs of a GPU, so that one which cannot fit is refused before it allocates."""

from collections.abc import Sequence

import torch

from swift.costs import Cost
from swift.errors import SwiftError
from swift.options import Options
from swift.tensors import Columns

_CURES = {
    "nonzeros": "use more workers, or keep fewer neighbours",
    "columns": "use more workers",
    "factors": "lower the rank",
    "costs": "set dense to false",
}


def bytes_needed(modes: Sequence[Columns], costs: Sequence[Cost | None], rank: int) -> dict[str, int]:
    """About what one fit keeps on a GPU, by part. A block's temporaries are bounded, and are not counted."""
    links = [1 if cost is None else 0 if cost.neighbours is None else cost.values.shape[1] for cost in costs]
    return {
        "nonzeros": sum(len(own.rows) * (24 + 24 * each) for own, each in zip(modes, links, strict=True)),
        "columns": sum(8 * len(own) * (len(modes) + 2) for own in modes),
        "factors": 16 * rank * sum(own.size for own in modes),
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
