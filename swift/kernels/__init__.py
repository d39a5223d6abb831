"""The passes over a tensor that take the time."""
