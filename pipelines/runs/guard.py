"""The one guard on writing into a run: its records are not overwritten, and nobody else's files become its records."""

import os
from collections.abc import Iterable
from pathlib import PurePosixPath

from pyarrow.fs import FileType

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.runs.layout import PREPARED, RECORDS, RunLayout
from pipelines.runs.run import Run, read_manifest


def destination(out: storage.PathOrUri, runs: Iterable[Run]) -> Location:
    """Where an output that is made from `runs` goes. It may lie in their folders, beside the records."""
    location = storage.locate(out)
    records = (_real(storage.child(run.location, name)) for run in runs for name in (*RECORDS, PREPARED))
    if any(map(_real(location).is_relative_to, records)):
        raise UserError(f"{os.fspath(out)} lies in the run's own records; write somewhere else.")
    _refuse_records(location)
    return location


def _refuse_records(location: Location) -> None:
    """Those of any run, whether a command reads it or not."""
    place = _real(location)
    for record in (each for each in (place, *place.parents) if each.name in (*RECORDS, PREPARED)):
        layout = RunLayout(Location(location.filesystem, str(record.parent)))
        if storage.exists(layout.manifest) or storage.exists(layout.plan(1)):
            raise UserError(
                f"{storage.show(location)} lies in the records of the run {storage.show(layout.root)}; "
                "write somewhere else."
            )


def refuse_inputs(out: storage.PathOrUri, inputs: Iterable[Location]) -> None:
    """An output neither replaces an input nor lies in one that is a folder."""
    place = _real(storage.locate(out))
    for each in inputs:
        if place.is_relative_to(_real(each)):
            where = "is also an input" if place == _real(each) else f"lies in the input {storage.show(each)}"
            raise UserError(f"{os.fspath(out)} {where}; give another --out.")


def _real(location: Location) -> PurePosixPath:
    return PurePosixPath(os.path.realpath(location.path) if storage.is_local(location) else location.path)


def names_in(out: Location) -> set[str]:
    """What the folder `--out` holds."""
    _refuse_records(out)
    if storage.kind(out) == FileType.File:
        raise UserError(f"{storage.show(out)} is a file; give a folder as --out.")
    return set(storage.names(out))


def refuse_foreign(layout: RunLayout) -> None:
    """A run may begin among other files, but not among any that it would take for its own."""
    if (clash := names_in(layout.root) & RECORDS) and read_manifest(layout) is None:
        raise UserError(
            f"{storage.show(layout.root)} holds {min(clash)} but is not a run, or has lost its run.json; "
            "give another --out."
        )
