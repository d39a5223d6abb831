import numpy as np
import pytest
import torch

from geoselect import InputError, LinkModel, LinkSettings
from geoselect.link.loss import batch_loss
from geoselect.link.plain import plain_scores
from tests.geoselect.test_link_step import fused

RECIPES = [
    {"pool": "D6", "loss": "softmax"},
    {"pool": "2D4+P5+E3"},
    {"pool": "2D4+P5+E3", "k": 2, "learn_curvature": "space"},
    {"pool": "2D4+P5+E3", "k": 1, "gate": "linear", "learn_curvature": "none", "curvature": 0.5},
    {"pool": "2D4+P5+E3", "model": "paper"},
    {"pool": "2D4+P5+E3", "model": "paper", "k": 4},
    {"pool": "2D4+P5+E3", "model": "paper", "k": 3, "combine": "logsumexp"},
]
HEADS, RELATIONS = torch.arange(12), torch.arange(12) % 6
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def scrambled(recipe):
    model = LinkModel(20, 3, LinkSettings(**recipe))
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for weights in model.parameters():
            weights += 0.15 * torch.randn(weights.shape, generator=generator)
    return model.eval()


def plain(model):
    asked = model._queries(model.embeddings[HEADS], RELATIONS)
    weights = asked.choice.weights if asked.choice else torch.ones(asked.place.spaces.shape)
    return plain_scores(model, HEADS, RELATIONS, asked.place.spaces, weights)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("recipe", RECIPES)
def test_scores_follow_the_equations(recipe, device):
    wanted = plain(scrambled(recipe)).float()
    found = scrambled(recipe).to(device).scores(HEADS, RELATIONS).cpu()
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("groups", [2, 12])
@pytest.mark.parametrize("recipe", RECIPES)
def test_the_loss_and_its_gradients_follow_the_equations(recipe, groups):
    model = scrambled({**recipe, "balance": 1e-12, "pool_loss": 0})
    tails, negatives = (HEADS * 7) % 20, torch.arange(groups * 5).view(groups, 5) * 3 % 20
    found = batch_loss(model, torch.stack([HEADS, RELATIONS, tails], 1), negatives)

    scores, rivals = plain(model), negatives.repeat_interleave(12 // groups, 0)
    true, false, counts = scores.gather(1, tails[:, None]), scores.gather(1, rivals), rivals != tails[:, None]
    if model.settings.loss == "softmax":
        wanted = -(true.exp() / (true.exp() + (false.exp() * counts).sum(1, keepdim=True))).log().mean()
    else:
        of_false = ((-false).sigmoid().log() * counts).sum(1, keepdim=True) / counts.sum(1, keepdim=True)
        wanted = -(true.sigmoid().log() / 5 + of_false).mean()

    assert found.item() == pytest.approx(wanted.item(), rel=1e-4)
    # A sum's gate has no true gradient, only the straight-through one, and a network passes that on to its inputs.
    if not (model.gate and model.settings.combine == "sum"):
        weights = [model.embeddings, model.biases, model.alpha, model.beta, model.angles, model.raw_curvature]
        grads = [torch.autograd.grad(loss, weights) for loss in (found, wanted)]
        torch.testing.assert_close(*grads, rtol=1e-3, atol=1e-5)


def test_the_straight_through_gate_leans_towards_the_space_that_fits():
    model = LinkModel(3, 1, LinkSettings(pool="2E2", k=1))
    with torch.no_grad():
        model.embeddings[:] = torch.tensor([[0, 0, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0]])
    batch_loss(model, torch.tensor([[0, 0, 1]]), torch.tensor([[2]])).backward()
    assert model.routes.grad[0, 1] < 0 < model.routes.grad[0, 0]


@pytest.mark.parametrize("recipe", [{"k": 2}, {"model": "paper"}])
def test_spaces_that_were_not_chosen_are_never_computed(recipe):
    model = scrambled({"pool": "4D4", **recipe})
    before, chosen = model.scores([0], [0]), model.chosen([0], [0])[0]
    with torch.no_grad():
        for space in set(range(4)) - set(chosen):
            model.embeddings[1:, model.pool.columns[space]] = torch.nan
    assert torch.equal(model.scores([0], [0]), before)
    loss = fused(model)[0](np.array([[0, 0, 1]] * 2), np.array([[2, 3]]), 1.0)
    assert np.isfinite(loss) == (model.settings.model == "paper")


def test_a_relation_and_its_reciprocal_share_their_spaces():
    chosen = scrambled({"pool": "5D2", "k": 2}).chosen(HEADS, RELATIONS)
    np.testing.assert_array_equal(chosen[:3], chosen[3:6])


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_model_comes_back_from_its_arrays(recipe):
    model = scrambled(recipe)
    again = LinkModel.from_arrays(model.arrays(), model.settings)
    assert torch.equal(again.scores(HEADS, RELATIONS), model.scores(HEADS, RELATIONS))


@pytest.mark.parametrize(("entities", "relations"), [([20], [0]), ([-1], [0]), ([0], [6]), ([0.5], [0]), ([0, 1], [0])])
def test_codes_that_do_not_exist_are_refused(entities, relations):
    with pytest.raises(InputError):
        scrambled({"pool": "D4"}).scores(entities, relations)
