"""Many things in one flat mapping of arrays."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from geoselect.retrieval.stages import Arrays


def part(arrays: Arrays, name: str) -> dict[str, np.ndarray]:
    return {key.removeprefix(f"{name}."): arrays[key] for key in arrays if key.startswith(f"{name}.")}


def flattened(parts: Mapping[str, Arrays]) -> dict[str, np.ndarray]:
    """The reverse of `part`."""
    return {f"{name}.{key}": array for name, arrays in parts.items() for key, array in arrays.items()}


def to_json(value: object) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def from_json(array: np.ndarray) -> Any:
    return json.loads(array.tobytes())
