"""The run folder. Nothing here starts or imports Ray."""

from pipelines.runs.run import Run, open_run

__all__ = ["Run", "open_run"]
