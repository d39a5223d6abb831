"""Compiled walks over a training graph. Each has a limit on its work, so that no hub can make it long."""
