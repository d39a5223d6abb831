"""Files on a disk or in an object store. Every file written here appears whole or not at all.

JSON objects, tables and texts are written with a checksum, and checked when they are read.
"""

from __future__ import annotations

import io
import json
import os
import posixpath
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, TypeVar
from urllib.parse import parse_qsl, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from geoselect.tables.folders import scratch_folder
from pipelines.base import checksums, object_store
from pipelines.base.errors import Damaged, StorageError, UserError

PathOrUri = str | os.PathLike[str]
T = TypeVar("T")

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


def patiently(location: Location, work: Callable[[], T]) -> T:
    """Does work that can be repeated, and waits for an object store that stops answering."""
    if is_local(location):
        return work()
    return object_store.patiently(work, show(Location(location.filesystem, location.path.partition("/")[0])))


def kind(location: Location) -> fs.FileType:
    if isinstance(location, Held):
        return fs.FileType.File
    try:
        return patiently(location, lambda: location.filesystem.get_file_info(location.path).type)
    except OSError as error:
        raise UserError(f"Cannot reach {show(location)}; check the address and your access to it: {error}") from error


def exists(location: Location) -> bool:
    return kind(location) != fs.FileType.NotFound


def names(folder: Location) -> list[str]:
    """What the folder holds, without files that are still being written. Empty for a missing folder."""
    selector = fs.FileSelector(folder.path, allow_not_found=True)
    found = patiently(folder, lambda: folder.filesystem.get_file_info(selector))
    return sorted(info.base_name for info in found if not info.base_name.startswith("."))


def remove(location: Location) -> None:
    """Delete a file or a folder, if it is there."""
    if (found := kind(location)) != fs.FileType.NotFound or is_local(location):
        delete = location.filesystem.delete_dir if found == fs.FileType.Directory else location.filesystem.delete_file
        with suppress(FileNotFoundError):
            patiently(location, lambda: delete(location.path))


@contextmanager
def writing(location: Location) -> Iterator[pa.NativeFile]:
    """A stream whose content replaces the file once the block ends without an error."""
    try:
        with (_uploading if isinstance(location.filesystem, fs.S3FileSystem) else _renaming)(location) as stream:
            yield stream
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise StorageError(
            f"Cannot write {show(location)}: {reason}. Earlier files are whole; mend this and run the command again."
        ) from error


@contextmanager
def _renaming(location: Location) -> Iterator[pa.NativeFile]:
    folder, name = posixpath.split(location.path)
    # Parquet readers skip names that start with a dot.
    temporary = posixpath.join(folder, f".{name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        if is_local(location):
            os.makedirs(folder, exist_ok=True)
        with location.filesystem.open_output_stream(temporary, compression=None) as stream:
            yield stream
        if is_local(location):
            # Or a machine that loses power could leave the name without the content.
            with open(temporary, "rb+") as file:
                os.fsync(file.fileno())
        location.filesystem.move(temporary, location.path)
    except BaseException:
        with suppress(OSError):
            location.filesystem.delete_file(temporary)
        raise


@contextmanager
def _uploading(location: Location) -> Iterator[pa.NativeFile]:
    """By way of this machine's disk, so that the size is known and the upload can be repeated."""
    with tempfile.TemporaryFile(dir=scratch_folder()) as file:
        with pa.PythonFile(open(file.fileno(), "wb", closefd=False), "w") as stream:
            yield stream
        patiently(location, lambda: object_store.upload(file, location.filesystem, location.path))


def write_bytes(location: Location, content: bytes | pa.Buffer) -> None:
    with writing(location) as stream:
        stream.write(content)


def read_bytes(location: Location) -> bytes:
    def read() -> bytes:
        with location.filesystem.open_input_stream(location.path, compression=None) as stream:
            return stream.read()

    return patiently(location, read)


def size(location: Location) -> int:
    """0 for a missing file."""
    return patiently(location, lambda: location.filesystem.get_file_info(location.path).size) or 0


@contextmanager
def opened_here(location: Location) -> Iterator[BinaryIO]:
    """A file on this machine's disk, with its checksum checked. An object is downloaded into one without a name."""

    def download() -> None:
        file.seek(0)
        with location.filesystem.open_input_stream(location.path, compression=None) as stream:
            shutil.copyfileobj(stream, file, 1 << 23)

    file: BinaryIO
    with open(location.path, "rb") if is_local(location) else tempfile.TemporaryFile(dir=scratch_folder()) as file:
        if not is_local(location):
            patiently(location, download)
        try:
            file.seek(0)
            checksums.check(file)
            file.seek(0)
            yield file
        except ValueError as error:
            raise Damaged(show(location)) from error


def read_parsed(location: Location, parse: Callable[[bytes], T]) -> T:
    """Raises `Damaged` where the checksum differs, or `parse` raises a `ValueError`."""

    def checked(file: BinaryIO) -> T:
        checksums.check(file)
        file.seek(0)
        return parse(file.read())

    return _read(location, lambda: io.BytesIO(read_bytes(location)), checked)


def check(location: Location) -> bool:
    """Whether a file of any size has a checksum. Raises `Damaged` where it differs."""
    return _read(location, lambda: location.filesystem.open_input_file(location.path), checksums.check)


def _read(location: Location, opened: Callable[[], BinaryIO], parse: Callable[[BinaryIO], T]) -> T:
    """Arrow asks an object store for a file's size and then for so many bytes.

    One that is replaced in between comes cut short, or not at all, and so is read again.
    """

    def read() -> T:
        with opened() as file:
            try:
                return parse(file)
            except (ValueError, OSError) as error:
                if object_store.is_outage(error):
                    raise
                raise Damaged(show(location)) from error

    for _ in range(0 if is_local(location) else _REMOTE_READS - 1):
        try:
            return patiently(location, read)
        except (Damaged, OSError) as error:
            if isinstance(error, FileNotFoundError) or object_store.is_outage(error):
                raise
    return patiently(location, read)


def write_text(location: Location, text: str) -> None:
    write_bytes(location, checksums.filled_in(f"{text}\n{checksums.KEY} {checksums.BLANK}\n".encode()))


def read_text(location: Location) -> str:
    return read_parsed(location, lambda content: content.decode(errors="replace").split(f"\n{checksums.KEY} ")[0])


def write_json(location: Location, value: Any) -> None:
    """Only an object has room for a checksum."""
    if isinstance(value, dict):
        content = checksums.filled_in(json.dumps({**value, checksums.KEY: checksums.BLANK}, indent=1).encode())
    else:
        content = json.dumps(value, indent=1).encode()
    write_bytes(location, content)


def read_json(location: Location) -> Any:
    """None for a missing file."""
    try:
        value = read_parsed(location, json.loads)
    except FileNotFoundError:
        return None
    if isinstance(value, dict):
        value.pop(checksums.KEY, None)
    return value


def read_hint(location: Location) -> Any:
    """JSON that one can do without: None for a file that is missing or damaged."""
    with suppress(Damaged):
        return read_json(location)
    return None


def write_table(location: Location, table: pa.Table) -> None:
    write_parquet(buffer := pa.BufferOutputStream(), table.schema, [table])
    write_bytes(location, buffer.getvalue())


def write_parquet(stream: pa.NativeFile, schema: pa.Schema, pieces: Iterable[pa.Table]) -> None:
    with checksums.filling_in(stream) as sink, pq.ParquetWriter(sink, schema) as writer:
        for piece in pieces:
            writer.write_table(piece)
        writer.add_key_value_metadata({checksums.KEY: checksums.BLANK})


def read_table(location: Location) -> pa.Table:
    table = read_parsed(location, lambda content: pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False))
    notes = {key: note for key, note in (table.schema.metadata or {}).items() if key != checksums.KEY.encode()}
    return table.replace_schema_metadata(notes or None)


def copy(source: Location, target: Location) -> None:
    """Copy one file."""
    with source.filesystem.open_input_stream(source.path, compression=None) as reading, writing(target) as stream:
        stream.upload(reading, buffer_size=1 << 22)
