"""A jury's second judge, for graphs of other entities. It sees only evidence that needs no embedding."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from geoselect.errors import InputError
from geoselect.link.graph import Graph, both_directions
from geoselect.retrieval.fitting import LEAST_UNITS, labelled_shortlists
from geoselect.retrieval.link.dataset import LinkDataset
from geoselect.retrieval.link.jury import Jury
from geoselect.retrieval.link.registry import INDUCTIVE
from geoselect.retrieval.link.rules import Rules, mine_rules
from geoselect.retrieval.pipeline import Pipeline
from geoselect.retrieval.reranker import FOLDS, Reranker, fit_fold, listwise_loss

_EVIDENCE = frozenset({"counts", "paths", "constants"})
_TRIPLES, _HIDDEN_SHARE, _MOST_TRIALS = 3000, 0.1, 4
"""The judge learns from this many triples. Where validation has fewer, parts of the training graph are hidden."""


class InductiveReranker:
    """Is fitted on a jury's own training and validation triples, and then takes its path rules to other graphs."""

    def __init__(self, jury: Jury) -> None:
        self._settings = jury.settings.model_copy(update={"evidence": "+".join(_EVIDENCE)})
        mined = {"paths", "constants"} <= jury.dataset.evidence
        self._rules = jury.dataset.rules if mined else mine_rules(jury.graph, self._settings)
        shards = []
        for graph, rules in self._trials(jury.graph):
            if len(events := both_directions(graph.valid, graph.relations)):
                shards.append(
                    labelled_shortlists(
                        self._pipeline(graph, rules), events[:: -(-len(graph.valid) // _TRIPLES)], events
                    )
                )
        if sum(np.count_nonzero(shard["labels"] > 0) for shard in shards) < LEAST_UNITS:
            raise InputError("this jury's graph is too small to fit a judge for other graphs: train on more triples")
        folds = (
            fit_fold(shards, 2 * jury.relations, listwise_loss, fold, self._settings.seed) for fold in range(FOLDS)
        )
        self._judge = Reranker.from_arrays(*folds)

    def _pipeline(self, graph: Graph, rules: Rules) -> Pipeline[LinkDataset]:
        return Pipeline(INDUCTIVE, LinkDataset(graph, rules, _EVIDENCE), (), self._settings.shortlist)

    def _trials(self, graph: Graph) -> Iterator[tuple[Graph, Rules]]:
        """Graphs with held-out triples as their `valid`, and rules that were mined without those."""
        yield graph, self._rules
        shuffled = np.random.default_rng([self._settings.seed, 6]).permutation(graph.train)
        wanted = _TRIPLES - len(graph.valid)
        size = min(wanted, int(_HIDDEN_SHARE * len(shuffled)))
        for start in range(0, wanted, size)[:_MOST_TRIALS] if size > 0 else ():
            hidden = slice(start, start + size)
            trial = replace(graph, train=np.delete(shuffled, hidden, 0), valid=shuffled[hidden], mirrors_together=False)
            yield trial, mine_rules(trial, self._settings)

    def on(self, graph: Graph) -> Jury:
        """A jury with no experts that is given `graph.train`. That graph's rules join ours, and records add up."""
        rules = mine_rules(graph, self._settings)
        both = np.concatenate([self._rules.paths, rules.paths])
        _, first, places = np.unique(np.delete(both, [1, 2, 3], 1), axis=0, return_index=True, return_inverse=True)
        paths = both[first]
        paths[:, 1:4] = 0
        np.add.at(paths[:, 1:4], places.ravel(), both[:, 1:4])
        return Jury(self._pipeline(graph, rules._replace(paths=paths)), self._settings, {"judge": self._judge}, {})
