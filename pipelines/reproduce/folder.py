"""A reproduction's `--out`, which must be its own: it replaces the tables there."""

from collections.abc import Iterator
from contextlib import contextmanager

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.runs.guard import names_in
from pipelines.runs.lock import locked

_MARKER = "reproduction.json"
_REPLACED = {"table.parquet", "table.md", "table.tex", "folds.parquet"}


@contextmanager
def claimed(folder: Location, name: str) -> Iterator[None]:
    """Hold the folder's lock, and mark the folder as that of the reproduction `name`."""
    _refuse_foreign(folder, name)  # Before the lock too, which would leave a file in the user's folder.
    with locked(folder):
        _refuse_foreign(folder, name)
        before, marker = storage.names(folder), storage.child(folder, _MARKER)
        if _MARKER not in before:
            storage.write_json(marker, {"format": 1, "name": name})
        try:
            yield
        except UserError:
            if _MARKER not in before and set(storage.names(folder)) == {*before, _MARKER}:
                storage.remove(marker)
            raise


def _refuse_foreign(folder: Location, name: str) -> None:
    shown = storage.show(folder)
    if _MARKER in (names := names_in(folder)):
        try:
            owner = storage.read_json(storage.child(folder, _MARKER))["name"]
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{shown} holds a {_MARKER} that is not geoswift's; give another --out.") from error
        if owner != name:
            raise UserError(f"{shown} holds the reproduction {owner}; give another --out.")
    elif clash := _REPLACED.intersection(names):
        raise UserError(f"{shown} holds {min(clash)}, which would be overwritten; give another --out.")
