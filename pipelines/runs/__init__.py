"""The run folder. Nothing here starts or imports Ray."""

from pipelines.runs.run import Run, open_run, open_runs

__all__ = ["Run", "open_run", "open_runs"]
