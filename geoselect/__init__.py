"""Embeddings in a pool of Euclidean, hyperbolic and spherical spaces, where a sparse gate picks K of N for each input.

Arrays in, models out; nothing here needs Ray. The names below and those of `geoselect.geometry` are the public ones.
They load on first use, so that settings can be checked without importing torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from geoselect.errors import Diverged, GeoselectError, InputError
from geoselect.link.settings import LinkSettings
from geoselect.pool import Pool
from geoselect.rank.settings import RankSettings

__all__ = [
    "Baseline",
    "Choice",
    "Diverged",
    "Epoch",
    "Gate",
    "GeoselectError",
    "Graph",
    "InputError",
    "Interactions",
    "Jury",
    "LinkEvaluation",
    "LinkModel",
    "LinkModule",
    "LinkScorer",
    "LinkSettings",
    "LinkTraining",
    "Pool",
    "RankEvaluation",
    "RankJury",
    "RankModel",
    "RankModule",
    "RankSettings",
    "RankTraining",
    "Wording",
    "discover",
    "evaluate_links",
    "evaluate_ranking",
    "explain",
    "explain_items",
    "fit_jury",
    "fit_rank_jury",
    "train_jury",
    "train_rank_jury",
]

if TYPE_CHECKING:
    from geoselect.epochs import Epoch
    from geoselect.gate import Choice, Gate
    from geoselect.jury.discovery import discover
    from geoselect.jury.fitting import fit_jury, train_jury
    from geoselect.jury.items.fitting import fit_rank_jury, train_rank_jury
    from geoselect.jury.items.jury import RankJury
    from geoselect.jury.items.reasons import explain_items
    from geoselect.jury.link import Jury
    from geoselect.jury.reasons import Wording, explain
    from geoselect.link.baselines import Baseline
    from geoselect.link.evaluation import LinkEvaluation, evaluate_links
    from geoselect.link.graph import Graph
    from geoselect.link.model import LinkModel
    from geoselect.link.scorer import LinkScorer
    from geoselect.link.training import LinkTraining
    from geoselect.own import LinkModule, RankModule
    from geoselect.rank.evaluation import RankEvaluation, evaluate_ranking
    from geoselect.rank.interactions import Interactions
    from geoselect.rank.models import RankModel
    from geoselect.rank.training import RankTraining
else:
    _HOMES = {
        "Baseline": "link.baselines",
        "Choice": "gate",
        "Epoch": "epochs",
        "Gate": "gate",
        "Graph": "link.graph",
        "Interactions": "rank.interactions",
        "Jury": "jury.link",
        "LinkEvaluation": "link.evaluation",
        "LinkModel": "link.model",
        "LinkModule": "own",
        "RankModule": "own",
        "LinkScorer": "link.scorer",
        "LinkTraining": "link.training",
        "RankEvaluation": "rank.evaluation",
        "RankJury": "jury.items.jury",
        "RankModel": "rank.models",
        "RankTraining": "rank.training",
        "Wording": "jury.reasons",
        "discover": "jury.discovery",
        "explain": "jury.reasons",
        "explain_items": "jury.items.reasons",
        "fit_jury": "jury.fitting",
        "fit_rank_jury": "jury.items.fitting",
        "train_rank_jury": "jury.items.fitting",
        "train_jury": "jury.fitting",
        "evaluate_links": "link.evaluation",
        "evaluate_ranking": "rank.evaluation",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'geoselect' has no attribute {name!r}")
        return getattr(import_module(f"geoselect.{_HOMES[name]}"), name)
