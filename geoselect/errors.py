"""The errors that geoselect raises on purpose."""


class GeoselectError(Exception):
    """The root of geoselect's errors."""


class InputError(GeoselectError, ValueError):
    """An argument that cannot work. The message gives its name, its value and what is allowed."""


class Diverged(GeoselectError, FloatingPointError):
    """A loss or a score is not a finite number, so no metric can be given."""
