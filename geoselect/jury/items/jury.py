"""A fitted jury for items."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

import numpy as np
import scipy.special
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from geoselect.errors import InputError
from geoselect.jury.items.bench import HELD, Bench, Hearing
from geoselect.jury.items.evidence import ALIKE, Witness, alike
from geoselect.jury.judge import Judge
from geoselect.jury.link import _part
from geoselect.rank.evaluation import RankEvaluation, exposure
from geoselect.rank.interactions import Interactions
from geoselect.rank.models import Neighbours, RankModel
from geoselect.rank.settings import RankSettings
from geoselect.ranking import chunks
from geoselect.spaces import codes


def log_shares(scores: Tensor, candidates: np.ndarray) -> Tensor:
    """The log of each candidate's share of its shortlist."""
    return scores.masked_fill(torch.from_numpy(candidates < 0), -1e4).log_softmax(1).clamp_min(-HELD)


def log_odds(shares: Tensor, activity: np.ndarray, line: np.ndarray) -> Tensor:
    """A line in the log of a candidate's share, and in that of its user's number of items."""
    return float(line[0]) * shares + torch.from_numpy(line[1] * np.log1p(activity) + line[2]).float()[:, None]


def stored_experts(arrays: Mapping[str, np.ndarray]) -> list[tuple[dict[str, np.ndarray], RankSettings]]:
    """Each expert's arrays and settings, from a jury's `arrays()`."""
    stored = enumerate(json.loads(arrays["experts"].tobytes()))
    return [(_part(arrays, f"expert{place}"), RankSettings._stored(own)) for place, own in stored]


def check_experts(experts: Sequence[RankModel], data: Interactions) -> None:
    if not experts or any(
        isinstance(each, RankJury) or (each.users, each.items) != (data.users, data.items) for each in experts
    ):
        raise InputError("experts must be one or more single models with the data's users and items")


class RankJury(RankModel):
    """Experts propose a shortlist, and a judge orders it. `fit_rank_jury` makes one.

    A score is the log-odds of a candidate's probability; 30 for a training item; and lower than the whole shortlist's
    for the rest. Without a judge, the scores are those of the best expert.
    """

    def __init__(
        self,
        data: Interactions,
        settings: RankSettings,
        bench: Bench,
        judge: Judge | None,
        findings: Mapping[str, np.ndarray],
    ) -> None:
        super().__init__()
        self.users, self.items, self.settings, self.data = data.users, data.items, settings, data
        self.experts: Sequence[RankModel] = tuple(bench.experts)
        self.best: RankModel = self.experts[int(findings["best"][0])]
        """The expert that validated best."""
        self._bench, self._judge, self._findings = bench, judge, findings

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray], settings: RankSettings) -> RankJury:
        """The jury whose `arrays()` these are, on the CPU and ready to score."""
        experts = [RankModel.from_arrays(*each) for each in stored_experts(arrays)]
        data = Interactions(experts[0].users, experts[0].items, **_part(arrays, "data"))
        neighbours = Neighbours(data.users, data.items, ALIKE)._load(_part(arrays, "alike"))
        bench = Bench(experts, Witness(data, neighbours, settings._evidence), settings.shortlist)
        judge = Judge.from_arrays(own) if (own := _part(arrays, "judge")) else None
        return RankJury(data, settings, bench, judge, _part(arrays, "findings"))

    def arrays(self) -> dict[str, np.ndarray]:
        """All that the jury needs, its experts and its data included."""
        data, parts = self.data, {f"expert{place}": expert.arrays() for place, expert in enumerate(self.experts)}
        parts["data"] = {"train": data.train.astype(np.int32), "valid": data.valid.astype(np.int32)}
        parts["data"] |= {name: own for name in ("weights", "times") if (own := getattr(data, name)) is not None}
        parts |= {"alike": self._bench.witness.neighbours.arrays(), "findings": dict(self._findings)}
        parts["judge"] = self._judge.arrays() if self._judge else {}
        settings = [expert.settings.model_dump(include=set(RankSettings.model_fields)) for expert in self.experts]
        return {
            "experts": np.frombuffer(json.dumps(settings).encode(), np.uint8),
            **{f"{part}.{name}": array for part, own in parts.items() for name, array in own.items()},
        }

    def refitted(self, data: Interactions, experts: Sequence[RankModel]) -> RankJury:
        """The same judge over more pairs, and over its experts in their order as trained again on those."""
        check_experts(experts, data)
        if len(experts) != len(self.experts) or (data.times is None) != (self.data.times is None):
            raise InputError(f"a refit needs {len(self.experts)} experts, and times only if the jury had them")
        bench = Bench(experts, Witness(data, alike(data), self.settings._evidence), self.settings.shortlist)
        return RankJury(data, self.settings, bench, self._judge, self._findings)

    @property
    def note(self) -> str | None:
        """Why the jury is only its best expert, if it is."""
        if self._judge is not None:
            return None
        cause = "did not beat the best expert on" if "line" in self._findings else "had too little"
        return f"The judge {cause} validation data, so the jury ranks as {self.best.settings._title} does."

    def validation(self) -> tuple[RankEvaluation, list[RankEvaluation]]:
        """The jury's validation ranks, each from a judge that never saw its user; and each expert's."""
        found, cutoff = self._findings, self.settings.cutoff
        if len(found["valid"]) == 0:
            raise InputError("this jury had no validation pairs")
        *experts, judged = (
            RankEvaluation(
                found["valid"].astype(np.int64), ranks, cutoff, exposure(shown, found["shares"]) if cutoff else {}
            )
            for ranks, shown in zip(found["ranks"], found["shown"], strict=True)
        )
        return judged if self._judge else experts[int(found["best"][0])], experts

    @property
    def reliability(self) -> np.ndarray:
        """Cross-fitted on validation data. Rows of a share of the shortlists, its mean probability, the share taken."""
        return self._findings["reliability"] if self._judge else np.empty((0, 3))

    def _judged(self, judge: Judge, users: np.ndarray, hearing: Hearing) -> Tensor:
        shares = log_shares(judge(hearing.features, torch.zeros(len(users), dtype=torch.int64)), hearing.candidates)
        return hearing.merged(log_odds(shares, self._bench.witness.activity[users], self._findings["line"]))

    def scores(self, users: ArrayLike) -> Tensor:
        if self._judge is None:
            return self.best.scores(users)
        asked = codes("users", users, self.users)
        out = torch.empty(len(asked), self.items)
        for piece in chunks(len(asked), self.items, None):
            out[piece] = self._judged(self._judge, asked[piece], self._bench.hear(asked[piece]))
        return out

    def probabilities(self, scores: ArrayLike) -> np.ndarray:
        """That an item with such a score is among its user's validation pairs. All are NaN without a judge."""
        found = scipy.special.expit(np.asarray(scores, np.float32))
        return found if self._judge else np.full_like(found, np.nan)
