import numpy as np
import pytest
import torch

from geoselect import Diverged, Graph, InputError, LinkSettings, LinkTraining, evaluate_links

SMALL = {"pool": "2D4+P4+E4", "batch_size": 60, "share": 20, "negatives": 10, "lr": 0.03, "valid_every": 1}
RECIPES = [{}, {"k": 2}, {"model": "paper"}]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def split(triples, entities, relations):
    triples = np.random.default_rng(0).permutation(np.unique(triples, axis=0))
    tenth = len(triples) // 10
    return Graph(entities, relations, triples[2 * tenth :], triples[:tenth]), triples[tenth : 2 * tenth], triples


def families():
    """Relation 0 joins the members of each of 12 families, and relation 1 joins them to the next family's."""
    pairs = [(a, b) for a in range(60) for b in range(60) if a != b]
    return split([(a, step, b) for a, b in pairs for step in (0, 1) if b // 5 - a // 5 == step], 60, 2)


def assert_same_weights(one, other):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("recipe", [*RECIPES, {"share": 1}])
def test_planted_structure_is_learned(recipe, device):
    graph, test, known = families()
    model = LinkTraining(graph, LinkSettings(**SMALL | recipe, epochs=20), device=device).fit()
    assert evaluate_links(model, test, known).metrics["mrr"] > 0.5


@pytest.mark.parametrize("recipe", RECIPES)
def test_l8_a_random_graph_stays_at_chance(recipe):
    graph, test, known = split(np.random.default_rng(1).integers([200, 4, 200], size=(4000, 3)), 200, 4)
    model = LinkTraining(graph, LinkSettings(**SMALL | recipe | {"batch_size": 400}, epochs=8)).fit()
    chance = np.mean(1 / np.arange(1, 197))
    assert evaluate_links(model, test, known).metrics["mrr"] == pytest.approx(chance, abs=0.01)
    assert evaluate_links(model, graph.train, known).metrics["mrr"] > 1.2 * chance


def test_l6_held_out_triples_and_their_entities_never_reach_the_weights():
    graph, test, _ = families()
    settings = LinkSettings(**SMALL, epochs=1)
    one = LinkTraining(graph, settings).fit()
    other = LinkTraining(Graph(65, 2, graph.train, np.concatenate([test, [[64, 0, 3]]])), settings).fit()
    assert torch.equal(one.embeddings, other.embeddings[:60])


def test_the_kept_model_is_the_best_epochs_and_patience_ends_the_training():
    graph, _, _ = families()
    training = LinkTraining(graph, LinkSettings(**SMALL, epochs=200, patience=3))
    history = list(training.epochs())
    assert training.best == max(history, key=lambda epoch: epoch.valid["mrr"]) == history[-4]
    assert evaluate_links(training.model(), graph.valid, graph.train).metrics == training.best.valid


def test_without_validation_triples_the_last_epoch_is_kept():
    training = LinkTraining(Graph(3, 1, [[0, 0, 1], [1, 0, 2]], []), LinkSettings(pool="D2", epochs=3))
    training.fit()
    assert (training.best.epoch, training.best.valid) == (3, {})


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_resumed_training_ends_like_an_unbroken_one(recipe):
    graph, settings = families()[0], LinkSettings(**SMALL | recipe, epochs=4)
    whole, first, second = (LinkTraining(graph, settings) for _ in range(3))
    whole.fit()
    for _ in zip(range(2), first.epochs(), strict=False):
        pass
    second.restore(first.state())
    assert second.best == first.best
    assert [epoch.epoch for epoch in second.epochs()] == [3, 4]
    assert_same_weights(whole._model, second._model)
    assert_same_weights(whole.model(), second.model())


def test_divergence_is_an_error_and_not_a_result():
    with pytest.raises(Diverged, match="lower lr"):
        LinkTraining(families()[0], LinkSettings(**SMALL | {"lr": 1e30}, epochs=3)).fit()


@pytest.mark.parametrize("train", [[], [[0, 0]], [[0, 1, 0]], [[0, 0, 3]]])
def test_a_malformed_graph_is_refused(train):
    with pytest.raises(InputError, match="train"):
        Graph(3, 1, train, [])
