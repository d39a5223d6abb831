"""A fitted jury for links."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import scipy.special
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from geoselect.errors import InputError
from geoselect.jury.bench import Bench, Hearing, pieces
from geoselect.jury.evidence import Witness
from geoselect.jury.judge import Judge
from geoselect.jury.probability import Assessor
from geoselect.jury.rules import Rules, mine_rules
from geoselect.link.evaluation import LinkEvaluation
from geoselect.link.graph import Graph, checked
from geoselect.link.model import LinkModel
from geoselect.link.scorer import LinkScorer
from geoselect.link.settings import LinkSettings
from geoselect.spaces import codes


def _part(arrays: Mapping[str, np.ndarray], name: str) -> dict[str, np.ndarray]:
    return {key.removeprefix(f"{name}."): value for key, value in arrays.items() if key.startswith(f"{name}.")}


def stored_experts(arrays: Mapping[str, np.ndarray]) -> list[tuple[dict[str, np.ndarray], LinkSettings]]:
    """Each expert's arrays and settings, from a jury's `arrays()`."""
    stored = enumerate(json.loads(arrays["experts"].tobytes()))
    return [(_part(arrays, f"expert{place}"), LinkSettings._stored(own)) for place, own in stored]


def stored_rules(arrays: Mapping[str, np.ndarray]) -> Rules:
    return Rules(**_part(arrays, "rules"))


def merged(lead: Tensor, candidates: np.ndarray, judged: Tensor) -> Tensor:
    """Rows of scores: what training holds, then the shortlist as `judged`, then the rest in the order of `lead`.

    `lead` has minus infinity for what training holds, and is overwritten.
    """
    listed, held = torch.from_numpy(candidates), lead == -torch.inf
    judged = judged.masked_fill(listed < 0, -torch.inf).log_softmax(1).clamp_min(-50)
    lowest = judged.nan_to_num(0).masked_fill(listed < 0, 0).amin(1, keepdim=True)
    lead.add_(lowest - 1 - lead.amax(1, keepdim=True).nan_to_num(neginf=0)).masked_fill_(held, 1)
    rows, places = (listed >= 0).nonzero(as_tuple=True)
    lead[rows, listed[rows, places]] = judged[rows, places]
    return lead


class Jury(LinkScorer):
    """Experts and rules propose a shortlist, and a judge orders it. `fit_jury` makes one.

    A score is the log of a candidate's share of its shortlist; 1 for a training triple; and lower than the whole
    shortlist's for the rest. Without a judge, the scores are those of the first expert.
    """

    def __init__(
        self,
        graph: Graph,
        settings: LinkSettings,
        assessor: Assessor,
        judge: Judge | None,
        findings: Mapping[str, np.ndarray],
    ) -> None:
        super().__init__()
        self.entities, self.relations, self.settings, self.graph = graph.entities, graph.relations, settings, graph
        self.experts: Sequence[LinkScorer] = assessor.experts
        """The best on validation data comes first."""
        self._witness, self._assessor, self._judge, self._findings = assessor.witness, assessor, judge, findings
        self._bench = Bench(self.experts, self._witness, settings.shortlist)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], settings: LinkSettings) -> Jury:
        """The jury whose `arrays()` these are, on the CPU and ready to score."""
        experts = [LinkModel.from_arrays(*each) for each in stored_experts(arrays)]
        graph = Graph(experts[0].entities, experts[0].relations, arrays["train"], arrays["valid"], arrays["types"])
        witness = Witness(graph, stored_rules(arrays), settings._evidence)
        judge, assessor = (
            Judge.from_arrays(own) if (own := _part(arrays, name)) else None for name in ("judge", "assessor")
        )
        return cls(graph, settings, Assessor(experts, witness, assessor), judge, _part(arrays, "findings"))

    def arrays(self) -> dict[str, np.ndarray]:
        """All that the jury needs, its experts and its graph included."""
        parts = {f"expert{place}": expert.arrays() for place, expert in enumerate(self.experts)}
        parts |= {"rules": self._witness.rules._asdict(), "findings": dict(self._findings)}
        parts |= {
            name: each.arrays() for name, each in (("judge", self._judge), ("assessor", self._assessor.judge)) if each
        }
        settings = [expert.settings.model_dump(include=set(LinkSettings.model_fields)) for expert in self.experts]
        return {
            "experts": np.frombuffer(json.dumps(settings).encode(), np.uint8),
            "train": self.graph.train.astype(np.int32),
            "valid": self.graph.valid.astype(np.int32),
            "types": self.graph.types.astype(np.int32),
            **{f"{part}.{name}": array for part, own in parts.items() for name, array in own.items()},
        }

    def refitted(self, graph: Graph, experts: Sequence[LinkScorer]) -> Jury:
        """The same judge over a larger graph's rules, and over its experts in their order as trained again on it."""
        if [(each.entities, each.relations) for each in experts] != [(graph.entities, graph.relations)] * len(
            self.experts
        ):
            raise InputError(f"a refit needs {len(self.experts)} experts with the graph's entities and relations")
        graph = replace(graph, valid=self.graph.valid, types=self.graph.types)
        witness = Witness(graph, mine_rules(graph, self.settings), self.settings._evidence)
        return Jury(graph, self.settings, Assessor(experts, witness, self._assessor.judge), self._judge, self._findings)

    def columns(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Those of the first expert."""
        return self.experts[0].columns()

    @property
    def note(self) -> str | None:
        """Why the jury is only its best expert, if it is."""
        if self._judge is not None:
            return None
        cause = "did not beat the best expert on" if "judged_ranks" in self._findings else "had too little"
        return f"The judge {cause} validation data, so the jury ranks as {self.experts[0].settings._title} does."

    def validation(self) -> tuple[LinkEvaluation, list[LinkEvaluation]]:
        """The jury's validation ranks, each from a judge that never saw its query; and each expert's."""
        if len(self.graph.valid) == 0:
            raise InputError("this jury had no validation triples")
        each = self._findings["expert_ranks"]
        own = each[0] if self._judge is None else self._findings["judged_ranks"]
        jury, *experts = (LinkEvaluation(self.graph.valid, *np.split(ranks, 2)) for ranks in (own, *each))
        return jury, experts

    @property
    def reliability(self) -> np.ndarray:
        """Cross-fitted on validation data. Rows of a share of the triples, their mean probability, the share true."""
        return self._findings.get("reliability", np.empty((0, 3)))

    @property
    def false_triples(self) -> int:
        """How many triples known to be false the probability was fitted against."""
        return int(self._findings.get("false_triples", [0])[0])

    def _queries(self, entities: ArrayLike, relations: ArrayLike) -> np.ndarray:
        heads, asked = codes("entities", entities, self.entities), codes("relations", relations, 2 * self.relations)
        if heads.ndim != 1 or heads.shape != asked.shape:
            raise InputError("entities and relations must be vectors of one length")
        return np.stack([heads, asked], 1)

    def _judged(self, judge: Judge, queries: np.ndarray, hearing: Hearing) -> Tensor:
        return merged(
            hearing.scores[0], hearing.heard.candidates, judge(hearing.features, torch.from_numpy(queries[:, 1].copy()))
        )

    def scores(self, entities: ArrayLike, relations: ArrayLike) -> Tensor:
        if self._judge is None:
            return self.experts[0].scores(entities, relations)
        queries = self._queries(entities, relations)
        distinct, places = np.unique(queries, axis=0, return_inverse=True)
        out = torch.empty(len(distinct), self.entities)
        for piece in pieces(len(distinct), self.entities):
            out[piece] = self._judged(self._judge, distinct[piece], self._bench.hear(distinct[piece]))
        return out.index_select(0, torch.from_numpy(places.ravel()))

    def pair_scores(self, entities: ArrayLike, relations: ArrayLike, answers: ArrayLike) -> Tensor:
        return self.scores(entities, relations).gather(1, torch.tensor(codes("answers", answers, self.entities)))

    def fact_scores(self, triples: ArrayLike) -> np.ndarray:
        """One score for each triple [n, 3], comparable between queries: the log-odds of its probability, if any."""
        return self._assessor.scores(checked("triples", triples, self.entities, self.relations))

    def probabilities(self, triples: ArrayLike) -> np.ndarray:
        """That each triple [n, 3] is a true fact and not a plausible false one, from even odds.

        1 for a training triple. All are NaN if there was too little validation data to fit it.
        """
        scores = self.fact_scores(triples)
        return np.full_like(scores, np.nan) if self._assessor.judge is None else scipy.special.expit(scores)
