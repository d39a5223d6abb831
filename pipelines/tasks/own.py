"""Users' own models in the pipeline. Only a name that the user gives now is imported, and never one from a run."""

from __future__ import annotations

import importlib
import os
import pickle
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from geoselect.registry import OWN, kind_of
from pipelines.base.errors import UserError


def own_names(*models: object) -> list[str]:
    """Those among values of `model` or `experts`."""
    names = (name.strip() for value in models for name in str(value).replace(",", "+").split("+"))
    return list(dict.fromkeys(name for name in names if kind_of(name) == OWN))


def named_in(settings: Mapping[str, object], *models: object) -> list[str]:
    """Those that the settings name, or that are among the further `models`."""
    return own_names(settings.get("model"), settings.get("experts"), *models)


def import_modules(names: Iterable[str]) -> None:
    """Each is `module` or `module:Class`, and is looked for in the current folder too."""
    for module in (name.partition(":")[0] for name in names):
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        try:
            importlib.import_module(module)
        except Exception as error:
            cure = "name it without .py, in the current folder or on PYTHONPATH"
            is_missing = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")
            raise UserError(f"Cannot import {module} ({error!r}); {cure if is_missing else 'mend it'}.") from error


def require_loaded(settings: Any, base: str) -> None:
    """Of a model, or of a jury's experts."""
    for name in own_names(settings.experts if settings.spec.is_ensemble else settings.model):
        from geoselect import own

        module, _, path = name.partition(":")
        if (kind := own.loaded(name)) is None and module not in sys.modules:
            raise UserError(
                f"This run's model {name} is code of your own, which opening a run never imports; if you trust it, "
                f"write geoswift --import {module} before the command, or in Python import {module}."
            )
        if not (isinstance(kind, type) and issubclass(kind, getattr(own, base))):
            raise UserError(f"{module} has no class {path} that derives from geoselect.{base}; check the name.")


def packed(*models: object) -> dict[str, bytes]:
    """The loaded classes for other processes, which need not have their modules."""
    if not (names := own_names(*models)):
        return {}
    from ray import cloudpickle

    from geoselect.own import loaded

    for name in names:
        cloudpickle.register_pickle_by_value(sys.modules[loaded(name).__module__])
    return {name: pickle.dumps((os.getcwd(), cloudpickle.dumps(loaded(name)))) for name in names}


def unpack(classes: dict[str, bytes]) -> None:
    """What `packed` made in the driver. It is never stored in a run."""
    for name, content in classes.items():
        from ray import cloudpickle

        from geoselect.own import SENT

        folder, model_class = pickle.loads(content)
        # The class may import its neighbours. They come last, as in the driver.
        if folder not in sys.path:
            sys.path.append(folder)
        SENT[name] = cloudpickle.loads(model_class)
