"""An item jury for users with pairs that it was not trained on."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse

from geoselect.jury.items.bench import Bench
from geoselect.jury.items.evidence import Witness, _runs
from geoselect.jury.items.jury import RankJury
from geoselect.rank.model import RankModel
from geoselect.rank.newcomers import Histories, RankHost, solver_for


class RankJuryHost(RankHost):
    """The experts solve for the newcomers, and the witness reads their pairs. What it knows of items stays."""

    def __init__(self, jury: RankJury) -> None:
        super().__init__(jury, jury.data)
        self._jury = jury

    @cached_property
    def _solvers(self) -> list[Callable[[scipy.sparse.csr_array], RankModel]]:
        return [solver_for(expert, self._x) for expert in self._jury.experts]

    def welcome(self, histories: Histories) -> RankJury:
        old, experts = self._jury, tuple(solver(histories.x) for solver in self._solvers)
        bench = Bench(experts, _of_users(old._bench.witness, histories), old.settings.shortlist)
        best = experts[old.experts.index(old.best)]
        return old._altered(users=len(histories.users), experts=experts, best=best, _bench=bench)


def _of_users(trained: Witness, histories: Histories) -> Witness:
    """Added pairs count as later than all of training."""
    witness, x, users = copy.copy(trained), histories.x, histories.users
    witness.by_item, witness.x, witness.activity = trained.by_item, x, np.diff(x.indptr)
    owners = np.arange(len(users)).repeat(witness.activity)
    witness._taste = np.bincount(owners, np.log1p(trained.popularity[x.indices]), len(users)) / witness.activity.clip(1)
    if "time" in trained.kinds:
        known, times = users[users >= 0], histories.turns.copy()
        times[times < 0] = -1 - trained.ages[_runs(trained.x.indptr[known], trained.activity[known])]
        witness.ages, witness._latest = np.empty(len(owners), np.int32), np.ones(len(users))
        witness.ages[np.lexsort((times, owners))] = x.indptr[owners + 1] - 1 - np.arange(len(owners))
    return witness
