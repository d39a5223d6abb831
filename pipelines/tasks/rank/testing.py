"""A model's ranks on a held-out split."""

from __future__ import annotations

import numpy as np

from geoselect import RankEvaluation, RankJury, RankModel, evaluate_ranking
from geoselect.rank.events import Events
from geoselect.rank.gated import GatedRanker
from geoselect.rank.newcomers import RankFoldIn
from geoselect.rank.own import OwnRanker
from geoselect.retrieval.rank.jury import RankJuryFoldIn
from pipelines.tasks.rank.data import in_order, interactions
from pipelines.tasks.retrieval.coded import Coded


def before(data: Coded, split: str) -> tuple[str, ...]:
    """The splits that a query of this one has behind it. A timed test comes after validation."""
    is_later = split == "test" and data.detail("turn", ()) is not None and list(data.drawn) != ["test"]
    return ("train", "valid") if is_later else ("train", *data.refitted)


def as_asked(model: RankModel, data: Coded, split: str) -> RankModel:
    """The model with the events `before` the split as its users' histories, if it can take in events untrained."""
    parts = model.experts if isinstance(model, RankJury) else [model]
    if any(isinstance(each, OwnRanker) or (isinstance(each, GatedRanker) and each.is_large) for each in parts):
        return model
    if "valid" in data.refitted or "valid" not in before(data, split) or not len(data.splits["valid"]):
        return model
    pairs, weights, times = in_order(data, ["valid"])
    assert times is not None
    fold_in = RankJuryFoldIn(model) if isinstance(model, RankJury) else RankFoldIn(model, interactions(data))
    return fold_in.caught_up(Events.of(pairs, times, model.users), weights)


def ranked(model: RankModel, data: Coded, pairs: np.ndarray, split: str, cutoff: int | None) -> RankEvaluation:
    return evaluate_ranking(model, pairs, data.filtering(split), cutoff=cutoff, repeats=bool(data.repeats))


def tested(model: RankModel, data: Coded) -> RankEvaluation:
    return ranked(as_asked(model, data, "test"), data, data.measured("test"), "test", model.settings.cutoff)
