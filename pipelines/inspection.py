"""`inspect`: how the data is understood, before any training."""

from collections.abc import Mapping
from typing import Any

from pipelines.datasets import find_data
from pipelines.registry import get_task
from pipelines.settings import given_values, resolve
from pipelines.storage import PathOrUri
from pipelines.task import Summary


def inspect(task: str, data: PathOrUri, *, settings: Mapping[str, Any] | None = None) -> Summary:
    """Read and check `data` as `train` would, and return its counts, notes and warnings."""
    found = get_task(task)
    resolved = resolve(found, given_values(found, settings))
    return found.inspect(find_data(data), resolved)
