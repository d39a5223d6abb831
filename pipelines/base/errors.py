"""The errors that the pipeline raises on purpose."""


class GeoswiftError(Exception):
    """The root of the pipeline's errors."""


class UserError(GeoswiftError, ValueError):
    """A mistake that the user can mend. The message is one line with the cause and the cure; the exit status is 2."""


class StorageError(GeoswiftError):
    """A file of a run could not be written or read, for example on a full disk. Earlier files are whole."""


def require_counts(**counts: int | None) -> None:
    """Refuse an option that is given and below 1."""
    for name, count in counts.items():
        if count is not None and count < 1:
            raise UserError(f"--{name.replace('_', '-')} is {count}; it must be at least 1.")
