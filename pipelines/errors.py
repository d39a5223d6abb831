"""The errors that the pipeline raises on purpose."""


class GeoswiftError(Exception):
    """The root of the pipeline's errors."""


class UserError(GeoswiftError, ValueError):
    """A mistake that the user can mend. The message is one line with the cause and the cure; the exit status is 2."""


class StorageError(GeoswiftError):
    """A file could not be written, for example on a full disk. What was written before is whole."""
