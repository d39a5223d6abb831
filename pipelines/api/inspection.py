"""`inspect`: how the data is understood, before any training."""

from collections.abc import Mapping
from typing import Any

from pipelines.base.errors import UserError
from pipelines.base.settings import given_values, resolve
from pipelines.base.storage import PathOrUri
from pipelines.data.datasets import find_data
from pipelines.tasks.contract import Curved, Summary
from pipelines.tasks.registry import get_task


def inspect(
    task: str, data: PathOrUri, *, settings: Mapping[str, Any] | None = None, curvature: bool = False
) -> Summary:
    """Read and check `data` as `train` would, and return its counts, notes and warnings.

    `curvature` adds an estimate of the training graph's curvature to the counts, with its standard error.
    """
    found = get_task(task)
    resolved = resolve(found, given_values(found, settings))
    if not curvature:
        return found.inspect(find_data(data), resolved)
    if not isinstance(found, Curved):
        raise UserError(f"The data of the {found.name} task is no graph, and has no curvature; leave out --curvature.")
    return found.inspect_curvature(find_data(data), resolved)
