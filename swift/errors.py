"""The library's one error of its own."""


class SwiftError(ValueError):
    """An input that cannot be used. The message names the cause and the cure."""
