"""Matrix Market, NumPy and MATLAB files, each through its library's reader."""

from __future__ import annotations

import io
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pipelines.base.errors import UserError
from pipelines.base.storage import Held, Location
from pipelines.data.frames import is_plainly_a_matrix
from pipelines.data.reading.settings import ReadSettings

if TYPE_CHECKING:
    import scipy.sparse

ENDING = r"\.(mtx|npy|npz|mat)(\.(gz|bz2|zst))?"
FORMATS = {"mtx": "Matrix Market", "npy": "NumPy", "npz": "NumPy", "mat": "MATLAB"}
_STARTS = {b"%%MatrixMarket": "mtx", b"\x93NUMPY": "npy", b"MATLAB 5.0": "mat", b"MATLAB 7.3": "mat"}


def array_format(file: Location) -> str | None:
    """A key of `FORMATS`, by the file's ending or its first bytes."""
    if isinstance(file, Held):
        return None
    if ending := re.search(f"{ENDING}$", file.path.lower()):
        return ending[1]
    with file.filesystem.open_input_stream(file.path, compression=None) as stream:
        start = stream.read(20).removeprefix(b"\xef\xbb\xbf")
    return next((kind for magic, kind in _STARTS.items() if start.startswith(magic)), None)


def first_index(kind: str) -> int:
    """As the format's own users count."""
    return int(kind in ("mtx", "mat"))


def load_array(
    file: Location, kind: str, settings: ReadSettings, check_entries: Callable[[int], None] = lambda count: None
) -> np.ndarray | scipy.sparse.coo_array:
    """No pickle is ever loaded. `check_entries` may refuse a Matrix Market file by its size line."""
    import scipy.io
    import scipy.sparse

    try:
        with file.filesystem.open_input_stream(file.path) as stream:
            content = stream.read()
        if kind == "mtx":
            content = content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            check_entries(scipy.io.mminfo(io.BytesIO(content))[2])
            array = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(content)))
        elif kind == "mat":
            array = _chosen(file, scipy.io.loadmat(io.BytesIO(content)), settings)
        elif isinstance(array := np.load(io.BytesIO(content)), Mapping):
            is_sparse = {"format", "shape", "data"} <= array.keys()
            array = scipy.sparse.load_npz(io.BytesIO(content)) if is_sparse else _chosen(file, array, settings)
    except UserError:
        raise
    except NotImplementedError:
        raise UserError(f"{file.path} is in MATLAB's HDF5 format; save it again with save(..., '-v7').") from None
    except MemoryError:
        raise UserError(f"{file.path} holds more than fits in this machine's memory; take a part.") from None
    except (
        *(ValueError, TypeError, IndexError, KeyError, OverflowError, OSError, EOFError),
        *(zipfile.BadZipFile, zlib.error, scipy.io.matlab.MatReadError),
    ) as error:
        why = "it holds Python objects" if "pickle" in str(error) else error
        raise UserError(f"{file.path} is not a {FORMATS[kind]} file of real numbers ({why}); save it again.") from None
    if not _is_table(array):
        raise UserError(
            f"{file.path} holds {array.dtype} in the shape {array.shape}; "
            "save an array of real numbers with two or more dimensions."
        )
    return scipy.sparse.coo_array(array) if scipy.sparse.issparse(array) else array


def nonzeros(file: Location, array: np.ndarray | scipy.sparse.coo_array) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """Each mode's indices from 0, and the values."""
    if array.dtype.kind == "U":
        raise UserError(f"{file.path} holds text, which cannot be a matrix's values; set layout=table.")
    if isinstance(array, np.ndarray):
        return (indices := np.nonzero(array)), array[indices].astype(np.float64)
    return array.coords, array.data.astype(np.float64)


def holds_rows(array: Any, settings: ReadSettings) -> bool:
    """Whether it may list rows of ids, and not a value for each cell. The task then checks that its columns fit."""
    if not isinstance(array, np.ndarray) or array.ndim != 2:
        return False
    return settings.layout != "matrix" if settings.layout else not is_plainly_a_matrix(array)


def _is_table(array: Any) -> bool:
    return hasattr(array, "dtype") and array.ndim >= 2 and array.dtype.kind in "biufU"


def _chosen(file: Location, held: Mapping[str, Any], settings: ReadSettings) -> Any:
    names = [name for name in held if not name.startswith("__")]
    if settings.array_name in names:
        return np.asarray(found) if isinstance(found := held[settings.array_name], str) else found
    # MATLAB keeps numbers and vectors as matrices too.
    usable = [name for name in names if _is_table(array := held[name]) and sum(n > 1 for n in array.shape) > 1]
    if len(usable) == 1 and settings.array_name is None:
        return held[usable[0]]
    cure = " or ".join(f"array_name={name}" for name in usable[:6])
    raise UserError(
        f"{file.path} holds {', '.join(names[:12]) or 'nothing'}; "
        + (f"set {cure}." if cure else "save a plain or sparse array of numbers with two or more dimensions.")
    )
