import numpy as np
import pytest
import scipy.sparse
import torch
from sklearn.metrics import average_precision_score, ndcg_score, precision_score, recall_score
from threadpoolctl import threadpool_limits

from geoselect import Diverged, InputError, Interactions, RankModel, RankSettings, RankTraining, evaluate_ranking
from geoselect.geometry import expmap0, squared_distance

RECIPES = [
    {"pool": "P8"},
    {"pool": "P4+D3+E4", "learn_curvature": "space"},
    {"pool": "P4+D3+E4", "k": 2},
    {"pool": "3E4", "k": 2, "similarity": "dot", "radius": 0, "reg": 0.01},
    {"pool": "P8", "candidates": 10},
    {"pool": "P8", "loss": "hinge"},
    {"pool": "P4+D3+E4", "model": "paper"},
    {"pool": "P4+D3+E4", "k": 2, "gate": "pair"},
    {"pool": "P8", "smoothing": 2, "candidates": 10},
    {"pool": "P4+E4", "k": 1, "smoothing": 1, "loss": "hinge"},
]
SOLVED = [
    {"model": "ease", "reg": 5},
    {"model": "als", "pool": "E8", "reg": 1},
    {"model": "filter", "components": 6},
    {"model": "neighbours", "neighbours": 12},
    {"model": "sparse_ease", "neighbours": 12},
]
FACTORS = ("user_factors", "item_factors")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


class Given(RankModel):
    def __init__(self, scores):
        super().__init__()
        self.given = torch.tensor(scores, dtype=torch.float32)
        self.users, self.items = self.given.shape

    def scores(self, users):
        return self.given[users]


def tastes():
    """Each of 60 users likes the 10 items of one of 6 genres: 7 for training, 1 for validation and 2 for the test."""
    rng = np.random.default_rng(0)
    pairs = np.array([[(user, user % 6 * 10 + item) for item in rng.permutation(10)] for user in range(60)])
    return Interactions(60, 60, pairs[:, :7].reshape(-1, 2), pairs[:, 7]), pairs[:, 8:].reshape(-1, 2)


def quick(recipe, epochs):
    batch_size = 140 if RankSettings.lenient(recipe).loss == "hinge" else 20
    return RankSettings(**RankSettings.accepted({**recipe, "epochs": epochs, "batch_size": batch_size, "lr": 0.05}))


def test_u1_one_held_out_item_ranked_second():
    found = evaluate_ranking(Given([list(range(20, 0, -1))]), [[0, 1]], []).metrics
    assert found == pytest.approx(
        {"precision_10": 0.1, "recall_10": 1, "ndcg_10": 0.631, "hits_10": 1, "map": 0.5}, abs=1e-3
    )


@pytest.mark.parametrize("chunk", [None, 7])
def test_metrics_agree_with_scikit_learn_on_the_same_scores(chunk):
    rng = np.random.default_rng(0)
    scores, role = rng.random((30, 80)), rng.choice(3, (30, 80), p=[0.65, 0.2, 0.15])
    found = evaluate_ranking(Given(scores), np.argwhere(role == 2), np.argwhere(role == 1), chunk=chunk).by_user
    for user in range(30):
        truth, score = role[user][role[user] != 1] == 2, scores[user][role[user] != 1]
        top = score >= np.sort(score)[-10]
        assert {name: values[user] for name, values in found.items()} == pytest.approx(
            {
                "map": average_precision_score(truth, score),
                "precision_10": precision_score(truth, top),
                "recall_10": recall_score(truth, top),
                "ndcg_10": ndcg_score([truth], [score], k=10),
                "hits_10": float((truth & top).any()),
            }
        )


def test_a_cutoff_adds_the_metrics_of_that_many_items_and_what_the_lists_hold():
    model, pairs, known = Given([[5, 4, 3, 2, 1], [5, 4, 3, 2, 1]]), [[0, 2], [0, 4], [1, 0]], [[0, 0], [1, 1], [0, 3]]
    plain, found = (evaluate_ranking(model, pairs, known, cutoff=cutoff).metrics for cutoff in (None, 2))
    # The lists are items 1 and 2, and items 0 and 2. Half of the users know item 0, and half item 1.
    ndcg = (1 + 1 / (1 + np.log2(3))) / 2
    more = {"precision_cut": 0.5, "recall_cut": 0.75, "ndcg_cut": ndcg, "coverage": 0.6, "popularity": 0.25}
    assert found == pytest.approx(plain | more)


def test_ties_and_leaks_earn_nothing():
    found = evaluate_ranking(Given([[1.0] * 30]), [[0, 0], [0, 29]], [[0, 0]])
    assert found.ranks.tolist() == [np.inf, 29]
    assert found.metrics == {"map": 1 / 58, "precision_10": 0, "recall_10": 0, "ndcg_10": 0, "hits_10": 0}


def test_scores_that_are_not_numbers_give_no_metric():
    with pytest.raises(Diverged):
        evaluate_ranking(Given([[np.nan, 0.2, 0.9]]), [[0, 0]], [])


@pytest.mark.parametrize("recipe", RECIPES)
def test_scores_follow_the_equations(recipe):
    model = RankTraining(tastes()[0], quick(recipe, 2)).fit()
    settings, (u, v) = model.settings, (torch.tensor(x).double() for x in model.tangents())
    s = torch.stack(
        [
            u[:, at] @ v[:, at].T
            if settings.similarity == "dot"
            else -squared_distance(expmap0(u[:, None, at], c), expmap0(v[:, at], c), c)
            for at, c in zip(model.pool.columns, model.curvatures().tolist(), strict=True)
        ],
        -1,
    )
    if model.gate:
        choice = model.gate(torch.cat(torch.broadcast_tensors(u[:, None], v[None]), -1).flatten(0, 1).float())
        spaces, g = choice.spaces.view(60, 60, -1), choice.weights.view(60, 60, -1)
    else:
        spaces, g = (torch.tensor(x)[:, None] for x in model.choice(range(60)))
    s = s.take_along_dim(spaces, -1)
    wanted = (s.sum(-1) if settings.combine == "sum" else (g * s.exp()).sum(-1).log()) + model.item_biases[:, 0]
    torch.testing.assert_close(model.scores(range(60)), wanted.float(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("recipe", RECIPES + SOLVED)
def test_planted_tastes_are_learned_and_come_back_from_arrays(recipe, device):
    data, test = tastes()
    model = RankTraining(data, quick(recipe, 30), device=device).fit()
    assert evaluate_ranking(model, test, np.concatenate([data.train, data.valid])).metrics["map"] > 0.6
    again = RankModel.from_arrays(model.arrays(), model.settings)
    torch.testing.assert_close(again.scores([3, 1]), model.scores([3, 1]).cpu(), rtol=1e-4, atol=1e-4)


def test_ease_is_ridge_regression_of_each_item_on_the_others():
    data = tastes()[0]
    x = scipy.sparse.coo_array((np.ones(len(data.train)), data.train.T)).toarray()
    others = np.delete(x, 4, 1)
    wanted = others @ np.linalg.solve(others.T @ others + 5 * np.eye(59), others.T @ x[:, 4])
    found = RankTraining(data, RankSettings(model="ease", reg=5)).fit().scores(range(60))[:, 4]
    np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize(("confidence", "weighted"), [(0.5, False), (1, False), (4, False), (4, True)])
def test_als_follows_implicit_from_the_same_start_and_reports_its_objective(confidence, weighted):
    from implicit.cpu.als import AlternatingLeastSquares

    x = np.random.default_rng(0).random((40, 30)) < 0.2
    strengths = np.random.default_rng(1).uniform(1, 3, x.shape) ** weighted * x
    strengths /= strengths[x].mean()
    settings = RankSettings(model="als", pool="E6", reg=2, confidence=confidence, epochs=3, init_scale=0.3)
    training = RankTraining(Interactions(40, 30, np.argwhere(x), [], strengths[x]), settings)
    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(6, regularization=2, alpha=confidence, iterations=3)
        peer.user_factors, peer.item_factors = (training.model().arrays()[name].copy() for name in FACTORS)
        peer.fit(scipy.sparse.csr_matrix(strengths, dtype=np.float32), show_progress=False)
    losses = [epoch.loss for epoch in training.epochs()]
    scores, arrays = training.model().scores(range(40)).numpy(), training.model().arrays()
    np.testing.assert_allclose(scores, peer.user_factors @ peer.item_factors.T, atol=1e-3)
    objective = (np.where(x, confidence * strengths, 1) * (x - scores) ** 2).sum() + 2 * sum(
        (arrays[n] ** 2).sum() for n in FACTORS
    )
    assert losses[-1] == pytest.approx(objective / x.sum(), rel=1e-4)
    assert losses == sorted(losses, reverse=True)


def test_popularity_counts_each_training_user_once():
    data = Interactions(2, 3, [[0, 2], [0, 2], [1, 2], [1, 0]], [[0, 1]])
    assert RankTraining(data, RankSettings(model="popularity")).fit().scores([1]).tolist() == [[1, 0, 2]]


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_u2_training_ends_although_a_user_has_seen_everything(loss):
    data = Interactions(3, 4, [[0, 0], [0, 1], [1, 0], [1, 1], [1, 2]], [])
    scores = RankTraining(data, RankSettings(pool="P4", loss=loss, epochs=3)).fit().scores([0, 1, 2])
    assert scores.isfinite().all()
    assert scores.argmin(1).tolist() == [3, 3, 3]


@pytest.mark.parametrize("recipe", [RECIPES[2], RECIPES[4], RECIPES[6], RECIPES[8], *SOLVED])
def test_a_resumed_training_ends_like_an_unbroken_one(recipe):
    whole, first, second = (RankTraining(tastes()[0], quick(recipe, 4)) for _ in range(3))
    next(first.epochs())
    second.restore(first.state())
    torch.testing.assert_close(whole.fit().state_dict(), second.fit().state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("recipe", [RECIPES[0], RECIPES[5], RECIPES[8], *SOLVED, {"model": "popularity"}])
def test_strong_pairs_count_for_more(recipe):
    # Items 1 and 2 have the same users, who all have item 0 too. User 40 has only that.
    pairs = np.array([*((user, item) for user in range(40) for item in range(3)), (40, 0), (41, 3)])
    for strong, weak in ((1, 2), (2, 1)):
        data = Interactions(42, 4, pairs, [], np.where(pairs[:, 1] == weak, 1, 10))
        scores = RankTraining(data, quick(recipe | {"components": 0}, 10)).fit().scores([40])[0]
        assert scores[strong] > scores[weak]


def test_repeats_add_their_weights_and_keep_their_first_time():
    data = Interactions(2, 2, [[1, 0], [0, 1], [1, 0]], [], [1, 2, 4], [7, 9, 5])
    assert (data.weights.tolist(), data.times.tolist()) == ([2, 5], [9, 5])
    for weights in ([1, 2], [1, 0, 1], [1, np.nan, 1], ["a", "b", "c"]):
        with pytest.raises(InputError, match="finite number above 0 for each of the 3 rows"):
            Interactions(2, 2, [[1, 0], [0, 1], [1, 0]], [], weights)


@pytest.mark.parametrize("recipe", SOLVED)
def test_a_user_without_items_gets_the_popular_ones(recipe):
    data = Interactions(3, 3, [[0, 2], [1, 2], [1, 0]], [])
    assert RankTraining(data, RankSettings(**recipe)).fit().scores([2]).tolist() == [[1, 0, 2]]


def test_the_arrays_and_checkpoints_of_version_0_1_still_load():
    first, second = (RankTraining(tastes()[0], quick(SOLVED[1], 2)) for _ in range(2))
    model = first.fit()
    arrays, state = (
        {name: array for name, array in each.items() if not name.endswith(("strengths", "prior"))}
        for each in (model.arrays(), first.state())
    )
    second.restore(state)
    for again in (second.model(), RankModel.from_arrays(arrays, model.settings)):
        torch.testing.assert_close(again.scores([0, 5]), model.scores([0, 5]))


def test_what_cannot_work_is_refused():
    with pytest.raises(ValueError, match="flat spaces"):
        RankSettings(pool="P4", similarity="dot")
    with pytest.raises(InputError, match="at most 20,000 items"):
        RankTraining(Interactions(1, 10**6, [[0, 0]], []), RankSettings(model="ease"))
