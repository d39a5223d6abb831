"""Cross-entropy over all entities, `C` spaces, and the bar on self-answers."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from geoselect import Baseline, Graph, LinkModel, LinkSettings, LinkTraining, Pool, RankSettings, evaluate_links
from geoselect.kernels import portable
from geoselect.link.bilinear import complex_product, cubes
from geoselect.models.link_baselines import NAMES as BASELINES
from geoselect.spec import GraphSize
from tests.geoselect.test_link_baselines import families
from tests.geoselect.test_link_step import ENTITIES, batch, scrambled

spaces = st.lists(st.tuples(st.sampled_from("PEDC"), st.sampled_from([2, 6, 16, 34])), min_size=1, max_size=4)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(spaces, st.integers(1, 4), st.sampled_from([1e-3, 1.0]), st.integers(0, 999))
def test_the_fused_loss_is_that_of_the_scores_with_the_gradients_of_its_twin(spaces, k, curvature, seed):
    recipe = {"pool": "+".join(f"{kind}{size}" for kind, size in spaces), "k": min(k, len(spaces)), "pool_loss": 0}
    model = scrambled(
        recipe | {"loss": "cross_entropy", "curvature": curvature, "scale": 1.5, "reg": 0, "relation_loss": 0}, seed
    )
    model.loopless[0] = True
    twin, triples = copy.deepcopy(model).double(), torch.from_numpy(batch(seed, 1, 40, 0, 1)[0])
    triples, offset = triples[triples[:, 0] != triples[:, 2]], torch.linspace(0, 1, ENTITIES)
    scores = twin.scores(triples[:, 0], triples[:, 1])
    wanted = torch.nn.functional.cross_entropy(scores + offset, triples[:, 2])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(portable, "DISTANCES_AT_ONCE", 1)
        for each in model, twin:
            loss = each._cross_entropy(triples, torch.arange(ENTITIES), offset.to(each.embeddings))
            assert loss.item() == pytest.approx(wanted.item(), rel=1e-4)
            loss.backward()
    for (name, ours), theirs in zip(model.named_parameters(), twin.parameters(), strict=True):
        found, true = (torch.zeros(ours.shape) if each.grad is None else each.grad.float() for each in (ours, theirs))
        torch.testing.assert_close(
            found, true, rtol=2e-3, atol=1e-6 + 2e-4 * true.abs().sum().clamp_max(1).item() / 10, msg=name
        )
    torch.testing.assert_close(model.scores(triples[:, 0], triples[:, 1]), scores.float(), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(
        model.pair_scores(*triples.T[:2], triples[:, ::2]),
        scores.gather(1, triples[:, ::2]).float(),
        rtol=1e-4,
        atol=1e-4,
    )


@pytest.mark.parametrize("name", BASELINES)
def test_a_baselines_loss_is_that_of_its_scores(name):
    model = Baseline(ENTITIES, 3, LinkSettings(model=name, pool="E6", init_scale=0.5, reg=0, loss="cross_entropy"))
    triples = torch.from_numpy(batch(0, 1, 40, 0, 1)[0])
    scores = model.scores(triples[:, 0], triples[:, 1])
    loss = model._cross_entropy(triples, torch.arange(ENTITIES), torch.zeros(ENTITIES))
    torch.testing.assert_close(loss, torch.nn.functional.cross_entropy(scores, triples[:, 2]))
    torch.testing.assert_close(
        model.pair_scores(*triples.T[:2], triples[:, ::2]), scores.gather(1, triples[:, ::2]), rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize(("products", "tolerance"), [("float32", 1e-5), ("bfloat16", 2e-2)])
def test_a_c_space_alone_is_complex(products, tolerance):
    values = {"loss": "cross_entropy", "reg": 0.1, "relation_loss": 0.5, "init_scale": 0.5, "dropout": 0}
    ours = LinkModel(ENTITIES, 3, LinkSettings(pool="C8", products=products, **values))
    theirs = Baseline(ENTITIES, 3, LinkSettings(model="complex", pool="E8", **values))
    torch.testing.assert_close(ours.scores([0, 4], [1, 5]), theirs.scores([0, 4], [1, 5]))
    given = torch.from_numpy(batch(0, 1, 40, 0, 1)[0]), torch.arange(ENTITIES), torch.zeros(ENTITIES)
    for model in ours, theirs:
        model._cross_entropy(*given).backward()
    torch.testing.assert_close(ours.alpha.grad, theirs.operators.grad, rtol=tolerance, atol=tolerance / 10)
    torch.testing.assert_close(ours.embeddings.grad, theirs.embeddings.grad, rtol=tolerance, atol=tolerance / 10)


@pytest.mark.parametrize("quick", [False, True])
def test_auto_rounds_products_only_where_that_is_quick(monkeypatch, quick):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": quick})
    model = LinkModel(ENTITIES, 3, LinkSettings(pool="C8", products="auto"))
    assert model._contest(torch.tensor([[0, 0, 1]]), torch.arange(ENTITIES)).rounded == quick


@pytest.mark.parametrize("flag", [False, True])
def test_the_hand_written_gradients_of_the_product_and_the_penalty(flag):
    x, y = torch.randn(2, 3, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    inputs = x.requires_grad_(), y.requires_grad_()
    assert torch.autograd.gradcheck(lambda x, y: complex_product(x, y, conjugate=flag) * cubes(x, paired=flag), inputs)


def test_drawn_candidates_estimate_the_sum_over_all_entities_without_bias():
    graph, random = families()[0], np.random.default_rng(0)
    training = LinkTraining(graph, LinkSettings(pool="C4", candidates=10))
    draws = [training._candidates(random, np.array([[[3, 0, 4]]])) for _ in range(500)]
    assert all({3, 4} <= set(codes.tolist()) and 60 not in codes for codes, _ in draws)
    assert np.mean([(codes * offset.exp()).sum() for codes, offset in draws]) == pytest.approx(sum(range(60)), rel=0.03)


@pytest.mark.parametrize(
    "values",
    [{"pool": "P4+C16"}, {"pool": "C8+D4+C8", "k": 2, "candidates": 20}, {"pool": "C16+E4", "loss": "softmax"}],
    ids=str,
)
def test_a_pool_with_c_learns_resumes_and_survives_storage(values):
    (graph, test, known), own = families(), LinkSettings(**values, batch_size=120, epochs=8, self_answers=False)
    whole, first, second = (LinkTraining(graph, own) for _ in range(3))
    next(first.epochs())
    second.restore(first.state())
    model = LinkModel.from_arrays(whole.fit().arrays(), own)
    assert torch.equal(model.scores([0, 1], [0, 3]), second.fit().scores([0, 1], [0, 3]))
    assert evaluate_links(model, test, known).metrics["mrr"] > 0.4  # Chance is 0.08.


@pytest.mark.parametrize("name", ["geoselect", "distmult"])
def test_an_entity_is_its_own_answer_only_where_training_has_a_loop(name):
    graph = Graph(4, 2, [[0, 0, 1], [1, 0, 2], [2, 1, 2], [3, 1, 0]], [])
    barred, free = (LinkTraining(graph, LinkSettings(model=name, self_answers=flag)).model() for flag in (False, True))
    changed = barred.scores([1] * 4, range(4)) != free.scores([1] * 4, range(4))
    assert changed.nonzero().tolist() == [[0, 1], [2, 1]]
    assert barred.scores([1], [0]).argmin() == 1


def test_defaults_follow_the_graph():
    dense, sparse = (LinkSettings.plan({"epochs": 3}, GraphSize(1000, triples))[0] for triples in (20_000, 2000))
    assert any(Pool.parse(dense["pool"]).inner)
    assert dense["epochs"] == sparse["epochs"] == 3
    assert LinkSettings(**sparse).loss == "logistic"
    experts = LinkSettings(model="jury", experts="complex+complex", seed=2).members(GraphSize(1000, 2000))
    assert [(each.model, each.seed) for each in experts] == [("complex", 2), ("complex", 1002)]


@pytest.mark.parametrize(
    ("kind", "values", "cause"),
    [
        (LinkSettings, {"pool": "C5"}, "even number"),
        (LinkSettings, {"pool": "E4", "reg": 1}, "C spaces"),
        (LinkSettings, {"loss": "cross_entropy", "combine": "logsumexp"}, "combine=sum"),
        (LinkSettings, {"experts": "complex+jury"}, "join some of"),
        (RankSettings, {"pool": "C4"}, "similarity=dot"),
    ],
)
def test_settings_that_cannot_work_are_refused_with_the_cure(kind, values, cause):
    with pytest.raises(ValueError, match=cause):
        kind(**values)
