"""`inspect`: how the data is understood, before any training."""

from collections.abc import Mapping
from typing import Any

from pipelines.base.settings import given_values, resolve
from pipelines.data.datasets import find_data
from pipelines.data.frames import Data, as_file
from pipelines.tasks.contract import Summary
from pipelines.tasks.registry import get_task


def inspect(task: str, data: Data, *, settings: Mapping[str, Any] | None = None, curvature: bool = False) -> Summary:
    """Read and check `data` as `train` would, and return its counts, notes and warnings.

    `curvature` adds an estimate of the training graph's curvature to the counts, with its standard error.
    """
    found = get_task(task)
    resolved = resolve(found, given_values(found, settings))
    with as_file(data, "data") as path:
        return (found.inspect_curvature if curvature else found.inspect)(find_data(path), resolved)
