"""Arrays as safetensors, and a model as arrays with Parquet tables."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import NoReturn

import numpy as np
import pyarrow as pa
import safetensors.numpy

from pipelines.base import storage
from pipelines.base.errors import Damaged, curable
from pipelines.base.storage import Location
from pipelines.tasks.contract import SavedModel

_WEIGHTS = "weights.safetensors"
_LISTED = "_tables"
"""The array that names the model's tables, so that the loss of an optional one is noticed. Format 1 has none."""


class _Tables(dict[str, pa.Table]):
    folder = cure = ""

    def __missing__(self, name: str) -> NoReturn:
        raise Damaged(f"{self.folder}/{name}.parquet", "missing", self.cure)


def write_arrays(location: Location, arrays: Mapping[str, np.ndarray]) -> None:
    # safetensors stores a strided array's memory as it lies, which would scramble a transpose.
    packed = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    storage.write_bytes(location, safetensors.numpy.save(packed))


def read_arrays(location: Location) -> dict[str, np.ndarray]:
    return storage.read_parsed(location, _arrays)


def _arrays(content: bytes) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load(content)
    except safetensors.SafetensorError as error:
        raise ValueError(error) from error


def write_model(folder: Location, model: SavedModel) -> None:
    for name, table in model.tables.items():
        storage.write_table(storage.child(folder, f"{name}.parquet"), table)
    # Last, so that a folder with weights is a whole model.
    listed = np.frombuffer(json.dumps(list(model.tables)).encode(), np.uint8)
    write_arrays(storage.child(folder, _WEIGHTS), {**model.arrays, _LISTED: listed})


def has_model(folder: Location) -> bool:
    return storage.exists(storage.child(folder, _WEIGHTS))


def read_model(folder: Location, cure: str = "") -> SavedModel:
    """`cure` is what else can be done if a file is damaged."""
    tables, weights = _Tables(), storage.child(folder, _WEIGHTS)
    tables.folder, tables.cure = storage.show(folder), cure
    with curable(cure):
        if not has_model(folder):
            raise Damaged(storage.show(weights), "missing")
        arrays = read_arrays(weights)
        for name in (name for name in storage.names(folder) if name.endswith(".parquet")):
            tables[name.removesuffix(".parquet")] = storage.read_table(storage.child(folder, name))
    listed = json.loads(arrays.pop(_LISTED).tobytes()) if _LISTED in arrays else ()
    return SavedModel(arrays, {name: tables[name] for name in listed} or tables)


def weights_hash(model: SavedModel) -> str:
    whole = hashlib.sha256()
    for _, array in sorted(model.arrays.items()):
        whole.update(np.ascontiguousarray(array).data)
    return whole.hexdigest()[:16]
