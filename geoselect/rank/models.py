"""Every ranking model. `RankModel.from_arrays` knows those that have been imported, so it is offered from here."""

from geoselect.rank.baselines import Als, Ease, Popularity
from geoselect.rank.gated import GatedRanker
from geoselect.rank.model import RankModel

__all__ = ["Als", "Ease", "GatedRanker", "Popularity", "RankModel"]
