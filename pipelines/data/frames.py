"""Data in memory as a file or a location, so that it goes through the same reader and checks as any other."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection, Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from pipelines.base.errors import UserError
from pipelines.base.storage import Held, Location, locate

if TYPE_CHECKING:
    import pandas as pd
    import scipy.sparse

Data: TypeAlias = (
    "str | os.PathLike[str] | pd.DataFrame | pa.Table | scipy.sparse.sparray | scipy.sparse.spmatrix | Collection[Any]"
)
"""A path, a URI or a public set's name; a table; a sparse array; or a list of rows or of ids."""
WIDEST_ROWS = 16
"""A dense matrix with more columns is not taken for a list of rows."""
_NOWHERE = fs.LocalFileSystem()


@contextmanager
def as_file(data: Data, name: str) -> Iterator[str]:
    """A path as it is, and anything else as a temporary Parquet file, which messages call `name`."""
    if isinstance(data, str | os.PathLike):
        yield os.fspath(data)
        return
    with tempfile.TemporaryDirectory(prefix="geoswift-") as folder:
        file = Path(folder, f"{name}.parquet")
        pq.write_table(as_table(data, name), file)
        try:
            yield str(file)
        except UserError as error:
            raise UserError(str(error).replace(str(file), name)) from None


def as_location(data: Data, name: str) -> Location:
    """A path as it is, and anything else where it is: in memory."""
    if isinstance(data, str | os.PathLike):
        return locate(data)
    return Held(_NOWHERE, name, data if isinstance(data, Mapping) else _plain_rows(data) or as_table(data, name))


def _plain_rows(data: Any) -> pa.Table | None:
    """A list of texts, or of rows of texts, without pandas: that would take longer than to answer it."""
    if type(data) not in (list, tuple) or not data:
        return None
    is_rows = all(type(row) in (list, tuple) and len(row) == len(data[0]) for row in data)
    columns = list(zip(*data, strict=True)) if is_rows else [data]
    if not all(type(cell) is str for column in columns for cell in column):
        return None
    return pa.Table.from_arrays([pa.array(each, pa.string()) for each in columns], list(map(str, range(len(columns)))))


def as_table(data: Any, name: str) -> pa.Table:
    import pandas as pd
    import scipy.sparse

    if isinstance(data, pa.Table):
        return data
    if _is_tensor(data):
        return _cells(data, name)
    if scipy.sparse.issparse(data) or (isinstance(data, np.ndarray) and data.ndim == 2 and is_plainly_a_matrix(data)):
        cells = scipy.sparse.coo_array(data, copy=True)
        cells.sum_duplicates()
        cells.eliminate_zeros()
        modes = ["row", "column"] if cells.ndim == 2 else [f"mode{mode + 1}" for mode in range(cells.ndim)]
        return pa.table([*cells.coords, cells.data.astype(float)], [*modes, "value"])
    if (
        hasattr(data, "schema")
        and hasattr(data, "__arrow_c_stream__")
        and not isinstance(data, pd.DataFrame | pd.Series)
    ):
        # Through pandas, a polars frame or a record batch would lose its column names.
        return pa.table(data)
    if isinstance(data, Set):
        data = sorted(data, key=str)
    try:
        # Objects, so that a column of whole numbers with one ? or None is not made floats.
        frame = data if isinstance(data, pd.DataFrame) else pd.DataFrame(data, dtype=object)
    except (TypeError, ValueError):
        raise UserError(
            f"{name} is a {type(data).__name__}; give a path, a DataFrame, an Arrow table, a sparse array or a list."
        ) from None
    if frame is data and any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    return pa.table([_column(column) for _, column in frame.items()], [str(label) for label in frame.columns])


def is_plainly_a_matrix(array: np.ndarray) -> bool:
    """Whether an array of two dimensions cannot list rows of ids: it is too wide, or its rows begin with fractions."""
    has_fractions = array.dtype.kind == "f" and bool((np.nan_to_num(array[:, :2]) % 1).any())
    return array.dtype.kind in "biuf" and (array.shape[1] > WIDEST_ROWS or has_fractions or array.dtype.kind == "b")


def _is_tensor(data: Any) -> bool:
    """An array of three modes or more, a masked one, or any of pyttb's or TensorLy's. Other matrices may list rows."""
    library = type(data).__module__.partition(".")[0]
    is_array = library == "torch" or isinstance(data, np.ndarray)
    is_sparse = library == "torch" and data.is_sparse
    return library in ("pyttb", "tensorly") or is_sparse or np.ma.isMaskedArray(data) or (is_array and data.ndim > 2)


def _cells(data: Any, name: str) -> pa.Table:
    import swift

    try:
        indices, values = swift.as_tensor(data).entries()
    except swift.SwiftError as error:
        raise UserError(f"{name}: {error}.") from None
    modes = ["row", "column"] if indices.shape[1] == 2 else [f"mode{mode + 1}" for mode in range(indices.shape[1])]
    return pa.table([*indices.T, values], [*modes, "value"])


def _column(column: pd.Series) -> pa.Array:
    """Anything can stand in a column that is not wanted, so what Parquet might not store becomes text."""
    with suppress(pa.ArrowException, OverflowError, TypeError):
        cells = pa.array(column, from_pandas=True)
        if not pa.types.is_struct(cells.type):
            return cells
    return pa.array(column.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)
