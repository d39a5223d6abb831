"""A zip or tar archive as the file or folder that it holds."""

from __future__ import annotations

import atexit
import functools
import lzma
import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path

from pyarrow import fs

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.storage import Location

_ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_ASIDE = (".", "_", "readme", "license", "licence")
_DAMAGE = (OSError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError)
_places: dict[str, Location] = {}


def is_archive(location: Location) -> bool:
    return location.path.lower().endswith(_ENDINGS) and storage.kind(location) == fs.FileType.File


def is_unpacked(location: Location) -> bool:
    """Whether it lies in an archive, and so on this machine alone, until this process ends."""
    return isinstance(location.filesystem, fs.SubTreeFileSystem)


def unpacked(location: Location) -> Location:
    """An archive's content, under a path that begins with the archive's name. Anything else as it is."""
    if not is_archive(location):
        return location
    if (key := version_of(location)) not in _places:
        root = tempfile.mkdtemp(dir=scratch_folder())
        unpack(location, inside := Path(root, location.path.rpartition("/")[2]))
        while inside.is_dir() and len(held := _data_in(inside)) == 1:
            inside = held[0]
        _places[key] = Location(fs.SubTreeFileSystem(root, fs.LocalFileSystem()), inside.relative_to(root).as_posix())
    return _places[key]


def version_of(file: Location) -> str:
    """A key that changes when the file does."""
    info = file.filesystem.get_file_info(file.path)
    return f"{getattr(file.filesystem, 'base_path', '')}{storage.show(file)} {info.size} {info.mtime_ns}"


def _data_in(folder: Path) -> list[Path]:
    return [entry for entry in folder.iterdir() if not entry.name.lower().startswith(_ASIDE)]


@functools.cache
def scratch_folder() -> str:
    folder = tempfile.mkdtemp(prefix="geoswift-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def unpack(archive: Location, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    try:
        with archive.filesystem.open_input_file(archive.path) as stream:
            if archive.path.lower().endswith(".zip"):
                with zipfile.ZipFile(stream) as zipped:
                    _require_room(archive, folder, sum(member.file_size for member in zipped.infolist()))
                    zipped.extractall(folder)
            else:
                with tarfile.open(fileobj=stream) as tar:
                    _require_room(archive, folder, sum(member.size for member in tar))
                    _copy_files(tar, folder)
    except _DAMAGE as error:
        raise UserError(
            f"{storage.show(archive)} cannot be unpacked ({error}); copy it again, or unpack it and give the folder."
        ) from None


def _copy_files(tar: tarfile.TarFile, folder: Path) -> None:
    """Only contents are copied, and only into the folder: no link, device, owner or permission is made.

    `extractall` is safe only with `filter`, which Python has from 3.11.4 on.
    """
    for member in tar.getmembers():
        target = (folder / member.name.lstrip("/")).resolve()
        if not target.is_relative_to(folder.resolve()):
            raise tarfile.TarError(f"{member.name!r} would lie outside its folder")
        # A link gives the content of the member that it points to.
        if content := tar.extractfile(member):
            target.parent.mkdir(parents=True, exist_ok=True)
            with content, target.open("wb") as copy:
                shutil.copyfileobj(content, copy)


def _require_room(archive: Location, folder: Path, size: int) -> None:
    if size > shutil.disk_usage(folder).free:
        raise UserError(
            f"{storage.show(archive)} holds {size / 1e9:,.1f} GB, more than is free in "
            f"{os.path.dirname(scratch_folder())}; unpack it yourself, or set TMPDIR to a larger disk."
        )
