"""The chance that an answer is true, given that the graph still lacks as many facts as its validation split holds.

Those other missing facts are as likely to look right as the validation triples are, and count as wrong there. So a
candidate that is a validation triple with chance p, and is not one, is a missing fact with chance a = p / (1 - p).

A query that a user asks is taken to lack at least one answer, so a is divided by the chance of that. If the candidate
has the share s among those not known to be true, the others hold a (1 - s) / s missing facts, as a Poisson count.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from geoselect.link.graph import both_directions, query_keys
from geoselect.ranking import Known, Listed, best
from geoselect.retrieval.calibration import fit_chances, reliability
from geoselect.retrieval.fitting import are_events
from geoselect.retrieval.interfaces import Queries
from geoselect.retrieval.link.classifier import TripleClassifier
from geoselect.retrieval.link.dataset import LinkDataset
from geoselect.retrieval.link.experts import proposals

_QUERIES = 1500
"""Of each kind, to fit on."""
_TOP, _RIVALS = 12, 128
"""So many of a query's best answers are fitted on, and so many share its one missing answer."""
_MOST_UNANSWERED = 1 << 24


def _missing(line: Tensor, fact_scores: Tensor) -> Tensor:
    """The chance a of a triple that nobody asked for."""
    return line[2] * (line[0] * fact_scores + line[1]).sigmoid()


def _as_answers(line: Tensor, lists: Lists, known: Tensor) -> tuple[Tensor, Tensor]:
    """The chances s and a. `known` marks the rivals that are known to be true."""
    sharpness, listed, by_fact, by_share, by_known, shift = line
    total = (sharpness * lists.rivals).logsumexp(1, keepdim=True)
    share = (sharpness * lists.scores - total).clamp(-30, 0)
    taken = ((sharpness * lists.rivals - total).exp() * known).sum(1, keepdim=True)
    missing = (
        by_fact * lists.fact_scores + by_share * share + by_known * lists.answers_known.log1p() + shift
    ).sigmoid()
    return (listed * share.exp() / (1 - listed * taken)).clamp_max(1), missing


def _given_any(share: Tensor, missing: Tensor) -> Tensor:
    """It is the share where missing facts are rare, and their own chance where they are common."""
    missing = missing.clamp_min(1e-12)
    return missing / (missing - (1 - missing) * (-missing * (1 - share) / share).expm1())


@dataclass(frozen=True)
class Lists:
    """Some answers [B, J] to each query, beside its best new candidates."""

    scores: Tensor
    fact_scores: Tensor
    rivals: Tensor
    """[B, _RIVALS]: their scores, and a very low one for an empty place."""
    answers_known: Tensor
    """[B, 1]: in training."""

    @staticmethod
    def of(dataset: LinkDataset, queries: Queries, scores: np.ndarray, facts: np.ndarray, rivals: np.ndarray) -> Lists:
        known = dataset.count(queries.subjects, queries.relations)[:, None]
        return Lists(*(torch.from_numpy(values.astype(float).clip(-1e4)) for values in (scores, facts, rivals, known)))


def _new_rivals(dataset: LinkDataset, queries: Queries, rows: Tensor | Listed) -> tuple[np.ndarray, np.ndarray]:
    """`best` of the candidates that training lacks."""
    if isinstance(rows, Listed):
        return rows.codes[:, :_RIVALS], rows.scores[:, :_RIVALS]
    rows = rows.float().cpu().clone()
    rows.numpy()[dataset.known(queries)] = -np.inf
    return best(rows, _RIVALS)


@dataclass
class Calibration:
    """Two small curves, for `discover` and for `predict`. One that is not stored is fitted when it is first needed."""

    classifier: TripleClassifier
    held_out_rows: Callable[[Queries], Tensor | Listed]
    """The jury's scores by judges that never saw the query."""
    seed: int
    fitted: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def _dataset(self) -> LinkDataset:
        return self.classifier.pipeline.dataset

    def line(self, name: str) -> Tensor:
        """`fact_line` or `answer_line`."""
        if name not in self.fitted:
            self.fitted |= self.fit_facts() if name == "fact_line" else self.fit_answers()
        return torch.tensor(self.fitted[name])

    def of_facts(self, fact_scores: np.ndarray) -> np.ndarray:
        return _missing(self.line("fact_line"), torch.from_numpy(fact_scores).double()).numpy()

    def of_answers(
        self,
        dataset: LinkDataset,
        queries: Queries,
        rows: Tensor | Listed,
        answers: np.ndarray,
        facts: np.ndarray,
        known: Known,
    ) -> np.ndarray:
        """For answers [B, J] with these fact scores, from the jury's `rows` of scores. `known` are true."""
        rivals, values = _new_rivals(dataset, queries, rows)
        places = (rows.codes[:, None] == answers[..., None]).argmax(2) if isinstance(rows, Listed) else answers
        scores = np.take_along_axis(rows.scores if isinstance(rows, Listed) else rows.numpy(), places, 1)
        lists = Lists.of(dataset, queries, scores, facts, values)
        owners, true = known.pairs(dataset.keys(queries))
        events = np.stack([queries.subjects[owners], queries.relations[owners], true], 1)
        share, missing = _as_answers(
            self.line("answer_line"), lists, torch.from_numpy(are_events(dataset, queries, rivals, events))
        )
        return np.where(are_events(dataset, queries, answers, events), 1, _given_any(share, missing))

    def fit_answers(self) -> dict[str, np.ndarray]:
        """On the best answers to validation's queries. Also gives its `reliability` on the top ten of those."""
        dataset, valid = self._dataset, both_directions(self._dataset.graph.valid, self._dataset.graph.relations)
        # A user asks a query once, however many answers it lacks.
        asked = np.random.default_rng([self.seed, 7]).permutation(np.unique(valid[:, :2], axis=0))[:_QUERIES]
        queries = Queries.of(asked).distinct()[0]
        batches = self.classifier.pipeline.batches(queries)
        tops = [_new_rivals(dataset, batch, self.held_out_rows(batch)) for _, batch in batches]
        rivals, values = map(np.concatenate, zip(*tops, strict=True))
        answers = rivals[:, :_TOP]
        facts = self.classifier.scores(queries.events(answers.clip(0)).reshape(-1, 3), held_out=True)
        lists = Lists.of(dataset, queries, values[:, :_TOP], facts.reshape(answers.shape), values)
        true = are_events(dataset, queries, answers, valid)
        implied = are_events(dataset, queries, rivals, dataset.implied)
        is_cold = dataset.cold[answers] | dataset.cold[queries.subjects, None]
        weights = ((answers >= 0) & ~implied[:, :_TOP] & ~is_cold).astype(float)

        def chances(line: Tensor) -> Tensor:
            share, missing = _as_answers(line, lists, torch.from_numpy(implied))
            return _given_any(share, missing / (1 + missing))

        bounds = [(0.05, 5), (0.01, 0.999), (0, 4), (0, 4), (-4, 4), (-30, 30)]
        line = fit_chances(chances, true, [1, 0.8, 0.5, 0.5, 0.5, -2], bounds, weights)
        said, true, weights = (each[:, :10].ravel() for each in (chances(torch.tensor(line)).numpy(), true, weights))
        return {"answer_line": line, "reliability": reliability(said, true, weights)}

    def fit_facts(self) -> dict[str, np.ndarray]:
        """On what `discover` would weigh. Queries with a validation answer are few, so they are sampled apart."""
        dataset, random = self._dataset, np.random.default_rng([self.seed, 8])
        valid = both_directions(dataset.graph.valid, dataset.graph.relations)
        relations, parts = dataset.graph.relations, []
        stride, asked = 1 + dataset.catalogue * relations // _MOST_UNANSWERED, query_keys(valid, relations)
        answered, others = [], []
        for keys in (query_keys(dataset.plausible_queries(each), relations) for each in range(relations)):
            answered.append(keys[has_answer := np.isin(keys, asked)])
            others.append(keys[~has_answer][::stride].copy())
        for stratum, step in ((np.concatenate(answered), 1), (np.concatenate(others), stride)):
            sample = random.permutation(stratum)[: _QUERIES // 2]
            events = proposals(self.classifier.pipeline, Queries(*np.divmod(sample, dataset.relations)).distinct()[0])
            parts.append((events, np.full(len(events), step * len(stratum) / max(len(sample), 1))))
        events, weights = map(np.concatenate, zip(*parts, strict=True))
        scores = torch.from_numpy(self.classifier.scores(events, held_out=True)).double()
        true, implied = (
            are_events(dataset, Queries.of(events), events[:, 2:], of)[:, 0] for of in (valid, dataset.implied)
        )
        weights *= ~implied

        def chances(line: Tensor) -> Tensor:
            missing = _missing(line, scores)
            return missing / (1 + missing)

        return {"fact_line": fit_chances(chances, true, [1, -3, 0.9], [(0.05, 5), (-30, 30), (0.01, 1)], weights)}
