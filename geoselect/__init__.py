"""Embeddings in a pool of Euclidean, hyperbolic and spherical spaces, where a sparse gate picks K of N for each input.

Arrays in, models out; nothing here needs Ray. The names below and those of `geoselect.geometry` are the public ones.
They load on first use, so that settings can be checked without importing torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from geoselect.errors import Diverged, GeoselectError, InputError
from geoselect.link.settings import LinkSettings
from geoselect.pool import Pool

__all__ = [
    "Choice",
    "Diverged",
    "Epoch",
    "Gate",
    "GeoselectError",
    "Graph",
    "InputError",
    "LinkEvaluation",
    "LinkModel",
    "LinkSettings",
    "LinkTraining",
    "Pool",
    "evaluate_links",
]

if TYPE_CHECKING:
    from geoselect.gate import Choice, Gate
    from geoselect.link.evaluation import LinkEvaluation, evaluate_links
    from geoselect.link.graph import Graph
    from geoselect.link.model import LinkModel
    from geoselect.link.training import LinkTraining
    from geoselect.training import Epoch
else:
    _HOMES = {
        "Choice": "gate",
        "Epoch": "training",
        "Gate": "gate",
        "Graph": "link.graph",
        "LinkEvaluation": "link.evaluation",
        "LinkModel": "link.model",
        "LinkTraining": "link.training",
        "evaluate_links": "link.evaluation",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'geoselect' has no attribute {name!r}")
        return getattr(import_module(f"geoselect.{_HOMES[name]}"), name)
