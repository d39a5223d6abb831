"""A jury's second judge, for graphs of other entities. It sees only evidence that needs no embedding."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from geoselect.errors import InputError
from geoselect.jury.bench import Hearing, _beside_rivals, _codes, pieces
from geoselect.jury.evidence import Witness
from geoselect.jury.fitting import LEAST_TRIPLES, _cases, _known
from geoselect.jury.judge import Cases, Judge, fit_judge, ordering_loss
from geoselect.jury.kernels.hearing import FAMILY
from geoselect.jury.link import Jury, merged
from geoselect.jury.rules import Rules, mine_rules
from geoselect.link.graph import Graph, both_directions
from geoselect.link.scorer import LinkScorer
from geoselect.link.settings import EVIDENCE, LinkSettings
from geoselect.rank.hops import Hop, powers, scaled
from geoselect.spaces import UNSEEN_BIAS, codes

_STEPS, _FLOOR = 6, 1e-6
"""The length of the walks, and what is added to their shares before a log is taken."""
_CASES, _HIDDEN_SHARE, _MOST_TRIALS = 3000, 0.1, 4
"""The judge learns from this many triples. Where validation has fewer, parts of the training graph are hidden."""


class Scout:
    """Makes shortlists from a graph alone: by its rules, by how near a walk finds an entity, and by its relations."""

    def __init__(self, graph: Graph, rules: Rules, size: int) -> None:
        self.witness, self.size = Witness(graph, rules, frozenset(EVIDENCE) - {"types"}), size
        witness, edges, book = self.witness, self.witness.edges, self.witness.book
        parts = np.ones(len(edges.target), np.float32), edges.target, edges.start[edges.first]
        links, halves = scipy.sparse.csr_array(parts, (graph.entities,) * 2), powers(witness.degree, -0.5)
        self._step = Hop(scaled(links, halves, halves))
        self._fits = scipy.sparse.csr_array((book.fit, book.role, book.by_role), (len(witness.reciprocal),) * 2)
        roles = witness.asks.sum(1)
        self._roles = Hop(scaled(witness.asks, powers(roles, -1), np.ones(len(witness.reciprocal), np.float32)))
        self._directions = scaled(witness.asks, powers(roles, -0.5), np.ones(len(witness.reciprocal), np.float32))

    def _walks(self, heads: np.ndarray) -> Iterator[Tensor]:
        """[B, entities] after each step."""
        here = torch.zeros(len(self.witness.degree), len(heads))
        here[heads, np.arange(len(heads))] = 1
        for _ in range(_STEPS):
            here = self._step(here)
            yield here.T

    def hear(self, queries: np.ndarray) -> Hearing:
        witness, (heads, relations) = self.witness, queries[:, :2].T
        walks = list(self._walks(heads))
        near = sum(walks, torch.tensor(_FLOOR)).log()
        fit = self._roles(torch.from_numpy(self._fits[relations].T.toarray(order="C"))).T.add(0.003).log()
        lead = (0.5 * near + fit).contiguous()
        lead[:, witness.degree == 0] = UNSEEN_BIAS
        lead[np.arange(len(heads)), heads] += UNSEEN_BIAS * torch.from_numpy(witness.loops[relations] == 0)
        for row, (head, relation) in zip(lead.numpy(), queries[:, :2].tolist(), strict=True):
            row[witness.answers(head, relation)] = -np.inf
        top = lead.topk(min(2 * self.size, lead.shape[1]))
        heard = witness.shortlist(queries, _codes(*top).numpy(), self.size)
        candidates = torch.from_numpy(heard.candidates)
        listed = candidates.clamp_min(0)
        columns = [each.gather(1, listed).add(_FLOOR).log() for each in walks]
        for each in (near, fit, lead):
            columns += _beside_rivals(each.gather(1, listed).clamp_min(-30), candidates)
        alike = (self._directions[heads] @ self._directions.T).toarray()
        columns.append(torch.from_numpy(alike).gather(1, listed))
        for column in (at + offset for at in witness.families for offset in (0, FAMILY - 2)):
            columns.append(_beside_rivals(torch.from_numpy(heard.evidence[..., column]).add(0.01).log(), candidates)[1])
        said = torch.from_numpy(witness.features(queries, heard))
        return Hearing(heard, torch.cat([torch.stack(columns, -1), said], -1), [lead])


class Abroad(LinkScorer):
    """Scores as a `Jury` does, on a graph that has only its relations in common with that jury's."""

    def __init__(self, graph: Graph, settings: LinkSettings, scout: Scout, judge: Judge) -> None:
        super().__init__()
        self.entities, self.relations, self.settings = graph.entities, graph.relations, settings
        self._scout, self._judge = scout, judge

    def scores(self, entities: ArrayLike, relations: ArrayLike) -> Tensor:
        asked = codes("entities", entities, self.entities), codes("relations", relations, 2 * self.relations)
        queries, out = np.stack(asked, 1), torch.empty(len(asked[0]), self.entities)
        for piece in pieces(len(queries), _STEPS * self.entities):
            hearing = self._scout.hear(queries[piece])
            judged = self._judge(hearing.features, torch.from_numpy(queries[piece, 1].copy()))
            out[piece] = merged(hearing.scores[0], hearing.heard.candidates, judged)
        return out

    def pair_scores(self, entities: ArrayLike, relations: ArrayLike, answers: ArrayLike) -> Tensor:
        return self.scores(entities, relations).gather(1, torch.tensor(codes("answers", answers, self.entities)))

    def columns(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        return {}, {}


class SecondJudge:
    """Is fitted on a jury's own training and validation triples, and then takes its path rules to other graphs."""

    def __init__(self, jury: Jury) -> None:
        self._settings = jury.settings.model_copy(update={"evidence": "+".join(EVIDENCE)})
        graph, mined = jury.graph, {"paths", "constants"} <= jury._witness.kinds
        self._rules = jury._witness.rules if mined else mine_rules(graph, self._settings)
        parts = [self._cases(own, rules) for own, rules in self._trials(graph)]
        cases = Cases(*(torch.cat([vars(part)[name] for part in parts]) for name in Cases.__annotations__))
        if int((cases.weights > 0).sum()) < LEAST_TRIPLES:
            raise InputError("this jury's graph is too small to fit a judge for other graphs: train on more triples")
        self._judge = fit_judge(cases, 2 * graph.relations, ordering_loss(cases), self._settings.seed)[0]

    def _trials(self, graph: Graph) -> Iterator[tuple[Graph, Rules]]:
        """Graphs with held-out triples as their `valid`, and rules that were mined without those."""
        random = np.random.default_rng([self._settings.seed, 6])
        yield replace(graph, valid=random.permutation(graph.valid)[:_CASES]), self._rules
        shuffled, wanted = random.permutation(graph.train), _CASES - len(graph.valid)
        size = min(wanted, int(_HIDDEN_SHARE * len(shuffled)))
        for start in range(0, wanted, size)[:_MOST_TRIALS] if size > 0 else ():
            hidden = slice(start, start + size)
            own = replace(graph, train=np.delete(shuffled, hidden, 0), valid=shuffled[hidden])
            yield own, mine_rules(own, self._settings)

    def _cases(self, graph: Graph, rules: Rules) -> Cases:
        asked, scout = both_directions(graph.valid, graph.relations), Scout(graph, rules, self._settings.shortlist)
        return _cases(scout, asked[np.argsort(asked[:, 1], kind="stable")], _known(graph), self._settings.seed)[0]

    def on(self, graph: Graph) -> Abroad:
        """A scorer that is given `graph.train`. The rules of that graph join the jury's, and records add up."""
        own = mine_rules(graph, self._settings)
        both = np.concatenate([self._rules.paths, own.paths])
        _, first, places = np.unique(np.delete(both, [1, 2, 3], 1), axis=0, return_index=True, return_inverse=True)
        paths = both[first]
        paths[:, 1:4] = 0
        np.add.at(paths[:, 1:4], places.ravel(), both[:, 1:4])
        scout = Scout(graph, own._replace(paths=paths), self._settings.shortlist)
        return Abroad(graph, self._settings, scout, self._judge)
