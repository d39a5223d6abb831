"""Checking every file of a run, also while it is being written."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from pyarrow.fs import FileType

from pipelines.base import storage
from pipelines.base.errors import Damaged, UserError
from pipelines.base.storage import Location
from pipelines.runs.layout import RECORDS, RunLayout
from pipelines.runs.run import Run, read_manifest, stored_models
from pipelines.runs.writer import read_plans


@dataclass(frozen=True)
class Verification:
    """The files of a run in which no damage was found, by their paths inside it."""

    checked: list[str]
    """Those that match their checksums."""
    unchecked: list[str]
    """Those that have none, since version 0.1.0 or an earlier one wrote them."""


def verify(run: Run | storage.PathOrUri) -> Verification:
    """Check every file of a run against its checksum. Raises a `UserError` that names each that is damaged or lost."""
    root = run.location if isinstance(run, Run) else storage.locate(run)
    has_checksums = False
    with suppress(Damaged):
        has_checksums = bool((manifest := read_manifest(RunLayout(root))) and manifest["checksums"])
    verification = Verification([], [])
    faults: dict[str, str] = {}
    for file in (file for name in sorted(RECORDS) for file in _files(storage.child(root, name))):
        try:
            is_checked = storage.check(file)
        except FileNotFoundError:  # A live run has replaced a model or a checkpoint.
            continue
        except Damaged:
            faults[storage.show(file)] = "damaged"
            continue
        if has_checksums and not is_checked:
            faults[storage.show(file)] = "damaged"
        (verification.checked if is_checked else verification.unchecked).append(file.path[len(root.path) + 1 :])
    for error in _refusals(root):
        faults.setdefault(error.file, error.fault)
    if faults:
        listed = ", ".join(f"{file} is {fault}" for file, fault in faults.items())
        raise UserError(f"{listed}; restore {'it' if len(faults) == 1 else 'them'} from a copy, or train again.")
    return verification


def _files(place: Location) -> Iterator[Location]:
    kind = storage.kind(place)
    if kind == FileType.File:
        yield place
    elif kind == FileType.Directory:
        for name in storage.names(place):
            yield from _files(storage.child(place, name))


def _refusals(root: Location) -> Iterator[Damaged]:
    """Reading the run shows what no checksum can: that a file is lost."""
    try:
        run = Run(root)
    except Damaged as error:
        yield error
        return
    for read in (lambda: read_plans(RunLayout(root)), run.rows, run.history, lambda: stored_models(run)):
        # A live run deletes the model that a better one replaces, perhaps while it is read.
        for is_last in (False, True):
            try:
                read()
            except Damaged as error:
                if not is_last:
                    continue
                yield error
            except (UserError, FileNotFoundError):  # It has no model yet, or one of a module that is not imported.
                pass
            break
