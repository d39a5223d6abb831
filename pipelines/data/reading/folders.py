"""Which files a location stands for."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from pyarrow.fs import FileInfo, FileSelector, FileType

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.reading.archives import is_unpacked, unpacked

_SPLIT_WORDS = {
    "train": {"train", "training", "train2id"},
    "valid": {"valid", "validation", "val", "dev", "valid2id"},
    "test": {"test", "testing", "test2id"},
}


def list_files(location: Location) -> list[Location]:
    """The file itself, or the parts below a folder in a fixed order, without markers such as `_SUCCESS`."""
    if _info(location).type == FileType.File:
        return [location]
    below = location.filesystem.get_file_info(FileSelector(location.path, recursive=True))
    root = len(location.path.rstrip("/")) + 1
    paths = sorted(
        info.path
        for info in below
        if info.type == FileType.File and not any(map(_is_hidden, info.path[root:].split("/")))
    )
    if not paths:
        raise UserError(f"{location.path} holds no files; give a data file or a folder with some.")
    return [Location(location.filesystem, path) for path in paths]


def find_splits(data: Location, usual_names: Sequence[str] = ()) -> dict[str, Location]:
    """A folder's `train`, `valid` and `test` tables, those that it has; or `{"all": table}` for one table.

    `usual_names` are the files that hold the whole table in the folders of well-known data sets.
    """
    if _info(data := unpacked(data)).type == FileType.File:
        return {"all": data}
    entries = sorted(
        (info for info in data.filesystem.get_file_info(FileSelector(data.path)) if not _is_hidden(info.base_name)),
        key=lambda info: info.path,
    )
    found = {split: matches for split in _SPLIT_WORDS if (matches := _named(entries, split))}
    if "train" in found:
        _refuse_unclear(data, found)
        return {split: Location(data.filesystem, matches[0].path) for split, matches in found.items()}
    for info in entries:
        if info.base_name.lower() in usual_names:
            return {"all": Location(data.filesystem, info.path)}
    names = [part.path.rpartition("/")[2].lower() for part in list_files(data)]
    parts = all(name.endswith((".parquet", ".pq")) or name.startswith("part") for name in names)
    if not found and (parts or len(names) == 1):
        return {"all": data}
    raise UserError(
        f"{data.path} has no train file among {', '.join(info.base_name for info in entries[:8])}; "
        f"{'unpack it, and ' * is_unpacked(data)}name the files train, valid and test, or give the path of one file."
    )


def side_file(data: Location | None, name: str, setting: str) -> Location:
    """A file named by a setting: beside the data, or else where the path or URI points."""
    if data and "://" not in name and not os.path.isabs(name):
        folder = data.path if storage.kind(data) == FileType.Directory else data.path.rpartition("/")[0]
        if storage.exists(beside := storage.child(Location(data.filesystem, folder), name)):
            return beside
    if not storage.exists(file := storage.locate(name)):
        raise UserError(f"{name} does not exist; set {setting} to a file beside the data, or to a whole path.")
    return file


def _named(entries: Sequence[FileInfo], split: str) -> list[FileInfo]:
    words = _SPLIT_WORDS[split]
    exact = [info for info in entries if info.base_name.lower().split(".")[0] in words]
    return exact or [info for info in entries if words & set(re.split(r"[\W_]+", info.base_name.lower()))]


def _refuse_unclear(data: Location, found: Mapping[str, Sequence[FileInfo]]) -> None:
    roles: dict[str, str] = {}
    for split, matches in found.items():
        if len(matches) > 1:
            raise UserError(
                f"{data.path} has several {split} files ({', '.join(info.base_name for info in matches[:4])}); "
                f"keep one, or put the parts in a folder named {split}."
            )
        if (earlier := roles.setdefault(matches[0].path, split)) != split:
            raise UserError(f"{matches[0].path} could be the {earlier} or the {split} file; name it after one split.")


def _info(location: Location) -> FileInfo:
    info = location.filesystem.get_file_info(location.path)
    if info.type == FileType.NotFound:
        raise UserError(f"{location.path} does not exist; check the path.")
    return info


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_", "~$"))
