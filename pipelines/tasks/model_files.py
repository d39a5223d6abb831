"""Arrays as safetensors, and a model as arrays with Parquet tables."""

from __future__ import annotations

import hashlib
import io
import json
import os
from collections.abc import Mapping
from typing import Any, BinaryIO, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy

from geoselect.tables import mapped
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
    large = {name: array for name, array in packed.items() if _is_large(name, array.nbytes)}
    content = safetensors.numpy.save({name: array for name, array in packed.items() if name not in large})
    if not large:
        storage.write_bytes(location, content)
        return
    # The library can only write what is all in memory, so the large tables are put before its file's own.
    (header, start), end = _header(io.BytesIO(content)), 0
    for entry in header.values():
        entry["data_offsets"] = [sum(array.nbytes for array in large.values()) + at for at in entry["data_offsets"]]
    for name, array in large.items():
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": [end, end := end + array.nbytes]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with storage.writing(location) as stream:
        stream.write(len(text).to_bytes(8, "little") + text)
        for array in large.values():
            for piece in mapped.pieces(len(array), array[0].nbytes):
                stream.write(array[piece].data)
        stream.write(memoryview(content)[start:])


def read_arrays(location: Location) -> dict[str, np.ndarray]:
    """A large table of embeddings on this machine's disk stays there, and cannot be changed."""
    if not storage.is_local(location) or os.path.getsize(location.path) <= mapped.LARGE_BYTES:
        return storage.read_parsed(location, _arrays)
    try:
        with safetensors.safe_open(location.path, "numpy") as checked, open(location.path, "rb") as file:
            (header, start), arrays = _header(file), {}
            for name, entry in header.items():
                first, last = entry["data_offsets"]
                stays = _is_large(name, last - first)
                arrays[name] = (
                    mapped.mapped(file, entry["shape"], np.float32, start + first)
                    if stays
                    else checked.get_tensor(name)
                )
            return arrays
    except safetensors.SafetensorError as error:
        raise Damaged(storage.show(location)) from error


def _is_large(name: str, size: int) -> bool:
    """Our own tables are float32, and never written to. Of a user's module neither is known."""
    return name.endswith("embeddings") and "module." not in name and size > mapped.LARGE_BYTES


def _header(file: BinaryIO) -> tuple[dict[str, Any], int]:
    """A safetensors file's list of arrays, and where their bytes begin."""
    length = int.from_bytes(file.read(8), "little")
    return json.loads(file.read(length)), 8 + length


def _arrays(content: bytes) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load(content)
    except safetensors.SafetensorError as error:
        raise ValueError(error) from error


def write_model(folder: Location, model: SavedModel) -> None:
    for name, table in model.tables.items():
        write = write_rows if table.nbytes > mapped.LARGE_BYTES else storage.write_table
        write(storage.child(folder, f"{name}.parquet"), table)
    # Last, so that a folder with weights is a whole model.
    listed = np.frombuffer(json.dumps(list(model.tables)).encode(), np.uint8)
    write_arrays(storage.child(folder, _WEIGHTS), {**model.arrays, _LISTED: listed})


def write_rows(location: Location, table: pa.Table) -> None:
    """Parquet, piece by piece, for a table whose columns may lie in a file."""
    with storage.writing(location) as stream, pq.ParquetWriter(stream, table.schema) as writer:
        for piece in mapped.pieces(len(table), table.nbytes // max(1, len(table))):
            writer.write_table(table[piece])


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
