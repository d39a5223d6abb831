"""The item-to-item models and smoothing, against their equations written with dense matrices."""

import numpy as np
import pytest
import torch

from geoselect import Interactions, RankSettings, RankTraining
from geoselect.rank import neighbours
from geoselect.spec import LogSize


def strengths(users=50, items=24):
    rng = np.random.default_rng(0)
    x = (rng.random((users, items)) < rng.uniform(0.1, 0.5, items)) * rng.uniform(1, 3, (users, items))
    x[:, 0] += 1
    return x / x[x > 0].mean()


def training(x, **settings):
    return RankTraining(Interactions(*x.shape, np.argwhere(x), [], x[x > 0]), RankSettings(**settings))


def scores(x, **settings):
    return training(x, **settings).fit().scores(range(len(x))).numpy()


def normalised(x):
    return x / np.sqrt(np.outer(x.sum(1), x.sum(0)))


def test_the_filter_levels_the_leading_eigenvalues():
    x = strengths(items=14)
    values, vectors = np.linalg.eigh(normalised(x).T @ normalised(x))
    values[-4:] = 1.5 * values[-5]
    wanted = (x * x.sum(0) ** -0.3) @ (vectors * values @ vectors.T) * x.sum(0) ** 0.3
    np.testing.assert_allclose(scores(x, model="filter", components=4, low_pass=1.5, damping=0.2), wanted, atol=2e-3)


def test_each_item_keeps_its_most_similar_neighbours(monkeypatch):
    monkeypatch.setattr(neighbours, "_PRODUCTS_AT_ONCE", 100)
    x = strengths()
    g = x.T @ (x / x.sum(1, keepdims=True))
    w = (g - np.diag(g.diagonal())) / np.outer(g.diagonal() ** 0.7, g.diagonal() ** 0.3)
    w[w < np.sort(w)[:, -5, None]] = 0
    np.testing.assert_allclose(scores(x, model="neighbours", neighbours=5, damping=0.3), x @ w, atol=1e-5)


@pytest.mark.parametrize("count", [5, 100])
def test_sparse_ease_is_ridge_regression_of_each_item_on_its_neighbours(monkeypatch, count):
    monkeypatch.setattr(neighbours, "_WIDEST_GRAM", min(24, 2 * count))
    x = strengths()
    g = x.T @ (x / np.sqrt(x.sum(1, keepdims=True)))
    sizes, w = g.diagonal(), np.zeros_like(g)
    for item in range(24):
        near = [i for i in np.argsort(-g[item] / sizes**0.3) if i != item and g[item, i] > 0][:count]
        solved = np.linalg.solve(g[np.ix_(near, near)] + 2 * np.diag(sizes[near]), g[near, item])
        w[near, item] = solved * (sizes[near] / sizes[item]) ** 0.3
    np.testing.assert_allclose(scores(x, model="sparse_ease", neighbours=count, reg=2, damping=0.3), x @ w, atol=1e-5)


@pytest.mark.parametrize("model", ["filter", "neighbours", "sparse_ease"])
def test_a_catalogue_far_too_large_for_a_square_matrix_is_solved(monkeypatch, model):
    monkeypatch.setattr(neighbours, "LONGEST_HISTORY", 64)
    monkeypatch.setattr(neighbours, "_WIDEST_GRAM", 512)
    items = np.arange(60_000)
    # Each user has two items of their own. A robot has every item, and the last user only one.
    pairs = np.vstack(
        [np.column_stack([items // 2, items]), np.column_stack([items * 0 + 30_000, items]), [30_001, 11]]
    )
    settings = RankSettings(**RankSettings.accepted({"model": model, "neighbours": 2, "components": 1}))
    found = RankTraining(Interactions(30_002, 60_000, pairs, []), settings).fit().scores([30_001])[0]
    found[11] = -1
    assert found.argmax() == 10


@pytest.mark.parametrize("hops", [1, 2])
@pytest.mark.parametrize("users", [np.arange(50), np.array([31, 4, 17])])
def test_smoothing_and_its_gradient_are_powers_of_the_normalised_graph(hops, users):
    x, common = strengths(), {"pool": "P6", "batch_size": 50, "epochs": 1}
    smoothed, plain = training(x, **common, smoothing=hops), training(x, **common)
    a = np.block([[np.zeros((50, 50)), normalised(x)], [normalised(x).T, np.zeros((24, 24))]])
    a = torch.tensor(np.linalg.matrix_power(a, hops), dtype=torch.float32)
    sources, model = smoothed.model().sources, plain.model()
    model.user_embeddings.data[:], model.item_embeddings.data[:] = (a @ torch.cat([*sources]).data).split([50, 24])

    rng, by_rows = np.random.default_rng(0), torch.zeros(74, 6)
    with smoothed._smoothing.epoch(smoothed._tables):
        smoothed._backward(rng, np.arange(10)[None], slice(1))  # It must leave nothing behind.
        loss = smoothed._backward(rng, users[None], slice(1))
    assert loss == pytest.approx(plain._backward(rng, users[:, None], slice(len(users))))
    for side, rows in zip(("user", "item"), by_rows.split([50, 24]), strict=True):
        rows.index_add_(0, *plain._tables[f"{side}_embeddings"].take_gradients())
    torch.testing.assert_close(torch.cat([each.grad for each in sources]), a @ by_rows, atol=1e-6, rtol=1e-3)

    kept = smoothed.fit()
    torch.testing.assert_close(kept.item_embeddings.data, (a @ torch.cat([*kept.sources]).data)[50:])
    assert kept.arrays().keys() == model.arrays().keys()


def test_the_sampled_loss_estimates_the_whole_one():
    rng = np.random.default_rng(0)
    x = (rng.random((300, 400)) < 0.3 / np.arange(1, 401) ** 0.6) * 1.0
    x[:, 0] = 1
    batches = [rng.permutation(300)[:20, None] for _ in range(40)]
    whole, sampled = (
        np.mean([each._loss(rng, batch, slice(20)).item() for batch in batches])
        for each in (training(x, pool="P6", candidates=count) for count in (400, 20))
    )
    assert sampled == pytest.approx(whole, abs=0.03)
    assert sampled != whole


def test_defaults_follow_the_data_and_give_way_to_what_is_set():
    def suited_values(given, *size):
        return RankSettings.plan(given, LogSize(*size))[0]

    dense, sparse, huge = (6000, 4000, 700_000), (30_000, 40_000, 700_000), (10**6, 10**6, 10**7)
    assert [suited_values({}, *sizes).get("smoothing", 0) for sizes in (dense, sparse, huge)] == [0, 2, 0]
    assert suited_values({}, *dense)["radius"] < suited_values({}, *sparse)["radius"]
    own = suited_values({"smoothing": 0, "radius": 0.5}, *sparse)
    assert (own["smoothing"], own["radius"], own["batch_size"]) == (0, 0.5, 512)
    for given in ({"model": "paper"}, {"model": "als"}):
        assert suited_values(given, *sparse) == given
