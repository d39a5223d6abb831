"""Arrays as safetensors, and a model as arrays with Parquet tables."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy

from geoselect.tables import mapped
from pipelines.base import checksums, storage
from pipelines.base.errors import Damaged, curable
from pipelines.base.storage import Location
from pipelines.tasks.contract import SavedModel

_WEIGHTS = "weights.safetensors"
_READ_ONLY = "embeddings", "train", "lists"
_LISTED = "_tables"
"""The array that names the model's tables, so that the loss of an optional one is noticed. Format 1 has none."""


class _Tables(dict[str, pa.Table]):
    folder = cure = ""

    def __missing__(self, name: str) -> NoReturn:
        raise Damaged(f"{self.folder}/{name}.parquet", "missing", self.cure)


class _Arrays(dict[str, np.ndarray]):
    """In a file without a checksum, damage to an array's name shows only when that array is wanted."""

    file = cure = ""

    def __missing__(self, name: str) -> NoReturn:
        raise Damaged(self.file, f"without its array {name}", self.cure)


def write_arrays(location: Location, arrays: Mapping[str, np.ndarray]) -> None:
    """Piece by piece: the library can only write what is all in memory. The checksum is the last array."""
    # The widest numbers come first, so that every array is aligned.
    ordered = dict(sorted(((name, np.asarray(x)) for name, x in arrays.items()), key=lambda each: -each[1].itemsize))
    ordered[checksums.KEY], header, end = np.frombuffer(checksums.BLANK.encode(), np.uint8), {}, 0
    for name, array in ordered.items():
        kind = "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": [end, end := end + array.nbytes]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with storage.writing(location) as stream, checksums.filling_in(stream) as sink:
        sink.write(len(text).to_bytes(8, "little") + text)
        for array in ordered.values():
            for piece in mapped.in_pieces(array):
                sink.write(piece.tobytes())


def read_arrays(location: Location) -> dict[str, np.ndarray]:
    """The large tables of a large file stay on this machine's disk, and cannot be changed."""
    is_large = storage.size(location) > mapped.LARGE_BYTES
    arrays = _mapped_arrays(location) if is_large else storage.read_parsed(location, _arrays)
    arrays.pop(checksums.KEY, None)
    return arrays


def _mapped_arrays(location: Location) -> dict[str, np.ndarray]:
    arrays = {}
    with storage.opened_here(location) as file:
        start = 8 + int.from_bytes(file.read(8), "little")
        for name, entry in json.loads(file.read(start - 8)).items():
            (first, last), kind = entry["data_offsets"], entry["dtype"]
            dtype = np.dtype(bool if kind == "BOOL" else f"{kind[0].lower()}{int(kind[1:]) // 8}")
            # Ours are never written to. Of a user's module that is not known.
            if last - first > mapped.PIECE_BYTES and name.endswith(_READ_ONLY) and "module." not in name:
                arrays[name] = mapped.mapped(file, entry["shape"], dtype, start + first)
            else:
                file.seek(start + first)
                arrays[name] = np.fromfile(file, dtype, (last - first) // dtype.itemsize).reshape(entry["shape"])
    return arrays


def _arrays(content: bytes) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load(content)
    except safetensors.SafetensorError as error:
        raise ValueError(error) from error


def write_model(folder: Location, model: SavedModel) -> None:
    for name, table in model.tables.items():
        write = write_rows if table.nbytes > mapped.PIECE_BYTES else storage.write_table
        write(storage.child(folder, f"{name}.parquet"), table)
    # Last, so that a folder with weights is a whole model.
    listed = np.frombuffer(json.dumps(list(model.tables)).encode(), np.uint8)
    write_arrays(storage.child(folder, _WEIGHTS), {**model.arrays, _LISTED: listed})


def write_rows(location: Location, table: pa.Table) -> None:
    """Parquet, piece by piece, for a table whose columns may lie in a file."""
    pieces = mapped.pieces(len(table), table.nbytes // max(1, len(table)))
    with storage.writing(location) as stream:
        storage.write_parquet(stream, table.schema, (table[piece] for piece in pieces))


def _mapped_table(location: Location) -> pa.Table:
    """One of codes, whose columns lie in files."""
    with storage.opened_here(location) as file:
        parquet, start = pq.ParquetFile(file, pre_buffer=False), 0
        columns = {name: mapped.empty((parquet.metadata.num_rows,), np.int32) for name in parquet.schema_arrow.names}
        for batch in parquet.iter_batches(1 << 20, use_threads=False):
            for name, column in columns.items():
                column[start : start + len(batch)] = batch[name].to_numpy()
            start += len(batch)
            mapped.let_go()
    return pa.table(columns)


def has_model(folder: Location) -> bool:
    return storage.exists(storage.child(folder, _WEIGHTS))


def read_model(folder: Location, cure: str = "") -> SavedModel:
    """`cure` is what else can be done if a file is damaged."""
    tables, weights = _Tables(), storage.child(folder, _WEIGHTS)
    tables.folder, tables.cure = storage.show(folder), cure
    with curable(cure):
        if not has_model(folder):
            raise Damaged(storage.show(weights), "missing")
        arrays = _Arrays(read_arrays(weights))
        arrays.file, arrays.cure = storage.show(weights), cure
        for name in (name for name in storage.names(folder) if name.endswith(".parquet")):
            file = storage.child(folder, name)
            is_large = name == "train.parquet" and storage.size(file) > mapped.PIECE_BYTES
            tables[name.removesuffix(".parquet")] = _mapped_table(file) if is_large else storage.read_table(file)
    listed = json.loads(arrays.pop(_LISTED).tobytes()) if _LISTED in arrays else ()
    return SavedModel(arrays, {name: tables[name] for name in listed} or tables)


def weights_hash(model: SavedModel) -> str:
    whole = hashlib.sha256()
    for _, array in sorted(model.arrays.items()):
        whole.update(np.ascontiguousarray(array).data)
    return whole.hexdigest()[:16]
