"""The approximate index, and what else lets a jury work on a large graph."""

import numpy as np
import pytest
import torch

from geoselect import Graph, LinkSettings
from geoselect.link import index
from geoselect.link.graph import answering, both_directions
from geoselect.link.training import untrained
from geoselect.ranking import best, listed_ranks
from geoselect.retrieval import indexed
from geoselect.retrieval.interfaces import Expert, Queries
from geoselect.retrieval.link.dataset import LinkDataset
from geoselect.retrieval.link.features import CountRetriever
from geoselect.retrieval.link.kernels.edges import edges_of
from geoselect.retrieval.link.rules import rules_of
from geoselect.tables import mapped

ENTITIES = 6000
RANDOM = np.random.default_rng(0)
GRAPH = Graph(ENTITIES, 3, RANDOM.integers((ENTITIES - 1, 3, ENTITIES - 1), size=(40_000, 3)), [])
HEADS, RELATIONS = RANDOM.integers((ENTITIES - 1, 6), size=(60, 2)).T.copy()


def clustered(**settings):
    """Entities in 40 clusters, with biases and with a curvature for each relation."""
    model, random = untrained(ENTITIES, 3, LinkSettings(init_scale=0.2, **settings)), torch.Generator().manual_seed(0)
    with torch.no_grad():
        centres = 0.3 * torch.randn(40, model.embeddings.shape[1], generator=random)
        model.embeddings.mul_(0.3).add_(centres[torch.arange(ENTITIES) % 40])
        if hasattr(model, "raw_curvature"):
            model.biases.normal_(0, 0.1, generator=random)
            model.raw_curvature.add_(0.2 * torch.randn(model.raw_curvature.shape, generator=random))
        model.biases[-1, 1] = -1000
    return model.eval()


@pytest.mark.parametrize(
    "settings",
    [
        {"pool": "P6+D6+E6", "curvature": 1.0},
        {"pool": "P6+D6+E6", "k": 2},
        {"pool": "D6+C8"},
        {"model": "complex", "pool": "E12"},
        {"model": "rotate", "pool": "E12"},
    ],
)
def test_an_index_finds_the_best_answers_from_a_part_of_the_entities_and_scores_them_exactly(settings):
    model = clustered(**settings)
    built, scores = index.Index(model, index.build_index(model, GRAPH)), model.scores(HEADS, RELATIONS)
    found, exact = built.best(HEADS, RELATIONS, 100), best(scores, 100)[0]
    assert np.mean([np.isin(*pair) for pair in zip(exact, found.codes, strict=True)]) > 0.95
    assert built._lists.nprobe < built._lists.nlist / 4
    np.testing.assert_allclose(found.scores, scores.gather(1, torch.from_numpy(found.codes)), atol=1e-3)


def test_a_model_that_no_inner_product_serves_is_scored_whole(monkeypatch):
    monkeypatch.setattr(index, "_SCORED_AT_ONCE", 1000)
    model = clustered(pool="D6+E6", combine="logsumexp")
    assert index.build_index(model, GRAPH) == {}
    found = index.Index(model, {}).best(HEADS, RELATIONS, 20)
    np.testing.assert_allclose(found.scores, best(model.scores(HEADS, RELATIONS), 20)[1], atol=1e-4)


@pytest.mark.parametrize("most_known", [0, 1024])
def test_an_indexed_expert_leaves_out_what_training_holds_as_a_plain_one_does(most_known, monkeypatch):
    monkeypatch.setattr(indexed, "_MOST_KNOWN", most_known)
    model = clustered(pool="E6")
    own = Queries(HEADS, RELATIONS % 3).events(best(model.scores(HEADS, RELATIONS % 3), 5)[0]).reshape(-1, 3)
    dataset = LinkDataset(Graph(ENTITIES, 3, np.concatenate([GRAPH.train, own]), []), rules_of(()), frozenset())
    experts = Expert(dataset, model, 10), indexed.IndexedExpert(dataset, index.Index(model, {}), 10)
    plain, found = (expert.best(Queries(HEADS, RELATIONS), 10) for expert in experts)
    np.testing.assert_array_equal(found[1], plain[1])


def test_an_answer_that_a_list_lacks_has_the_mean_rank_of_all_that_it_lacks():
    lists, rivals = np.array([[7, 3, 5, -1]] * 2), np.array([[False, True, True, True]] * 2)
    assert listed_ranks(lists, rivals, np.array([5, 9]), 11).tolist() == [2, 8]


def test_a_graph_that_is_indexed_in_pieces_equals_one_that_is_indexed_by_hand(monkeypatch):
    monkeypatch.setattr(mapped, "PIECE_BYTES", 500)
    triples = np.random.default_rng(1).integers((30, 3, 30), size=(400, 3))
    both, edges = np.unique(both_directions(triples, 3), axis=0), edges_of(triples, 31, 3)
    runs = np.arange(len(edges.owner)).repeat(np.diff(edges.start))
    np.testing.assert_array_equal(np.stack([edges.owner[runs], edges.relation[runs], edges.target], 1), both)
    np.testing.assert_array_equal(edges.owner[edges.back], both[:, 2])
    np.testing.assert_array_equal(edges.relation[edges.back], (both[:, 1] + 3) % 6)

    dataset = LinkDataset(Graph(31, 3, triples, []), rules_of(()), frozenset())
    commonest = CountRetriever(dataset, [Expert(dataset, None, 64)])._commonest
    counts = [np.bincount(both[both[:, 1] == relation, 2]) for relation in range(6)]
    np.testing.assert_array_equal(commonest, [np.argsort(-each, kind="stable")[:2] for each in counts])

    asked = triples[:5]
    wanted = [
        each for each in triples if (asked[:, :2] == each[:2]).all(1).any() or (asked[:, 1:] == each[1:]).all(1).any()
    ]
    np.testing.assert_array_equal(answering(triples, asked, 31, 3), wanted)
