"""First contact with a GPU: the Triton kernels serve it only after they have agreed with their twin there."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import torch

from swift.costs import Cost
from swift.kernels.gpu.memory import require_room
from swift.kernels.interface import Transport
from swift.kernels.plain import TorchTransport
from swift.options import Options, Precision
from swift.team import Team
from swift.tensors import Columns, SparseTensor, unfold

TOLERANCE = 2e-4
"""Of the largest entry of the statistics, or of the scalings."""

_SHAPE, _RANK = (67, 3, 4), 17
"""The first mode and the rank each need a second tile."""


def _triton_transport() -> type[TorchTransport]:
    from swift.kernels.gpu.transport import TritonTransport

    return TritonTransport


def _compare(kind: type[TorchTransport], device: str, precision: Precision, reach: int | None) -> float:
    """One mode's pass over a tiny tensor, beside the plain one in float64 on the CPU. `reach` is None if dense."""
    random, size = np.random.default_rng(0), _SHAPE[0]
    columns = unfold(SparseTensor(random.integers(_SHAPE, size=(19, 3)), random.uniform(1, 9, 19), _SHAPE), 0)
    neighbours = None if reach is None else (np.arange(size)[:, None] + np.arange(reach)) % size
    cost, stack = Cost(random.random((size, reach or size)) / 4, neighbours), random.random((sum(_SHAPE), _RANK))

    def outputs(kind: type[TorchTransport], device: str, precision: Precision) -> list[np.ndarray]:
        transport = kind([columns], [cost], Options(rank=_RANK, sweeps=2, precision=precision), Team(device=device))
        return [
            transport.download(each) for each in (transport.statistics(transport.upload(stack)), *transport.scalings)
        ]

    pairs = zip(outputs(kind, device, precision), outputs(TorchTransport, "cpu", "float64"), strict=True)
    largest = float(np.max([np.abs(found - wanted).max() / np.abs(wanted).max() for found, wanted in pairs]))
    if not largest <= TOLERANCE:
        raise FloatingPointError(
            f"the transport differs from its twin by {largest:.1e}, and {TOLERANCE:.0e} is allowed"
        )
    return largest


def comparisons(device: str) -> dict[str, Callable[[], float]]:
    """For each form, a call that holds it to the twin and gives their difference. `ImportError` without Triton."""
    compare = partial(_compare, _triton_transport(), device)
    return {
        "dense_float32": partial(compare, "float32", None),
        "dense_float64": partial(compare, "float64", None),
        "neighbours": partial(compare, "float64", 3),
    }


@cache
def _objection(device: str) -> str | None:
    try:
        for compare in comparisons(device).values():
            compare()
    except torch.OutOfMemoryError:
        raise  # This says nothing of the kernels, so they are tried again.
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[-300:]}"
    return None


def gpu_transport(modes: Sequence[Columns], costs: Sequence[Cost | None], options: Options, team: Team) -> Transport:
    require_room(modes, costs, options, team.device)
    if os.environ.get("GEOSWIFT_KERNELS") == "torch":
        return TorchTransport(modes, costs, options, team)
    if objection := _objection(team.device):
        cure = "see geoswift doctor --gpu, or set GEOSWIFT_KERNELS=torch"
        warnings.warn(
            f"swift uses torch on {team.device}, which is slower than Triton ({objection}); {cure}", stacklevel=1
        )
        return TorchTransport(modes, costs, options, team)
    return _triton_transport()(modes, costs, options, team)
