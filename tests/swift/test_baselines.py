import numpy as np
import pytest
import pyttb
from scipy.special import xlogy

import swift
from swift import team
from swift.fitting import Fit
from swift.tensors import unfold_all
from tests.swift.planted import dense_of, planted, random_tensor, to_dense

TENSOR = swift.as_tensor(
    to_dense(planted((12, 10, 8), 3, mass=1500)[1]) * (np.random.default_rng(0).random((12, 10, 8)) < 0.7)
)
DENSE = to_dense(TENSOR)
THEIRS = pyttb.sptensor(TENSOR.indices.astype(int), TENSOR.values[:, None], TENSOR.shape)
SHIFT = TENSOR.values.mean()
LOSSES = {
    "cp-als": lambda m: np.sum((DENSE - m) ** 2) / np.sum(DENSE**2),
    "cp-nmu": lambda m: np.sum((DENSE - m) ** 2) / np.sum(DENSE**2),
    "cp-apr": lambda m: np.sum(m - xlogy(DENSE, m)),
    "cp-binary": lambda m: np.sum(np.log1p(m) - xlogy(DENSE > 0, m)),
    "cp-continuous": lambda m: np.sum((DENSE + SHIFT) / (m + SHIFT) + np.log(m + SHIFT) - 1 - np.log(SHIFT)),
}


def fitted(model, **options):
    options = swift.Options(**{"model": model, "rank": 3, "steps": 500, "tolerance": 1e-11, **options})
    return swift.factorise(TENSOR, options, labels=np.arange(12) % 2)


def pyttb_start():
    random = np.random.default_rng(0)
    return pyttb.ktensor([random.random((size, 3)) for size in TENSOR.shape])


def test_cp_als_reaches_pyttbs_fit():
    theirs = pyttb.cp_als(THEIRS, 3, init=pyttb_start(), stoptol=1e-10, printitn=0)[2]["fit"]
    ours = 1 - np.sqrt(LOSSES["cp-als"](dense_of(fitted("cp-als").factors)))
    assert ours == pytest.approx(theirs, abs=1e-7)


def test_cp_apr_reaches_pyttbs_likelihood():
    theirs = pyttb.cp_apr(THEIRS, 3, init=pyttb_start(), stoptol=1e-6, maxiters=200, printitn=0)[0]
    ours = LOSSES["cp-apr"](dense_of(fitted("cp-apr").factors))
    assert ours == pytest.approx(LOSSES["cp-apr"](theirs.full().data), abs=1e-6 * DENSE.sum())


@pytest.mark.parametrize("model", LOSSES)
def test_a_baseline_reports_its_stated_loss_and_ends_at_a_minimum_of_it(model):
    result, random = fitted(model), np.random.default_rng(0)
    loss = LOSSES[model](dense_of(result.factors))
    assert result.losses[-1] == pytest.approx(loss, rel=1e-4)
    for _ in range(10):
        moved = [factor * np.exp(0.01 * random.normal(size=factor.shape)) for factor in result.factors]
        assert LOSSES[model](dense_of(moved)) > loss


@pytest.mark.parametrize("model", ["cp-als", "cp-nmu", "cp-apr", "cp-binary", "cp-continuous", "similarity-cp"])
def test_a_baseline_never_raises_its_loss(model):
    losses = np.array(fitted(model, steps=40, start="random").losses)
    assert (np.diff(losses) <= 1e-10 * np.abs(losses[1:])).all()


def test_sampled_columns_estimate_the_loss_over_the_zeros():
    tensor = planted((60, 50, 40), 4, mass=4000)[1]
    result = swift.factorise(tensor, swift.Options(model="cp-binary", rank=4, steps=30))
    m = dense_of(result.factors)
    assert result.losses[-1] == pytest.approx(np.sum(np.log1p(m) - xlogy(to_dense(tensor) > 0, m)), rel=0.01)


def test_cp_binary_ignores_the_values():
    options = swift.Options(model="cp-binary", rank=3, steps=5)
    np.testing.assert_allclose(swift.factorise(DENSE, options).losses, swift.factorise(DENSE > 0, options).losses)


def test_supervised_cp_bends_the_sample_factor_towards_the_labels():
    def error(strength):
        rows, labels = fitted("supervised-cp", strength=strength, steps=100).factors[0], np.arange(12) % 2
        return np.linalg.lstsq(np.column_stack([rows, np.ones(12)]), labels)[1][0]

    assert error(10) < 0.1 * error(1e-6)


def test_similarity_cp_pulls_similar_rows_together():
    cost = 1 - np.eye(12)
    cost[0, 1] = cost[1, 0] = 0

    def gap(strength):
        options = swift.Options(model="similarity-cp", rank=3, strength=strength)
        rows = swift.factorise(TENSOR, options, costs=[cost, None, None]).factors[0]
        return np.linalg.norm(rows[0] - rows[1]) / np.linalg.norm(rows[0] + rows[1])

    assert gap(200) < 0.1 * gap(1e-6)


@pytest.mark.parametrize("model", ["cp-als", "cp-apr"])
def test_threads_change_only_the_rounding(model, monkeypatch):
    monkeypatch.setattr(team, "_LEAST_WORK", 1)
    modes, options = unfold_all(random_tensor((9, 8, 7))), swift.Options(model=model, rank=11)
    one, three = (Fit(modes, options, team=swift.Team(threads=threads)) for threads in (1, 3))
    for _ in range(5):
        assert one.step() == pytest.approx(three.step(), rel=1e-9)
