"""The `geoswift` command: arguments in, tables out."""

from pipelines.cli.commands import app, main, run

__all__ = ["app", "main", "run"]
