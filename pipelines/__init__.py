"""geoswift from Python: every command is a call. The names below are the public ones, and load on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipelines.api.answers import evaluate as evaluate
    from pipelines.api.answers import export as export
    from pipelines.api.answers import predict as predict
    from pipelines.api.answers import write_predictions as write_predictions
    from pipelines.api.combining import combine as combine
    from pipelines.api.diagnosis import Finding as Finding
    from pipelines.api.diagnosis import doctor as doctor
    from pipelines.api.discovery import discover as discover
    from pipelines.api.inspection import inspect as inspect
    from pipelines.api.ranks import compare_ranks as compare_ranks
    from pipelines.api.searching import search as search
    from pipelines.api.serving import Model as Model
    from pipelines.api.serving import load as load
    from pipelines.api.similar import similar as similar
    from pipelines.api.training import train as train
    from pipelines.api.updating import update as update
    from pipelines.base.errors import GeoswiftError as GeoswiftError
    from pipelines.base.errors import UserError as UserError
    from pipelines.cluster.start import ray_session as ray_session
    from pipelines.reporting.report import report as report
    from pipelines.reporting.tables import results as results
    from pipelines.runs import Run as Run
    from pipelines.runs import open_run as open_run
    from pipelines.tasks.contract import Evaluation as Evaluation
    from pipelines.tasks.contract import Summary as Summary
else:
    _HOMES = {
        "api.answers": ("evaluate", "export", "predict", "write_predictions"),
        "api.combining": ("combine",),
        "api.diagnosis": ("Finding", "doctor"),
        "api.discovery": ("discover",),
        "api.inspection": ("inspect",),
        "api.ranks": ("compare_ranks",),
        "api.searching": ("search",),
        "api.serving": ("Model", "load"),
        "api.similar": ("similar",),
        "api.training": ("train",),
        "api.updating": ("update",),
        "base.errors": ("GeoswiftError", "UserError"),
        "cluster.start": ("ray_session",),
        "reporting.report": ("report",),
        "runs": ("Run", "open_run"),
        "reporting.tables": ("results",),
        "tasks.contract": ("Evaluation", "Summary"),
    }
    __all__ = sorted(name for names in _HOMES.values() for name in names)

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"pipelines.{home}"), name)
        raise AttributeError(f"module 'pipelines' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
