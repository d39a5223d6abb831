"""Arrays as safetensors, and a model as arrays with Parquet tables."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping

import numpy as np
import safetensors.numpy

from pipelines.base import storage
from pipelines.base.storage import Location
from pipelines.tasks.contract import SavedModel

_WEIGHTS = "weights.safetensors"


def write_arrays(location: Location, arrays: Mapping[str, np.ndarray]) -> None:
    # safetensors stores a strided array's memory as it lies, which would scramble a transpose.
    packed = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    storage.write_bytes(location, safetensors.numpy.save(packed))


def read_arrays(location: Location) -> dict[str, np.ndarray]:
    return safetensors.numpy.load(storage.read_bytes(location))


def write_model(folder: Location, model: SavedModel) -> None:
    for name, table in model.tables.items():
        storage.write_table(storage.child(folder, f"{name}.parquet"), table)
    # Last, so that a folder with weights is a whole model.
    write_arrays(storage.child(folder, _WEIGHTS), model.arrays)


def has_model(folder: Location) -> bool:
    return storage.exists(storage.child(folder, _WEIGHTS))


def read_model(folder: Location) -> SavedModel:
    files = [name for name in storage.names(folder) if name.endswith(".parquet")]
    tables = {name.removesuffix(".parquet"): storage.read_table(storage.child(folder, name)) for name in files}
    return SavedModel(read_arrays(storage.child(folder, _WEIGHTS)), tables)


def weights_hash(model: SavedModel) -> str:
    whole = hashlib.sha256()
    for _, array in sorted(model.arrays.items()):
        whole.update(np.ascontiguousarray(array).data)
    return whole.hexdigest()[:16]
