"""The errors that the pipeline raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral


class GeoswiftError(Exception):
    """The root of the pipeline's errors."""


class UserError(GeoswiftError, ValueError):
    """A mistake that the user can mend. The message is one line with the cause and the cure; the exit status is 2."""


class Damaged(UserError):
    """A file that geoswift wrote is missing, or is not as it was written."""

    def __init__(self, file: str, fault: str = "damaged", cure: str = "") -> None:
        super().__init__(file, fault, cure)
        self.file, self.fault, self.cure = file, fault, cure

    def __str__(self) -> str:
        return (
            f"{self.file} is {self.fault}; restore it from a copy, or {self.cure or 'delete its folder and try again'}."
        )


@contextmanager
def curable(cure: str) -> Iterator[None]:
    """Says what can still be done about a damaged file, unless that is said already."""
    try:
        yield
    except Damaged as error:
        raise Damaged(error.file, error.fault, error.cure or cure) from error.__cause__


class StorageError(GeoswiftError):
    """A file of a run could not be written or read, for example on a full disk. Earlier files are whole."""


def require_counts(**counts: int | None) -> None:
    """Refuse an option that is given, and is no whole number from 1."""
    for name, count in counts.items():
        if count is not None and not isinstance(count, Integral):
            raise UserError(f"{name} is the {type(count).__name__} {count!r}; give a whole number, as an int.")
        if count is not None and count < 1:
            raise UserError(f"--{name.replace('_', '-')} is {count}; it must be at least 1.")
