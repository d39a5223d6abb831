"""Making a link jury from trained experts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike

from geoselect.errors import InputError
from geoselect.jury.bench import Bench, Listing, pieces
from geoselect.jury.evidence import Witness
from geoselect.jury.judge import FOLDS, Cases, Judge, fit_judge, ordering_loss
from geoselect.jury.link import Jury, merged
from geoselect.jury.probability import MOST_TRUE, Assessor, fit_assessor, wrong_answers
from geoselect.jury.rules import Rules, mine_rules
from geoselect.kernels.choosing import kernels_for
from geoselect.link.evaluation import directed_ranks
from geoselect.link.graph import Graph, both_directions, checked, known_answers, query_keys
from geoselect.link.recipes import expert_values
from geoselect.link.scorer import LinkScorer
from geoselect.link.settings import LinkSettings
from geoselect.link.training import LinkTraining
from geoselect.ranking import Known, best, mean_ranks

LEAST_TRIPLES = 50
"""With fewer validation triples, no judge is fitted."""
MOST_RELATIONS = 10_000
_MOST_CANDIDATES = 6_000_000
"""The judge learns from a sample of the validation queries, if their shortlists hold more than this."""


def train_jury(graph: Graph, settings: LinkSettings | None = None, *, false_triples: ArrayLike = ()) -> Jury:
    """Train the `experts` that the settings name, one after another, and `fit_jury` over them."""
    settings = settings or LinkSettings(model="jury")
    given = {name: value for name, value in settings if value != getattr(LinkSettings(), name, value)}
    values = expert_values(given, graph._seen_entities, len(graph.train))
    experts = [LinkTraining(graph, LinkSettings(**each)).fit() for each in values]
    return fit_jury(graph, experts, settings, false_triples=false_triples)


def fit_jury(
    graph: Graph,
    experts: Sequence[LinkScorer],
    settings: LinkSettings | None = None,
    *,
    rules: Rules | None = None,
    false_triples: ArrayLike = (),
) -> Jury:
    """Fit a judge and a probability on `graph.valid`, over experts that were trained on `graph.train`.

    `rules` are mined unless given. `false_triples` [n, 3] are known to be false, and set the probability's standard.
    """
    settings, false = (
        settings or LinkSettings(model="jury"),
        checked("false_triples", false_triples, graph.entities, graph.relations),
    )
    if not experts or any(
        isinstance(each, Jury) or (each.entities, each.relations) != (graph.entities, graph.relations)
        for each in experts
    ):
        raise InputError("experts must be one or more single models with the graph's entities and relations")
    if graph.relations > MOST_RELATIONS:
        raise InputError(f"a jury takes at most {MOST_RELATIONS:,} relations, not {graph.relations:,}")
    witness = Witness(graph, mine_rules(graph, settings) if rules is None else rules, settings._evidence)
    valid, known = both_directions(graph.valid, graph.relations), _known(graph)
    ranks = np.stack([directed_ranks(expert, valid, known) for expert in experts])
    order = np.argsort(-(1 / ranks).sum(1), kind="stable")
    blank, findings = Assessor([experts[place] for place in order], witness), {"expert_ranks": ranks[order]}
    if len(graph.valid) < LEAST_TRIPLES:
        return Jury(graph, settings, blank, None, findings)

    random = np.random.default_rng([settings.seed, 1])
    chosen = random.permutation(len(valid))[: _MOST_CANDIDATES // settings.shortlist]
    chosen = chosen[np.lexsort((valid[chosen, 0], valid[chosen, 1]))]
    bench = Bench(blank.experts, witness, settings.shortlist)
    judge, own_ranks, wrong = _fit_order(bench, valid[chosen], known, settings.seed)
    judged, rest = np.empty(len(valid)), np.setdiff1d(np.arange(len(valid)), chosen)
    judged[chosen], judged[rest] = (
        own_ranks,
        directed_ranks(Jury(graph, settings, blank, judge, {}), valid[rest], known),
    )
    true = random.permutation(valid[chosen][valid[chosen, 1] < graph.relations])[:MOST_TRUE]
    wrong = wrong[random.random(len(wrong)) < 2 * MOST_TRUE / len(chosen)]
    assessor, record = fit_assessor(
        blank, true, wrong, _unasked(bench, graph, len(true), settings.seed), false, settings.seed
    )
    wins = (1 / judged).sum() > (1 / ranks[order[0]]).sum()
    return Jury(graph, settings, assessor, judge if wins else None, {**findings, **record, "judged_ranks": judged})


def jury_of_one(graph: Graph, expert: LinkScorer) -> Jury:
    """A jury that ranks as the expert does, and also has one score for each triple, from the expert's and counts."""
    settings = LinkSettings(model="jury", evidence="counts", seed=expert.settings.seed)
    assessor = Assessor([expert], Witness(graph, Rules.joined([]), settings._evidence))
    if len(graph.valid) >= LEAST_TRIPLES:
        true = np.random.default_rng([settings.seed, 1]).permutation(graph.valid)[:MOST_TRUE]
        asked, known = both_directions(true, graph.relations), _known(graph)
        tops = []
        for piece in pieces(len(asked), graph.entities):
            scores = expert.scores(asked[piece, 0], asked[piece, 1])
            known.hide(scores, query_keys(asked[piece], graph.relations))
            tops.append(best(scores, settings.shortlist))
        candidates, values = map(np.concatenate, zip(*tops, strict=True))
        wrong = wrong_answers(asked, candidates, values, settings.seed)
        assessor = fit_assessor(
            assessor,
            true,
            wrong,
            _unasked(Bench([expert], assessor.witness, settings.shortlist), graph, len(true), settings.seed),
            true[:0],
            settings.seed,
        )[0]
    return Jury(graph, settings, assessor, None, {})


def _unasked(bench: Bench, graph: Graph, count: int, seed: int) -> np.ndarray:
    """New answers to queries of the training triples, which unlike validation's need not lack any."""
    random = np.random.default_rng([seed, 5])
    queries = both_directions(graph.train[random.integers(len(graph.train), size=count)], graph.relations)
    return random.permutation(bench.proposals(queries[np.argsort(queries[:, 1])], 16))[: 6 * count]


def _known(graph: Graph) -> Known:
    return known_answers(np.concatenate([graph.train, graph.valid]), graph.relations)


def _fit_order(bench: Bench, asked: np.ndarray, known: Known, seed: int) -> tuple[Judge, np.ndarray, np.ndarray]:
    """The judge, the cross-fitted rank of each (entity, relation or reciprocal, answer), and some wrong answers."""
    cases, candidates, wrong, ranks = _cases(bench, asked, known, seed)
    judge, scores = fit_judge(cases, len(bench.witness.reciprocal), ordering_loss(cases), seed)
    right = cases.weights > 0
    leads = (scores - (scores * right).sum(1, keepdim=True)).sign().numpy()
    ranks = np.where(right.any(1), 1 + (wrong * (leads + 1) / 2).sum(1), ranks)
    return judge, ranks, wrong_answers(asked, candidates, np.where(wrong, scores, -np.inf), seed)


def _cases(
    bench: Listing, asked: np.ndarray, known: Known, seed: int
) -> tuple[Cases, np.ndarray, np.ndarray, np.ndarray]:
    """Also the shortlists, which of their candidates are wrong, and the ranks of the answers that they leave out.

    A shortlist is made before the filter removes other true answers, and the answer is never added to it.
    """
    entities, relations = len(bench.witness.degree), bench.witness.edges.relations
    keys, shape = query_keys(asked, relations), (len(asked), bench.size)
    features, candidates, wrong, ranks = (
        torch.empty(0),
        np.empty(shape, np.int64),
        np.empty(shape, bool),
        np.empty(len(asked)),
    )
    for piece in pieces(len(asked), entities):
        distinct, places = np.unique(asked[piece, :2], axis=0, return_inverse=True)
        hearing, rows = bench.hear(distinct), torch.from_numpy(places.ravel())
        if not len(features):
            features = torch.empty(*shape, hearing.features.shape[-1], dtype=torch.float16)
        features[piece], candidates[piece] = hearing.features[rows], hearing.heard.candidates[places.ravel()]
        scores = merged(hearing.scores[0], hearing.heard.candidates, torch.zeros(len(distinct), bench.size))[rows]
        ranks[piece] = mean_ranks(kernels_for(scores), scores, asked[piece, 2], known, keys[piece])
        known.hide(scores, keys[piece])
        wrong[piece] = (np.take_along_axis(scores.numpy(), candidates[piece], 1) > -np.inf) & (candidates[piece] >= 0)
    right = candidates == asked[:, 2:]
    weights = torch.from_numpy((right.astype(np.float32) - wrong) * right.any(1, keepdims=True))
    distinct, places = np.unique(keys, return_inverse=True)
    folds = torch.from_numpy(np.random.default_rng([seed, 3]).permutation(len(distinct))[places] % FOLDS)
    return Cases(features, torch.from_numpy(asked[:, 1].copy()), folds, weights), candidates, wrong, ranks
