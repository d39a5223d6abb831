"""Every ranking model. `RankModel.from_arrays` knows those that have been imported, so it is offered from here."""

from geoselect.rank.baselines import Als, Ease, Popularity
from geoselect.rank.gated import GatedRanker
from geoselect.rank.graph_filter import GraphFilter
from geoselect.rank.model import RankModel
from geoselect.rank.neighbours import Neighbours, SparseEase
from geoselect.rank.own import OwnRanker

__all__ = [
    "Als",
    "Ease",
    "GatedRanker",
    "GraphFilter",
    "Neighbours",
    "OwnRanker",
    "Popularity",
    "RankModel",
    "SparseEase",
]
