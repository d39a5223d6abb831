import numpy as np
import pytest
import torch

from geoselect import Baseline, Graph, LinkModel, LinkSettings, LinkTraining, evaluate_links
from geoselect.link.contrast import contrast
from geoselect.models.link_baselines import NAMES as BASELINES

SMALL = {"pool": "E16", "batch_size": 120, "share": 40, "negatives": 20, "lr": 0.03, "valid_every": 5}


def families():
    """Relation 0 joins the members of each of 12 families, and relation 1 joins each even family to the next."""
    pairs = [(a, b) for a in range(60) for b in range(60) if a != b]
    triples = [(a, 0, b) for a, b in pairs if a // 5 == b // 5]
    triples += [(a, 1, b) for a, b in pairs if a // 5 % 2 == 0 and b // 5 == a // 5 + 1]
    triples = np.random.default_rng(0).permutation(triples)
    return Graph(61, 2, triples[60:], triples[:30]), triples[30:60], triples


def random_model(name, **values):
    return Baseline(7, 2, LinkSettings(model=name, pool="D2+P4", init_scale=0.5, scale=3, **values))


@pytest.mark.parametrize("name", BASELINES)
def test_scores_agree_with_pykeens_interactions(name):
    modules = pytest.importorskip("pykeen.nn.modules")
    interaction, margin = {
        "transe": (modules.TransEInteraction(p=2), 1),
        "distmult": (modules.DistMultInteraction(), 0),
        "complex": (modules.ComplExInteraction(), 0),
        "rotate": (modules.RotatEInteraction(), 1),
    }[name]
    model, heads, relations = random_model(name), [0, 3, 6, 3], [0, 1, 2, 3]
    entities, vectors = model.embeddings.detach(), torch.tensor(model.relation_vectors())
    if name in ("complex", "rotate"):
        entities, vectors = (torch.complex(*each.chunk(2, 1)) for each in (entities, vectors))
    if name == "rotate":
        torch.testing.assert_close(vectors.abs(), torch.ones(4, 3))
    theirs = interaction(entities[heads, None], vectors[relations, None], entities[None])
    torch.testing.assert_close(model.scores(heads, relations), 3 * (margin + theirs), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("loss", ["softmax", "logistic"])
@pytest.mark.parametrize("name", BASELINES)
def test_the_loss_is_that_of_the_scores_which_are_evaluated(name, loss):
    model = random_model(name, loss=loss, reg=0, dropout=0)
    triples = torch.tensor([[0, 0, 1, 5], [2, 3, 4, 4], [5, 1, 6, 0], [1, 2, 0, 3]])
    negatives = torch.tensor([[1, 2, 3], [4, 5, 0]])
    candidates = torch.cat([triples[:, 2:], negatives.repeat_interleave(2, 0)], 1)
    scores = model.scores(triples[:, 0], triples[:, 1]).gather(1, candidates)
    expected = contrast(scores, triples, negatives, model.settings, 1.0)
    torch.testing.assert_close(model.loss(triples, negatives), expected, rtol=1e-4, atol=1e-4)


def test_the_losses_by_hand_leave_out_a_negative_that_is_the_answer():
    scores = torch.tensor([[1.0, 1.0, 3.0, 9.0]]).log(), torch.tensor([[0, 0, 7, 1]]), torch.tensor([[2, 7]])
    assert contrast(*scores, LinkSettings(loss="softmax"), 1.0) == pytest.approx(np.log(5))
    for adversarial, weights in [(0, [1 / 2, 1 / 2]), (2, [0.1, 0.9])]:
        settings = LinkSettings(loss="logistic", adversarial=adversarial)
        assert contrast(*scores, settings, 0.5) == pytest.approx(0.5 * np.log(2) + np.dot(weights, np.log([2, 4])))


def test_reg_adds_the_cubed_moduli_of_a_triples_embeddings():
    plain, penalised = (random_model("complex", reg=reg) for reg in (0, 0.5))
    batch = torch.tensor([[0, 1, 2]]), torch.tensor([[3]])
    rows = torch.stack([plain.embeddings[0], plain.operators[1], plain.embeddings[2]])
    cubes = torch.complex(*rows.chunk(2, 1)).abs().pow(3).sum()
    torch.testing.assert_close(penalised.loss(*batch) - plain.loss(*batch), 0.5 * cubes)


@pytest.mark.parametrize("name", ["distmult", "complex"])
def test_relation_loss_adds_the_cross_entropy_of_a_triples_relation(name):
    plain, taught = (random_model(name, relation_loss=weight) for weight in (0, 0.5))
    batch = torch.tensor([[0, 1, 2, 6], [4, 3, 5, 6]]), torch.tensor([[3]])
    surprises = [-plain.scores([h] * 4, range(4))[:, t].log_softmax(0)[r] for h, r, t, _ in batch[0].tolist()]
    torch.testing.assert_close(taught.loss(*batch) - plain.loss(*batch), 0.5 * sum(surprises) / 2)
    with pytest.raises(ValueError, match="no relation_loss"):
        LinkSettings(model="rotate", relation_loss=1)


@pytest.mark.parametrize("name", BASELINES)
def test_planted_structure_is_learned_and_survives_storage(name):
    graph, test, known = families()
    settings = LinkSettings(model=name, **SMALL, epochs=15)
    trained = LinkTraining(graph, settings).fit()
    model = LinkModel.from_arrays(trained.arrays(), settings)
    assert torch.equal(model.scores([0, 1], [0, 3]), trained.scores([0, 1], [0, 3]))
    assert evaluate_links(model, test, known).metrics["mrr"] > 0.3  # Chance is 0.08.
    assert evaluate_links(model, [[0, 0, 60]], []).tail_ranks == [61]


def test_a_resumed_training_with_dropout_ends_like_an_unbroken_one():
    graph, settings = families()[0], LinkSettings(model="complex", **SMALL, dropout=0.3, epochs=2)
    whole, first, second = (LinkTraining(graph, settings) for _ in range(3))
    next(first.epochs())
    second.restore(first.state())
    assert torch.equal(whole.fit().embeddings, second.fit().embeddings)
    undropped = LinkTraining(graph, settings.model_copy(update={"dropout": 0.0})).fit()
    assert not torch.equal(whole.model().embeddings, undropped.embeddings)


def test_a_complex_model_refuses_an_odd_width():
    with pytest.raises(ValueError, match="use pool=E8"):
        LinkSettings(model="rotate", pool="D3+E4")
