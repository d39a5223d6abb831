"""geoswift from Python: every command is a call. The names below are the public ones, and load on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

from pipelines.base.errors import GeoswiftError, UserError

__all__ = [
    "Evaluation",
    "GeoswiftError",
    "Run",
    "Summary",
    "UserError",
    "evaluate",
    "export",
    "inspect",
    "open_run",
    "predict",
    "ray_session",
    "report",
    "results",
    "search",
    "train",
    "write_predictions",
]

if TYPE_CHECKING:
    from pipelines.api.answers import evaluate, export, predict, write_predictions
    from pipelines.api.inspection import inspect
    from pipelines.api.searching import search
    from pipelines.api.training import train
    from pipelines.cluster.start import ray_session
    from pipelines.reporting.report import report
    from pipelines.reporting.tables import results
    from pipelines.runs import Run, open_run
    from pipelines.tasks.contract import Evaluation, Summary
else:
    _HOMES = {
        "api.answers": ("evaluate", "export", "predict", "write_predictions"),
        "api.inspection": ("inspect",),
        "api.searching": ("search",),
        "api.training": ("train",),
        "cluster.start": ("ray_session",),
        "reporting.report": ("report",),
        "runs": ("Run", "open_run"),
        "reporting.tables": ("results",),
        "tasks.contract": ("Evaluation", "Summary"),
    }

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"pipelines.{home}"), name)
        raise AttributeError(f"module 'pipelines' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
