"""What a fit needs of a worker's memory, so that one which cannot fit is refused before it allocates."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from swift.errors import SwiftError

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_CURES = {
    "nonzeros": "use more workers on more machines",
    "factors": "lower the rank, or renumber each mode's indices without gaps",
    "costs": "set dense to false, or keep fewer neighbours",
}


def machine_memory() -> int:
    """The bytes of this machine, or of this container if it has fewer."""
    limits = [psutil.virtual_memory().total]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)


def bytes_needed(shape: Sequence[int], rank: int, pairs: int, nonzeros: int, threads: int) -> dict[str, int]:
    """About the peak of one fit, by part. `pairs` counts the entries of all its costs."""
    order = len(shape)
    return {
        "nonzeros": order * (8 * order + 48) * nonzeros,
        "factors": 8 * (threads + 4) * rank * sum(shape),
        "costs": 16 * pairs,
    }


def require_room(
    shape: Sequence[int], rank: int, *, pairs: int = 0, nonzeros: int = 0, threads: int = 1, fits: int = 1
) -> None:
    parts, memory = bytes_needed(shape, rank, pairs, nonzeros, threads), machine_memory()
    if (needed := fits * sum(parts.values())) > memory:
        largest = max(parts, key=parts.__getitem__)
        raise SwiftError(
            f"{'a fit' if fits == 1 else f'{fits} fits'} of rank {rank} to the shape {tuple(shape)} would need "
            f"{needed / 1e9:,.1f} GB, most of it for the {largest}, and this machine has {memory / 1e9:.1f} GB: "
            f"{_CURES[largest]}{', or use fewer folds' * (fits > 1)}"
        )
