"""Fitting an item jury, as the contract's `Fitting`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from geoselect import RankJury, RankModel, evaluate_ranking, fit_rank_jury
from pipelines.tasks import refitting
from pipelines.tasks.answering import refusals
from pipelines.tasks.coded import Coded
from pipelines.tasks.contract import JURY, Fitted, SavedModel, Trained
from pipelines.tasks.own import require_loaded
from pipelines.tasks.rank.data import interactions
from pipelines.tasks.rank.settings import Settings


def load_model(saved: SavedModel, settings: Settings) -> RankModel:
    require_loaded(settings, "RankModule")
    with refusals():
        return (RankJury if settings.model == JURY else RankModel).from_arrays(saved.arrays, settings)


class RankFitting:
    notes: Sequence[str] = ()
    large = False
    mine: Callable[[int, int], Mapping[str, np.ndarray]]

    def __init__(self, data: Coded, settings: Settings) -> None:
        self._data, self._settings, self.mine = data, settings, lambda shard, shards: {}

    def fit(self, experts: Sequence[Trained], mined: Iterable[Mapping[str, np.ndarray]]) -> Fitted:
        fit = partial(fit_rank_jury, interactions(self._data), settings=self._settings)
        evaluate = partial(evaluate_ranking, cutoff=self._settings.cutoff)
        return refitting.fitted(experts, self._data, RankModel.from_arrays, fit, interactions, evaluate)[1]
