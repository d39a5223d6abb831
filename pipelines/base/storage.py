"""Files on a disk or in an object store. Every file written here appears whole or not at all."""

from __future__ import annotations

import json
import os
import posixpath
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from pipelines.base.errors import Damaged, StorageError, UserError

PathOrUri = str | os.PathLike[str]
T = TypeVar("T")

_MOST_MOVED = 5 << 30
"""An object store's move is one copy, which S3 refuses above this size."""
_REMOTE_READS = 5


@dataclass(frozen=True)
class Location:
    """A file or a folder, on a disk or in an object store."""

    filesystem: fs.FileSystem
    path: str


@dataclass(frozen=True)
class Held(Location):
    """A table or a dict in memory, which the table reader takes for a file. Its `path` is what messages call it."""

    content: Any


def locate(place: PathOrUri) -> Location:
    text = os.fspath(place)
    if not text:
        raise UserError("A path is empty; give a file, a folder or a URI.")
    if "://" not in text:
        # Workers have other working directories.
        return Location(fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(text)))
    refuse_credentials(text)
    try:
        filesystem, path = fs.FileSystem.from_uri(text)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot open {text}: {error}. Give a path, or a URI such as s3://bucket/folder.") from error
    return Location(filesystem, path.rstrip("/"))


def refuse_credentials(uri: str) -> None:
    """A key in a URI would reach logs, job listings and messages."""
    options = " ".join(name for name, _ in parse_qsl(uri.partition("?")[2]))
    in_options = re.search("key|secret|token|sig|password|credential", options, re.IGNORECASE)
    if in_options or urlsplit(uri).password is not None or ":" in uri.partition("://")[2].rpartition("@")[0]:
        raise UserError("A URI must not hold a key; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead.")


def is_local(location: Location) -> bool:
    return isinstance(location.filesystem, fs.LocalFileSystem)


def show(location: Location) -> str:
    kind = location.filesystem.type_name
    return location.path if kind in ("local", "subtree") else f"{kind}://{location.path}"


def child(location: Location, *names: str) -> Location:
    return Location(location.filesystem, posixpath.join(location.path, *names))


def cache_folder() -> Path:
    """Where downloads and prepared data are kept on this machine."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "geoswift"
    return Path(os.environ.get("GEOSWIFT_CACHE") or default).expanduser().absolute()


def kind(location: Location) -> fs.FileType:
    if isinstance(location, Held):
        return fs.FileType.File
    try:
        return location.filesystem.get_file_info(location.path).type
    except OSError as error:
        raise UserError(f"Cannot reach {show(location)}; check the address and your access to it: {error}") from error


def exists(location: Location) -> bool:
    return kind(location) != fs.FileType.NotFound


def names(folder: Location) -> list[str]:
    """What the folder holds, without files that are still being written. Empty for a missing folder."""
    found = folder.filesystem.get_file_info(fs.FileSelector(folder.path, allow_not_found=True))
    return sorted(info.base_name for info in found if not info.base_name.startswith("."))


def remove(location: Location) -> None:
    """Delete a file or a folder, if it is there."""
    with suppress(FileNotFoundError):
        if kind(location) == fs.FileType.Directory:
            location.filesystem.delete_dir(location.path)
        else:
            location.filesystem.delete_file(location.path)


@contextmanager
def writing(location: Location) -> Iterator[pa.NativeFile]:
    """A stream whose content replaces the file once the block ends without an error."""
    folder, name = posixpath.split(location.path)
    # Parquet readers skip names that start with a dot.
    temporary = posixpath.join(folder, f".{name}.{uuid.uuid4().hex[:8]}.tmp")
    with _storing(location):
        try:
            if is_local(location):
                os.makedirs(folder, exist_ok=True)
            with location.filesystem.open_output_stream(temporary, compression=None) as stream:
                yield stream
            if is_local(location):
                # Or a machine that loses power could leave the name without the content.
                with open(temporary, "rb+") as file:
                    os.fsync(file.fileno())
            _publish(Location(location.filesystem, temporary), location)
        except BaseException:
            with suppress(OSError):
                location.filesystem.delete_file(temporary)
            raise


def _publish(temporary: Location, location: Location) -> None:
    store = location.filesystem
    if is_local(location) or store.get_file_info(temporary.path).size <= _MOST_MOVED:
        store.move(temporary.path, location.path)
        return
    with store.open_input_stream(temporary.path, compression=None) as reading:
        try:
            with store.open_output_stream(location.path, compression=None) as stream:
                stream.upload(reading, buffer_size=1 << 22)
        except BaseException:
            # Arrow cannot abort an upload: closing it publishes the part that there is.
            store.delete_file(location.path)
            raise
    store.delete_file(temporary.path)


@contextmanager
def _storing(location: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise StorageError(
            f"Cannot write {show(location)}: {reason}. Earlier files are whole; mend this and run the command again."
        ) from error


def streaming(location: Location) -> AbstractContextManager[pa.NativeFile]:
    """As `writing`, for a large file whose reader notices if it was cut short: an object store's move is a copy."""
    return writing(location) if is_local(location) else _uploading(location)


@contextmanager
def _uploading(location: Location) -> Iterator[pa.NativeFile]:
    with _storing(location), location.filesystem.open_output_stream(location.path, compression=None) as stream:
        yield stream


def write_bytes(location: Location, content: bytes | pa.Buffer) -> None:
    # One upload is atomic already.
    with streaming(location) as stream:
        stream.write(content)


def read_bytes(location: Location) -> bytes:
    with location.filesystem.open_input_stream(location.path, compression=None) as stream:
        return stream.read()


def read_parsed(location: Location, parse: Callable[[bytes], T]) -> T:
    """Raises `Damaged` where `parse` raises a `ValueError`.

    Arrow asks an object store for a file's size and then for so many bytes. One that is replaced in between comes
    cut short, or not at all, and so is read again.
    """
    for _ in range(0 if is_local(location) else _REMOTE_READS - 1):
        try:
            return parse(read_bytes(location))
        except FileNotFoundError:
            raise
        except (ValueError, OSError):
            continue
    content = read_bytes(location)
    try:
        return parse(content)
    except (ValueError, OSError) as error:
        raise Damaged(show(location)) from error


def write_json(location: Location, value: Any) -> None:
    write_bytes(location, json.dumps(value, indent=1).encode())


def read_json(location: Location) -> Any:
    """None for a missing file."""
    try:
        return read_parsed(location, json.loads)
    except FileNotFoundError:
        return None


def read_hint(location: Location) -> Any:
    """JSON that one can do without: None for a file that is missing or damaged."""
    with suppress(Damaged):
        return read_json(location)
    return None


def write_table(location: Location, table: pa.Table) -> None:
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer)
    write_bytes(location, buffer.getvalue())


def read_table(location: Location) -> pa.Table:
    return read_parsed(location, lambda content: pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False))


def copy(source: Location, target: Location) -> None:
    """Copy one file."""
    with source.filesystem.open_input_stream(source.path, compression=None) as reading, writing(target) as stream:
        stream.upload(reading, buffer_size=1 << 22)
