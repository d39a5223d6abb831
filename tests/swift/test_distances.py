import numpy as np
import ot
import pytest

import swift
from tests.swift.planted import random_tensor, to_dense


def problem(seed, size=7):
    random = np.random.default_rng(seed)
    return (
        random.random(size) + 0.1,
        (random.random(size) + 0.1) * (np.arange(size) % 3 > 0),
        random.random((size, size)),
    )


@pytest.mark.filterwarnings("ignore:If reg_type")
@pytest.mark.parametrize(("rho", "lam"), [(1, 1), (5, 0.1), (20, 2)])
def test_the_unbalanced_plan_is_pots(rho, lam):
    a, b, cost = problem(0)
    theirs = ot.sinkhorn_unbalanced(
        a, b[b > 0], cost[:, b > 0] + 1 / rho, 1 / rho, lam, reg_type="entropy", stopThr=1e-14, numItermax=10_000
    )
    plan = swift.transport(a, b, cost, rho=rho, lam=lam)
    assert plan.converged
    np.testing.assert_allclose(plan.matrix[:, b > 0], theirs, rtol=1e-8)


def test_the_balanced_plan_is_pots():
    a, b, cost = problem(1)
    a, b = a / a.sum(), b / b.sum()
    theirs = ot.sinkhorn(a, b[b > 0], cost[:, b > 0], 1 / 10, stopThr=1e-14)
    np.testing.assert_allclose(swift.transport(a, b, cost, rho=10).matrix[:, b > 0], theirs, rtol=1e-8)


def test_at_large_rho_the_distance_is_the_earth_movers():
    line = np.abs(np.subtract.outer(np.arange(4), np.arange(4)))
    assert swift.vector_distance([1, 0, 0, 0], [0, 0, 0.5, 0.5], line, rho=1e4) == pytest.approx(2.5, abs=1e-3)


def test_rho_1000_moves_the_exact_mass():
    plan = swift.transport([1, 0], [0, 1], [[0, 1], [1, 0]], rho=1000, lam=1)
    assert plan.converged
    assert plan.matrix[0, 1] == pytest.approx(np.exp(-1001 / 2001), rel=1e-10)
    assert plan.matrix.sum() == pytest.approx(0.6064, abs=5e-5)


def test_swapping_the_sides_and_transposing_the_cost_transposes_the_plan():
    a, b, cost = [0.2, 0.8], [0.6, 0.4], np.array([[0, 1], [3, 0]])
    there, back = swift.transport(a, b, cost, rho=50, lam=20), swift.transport(b, a, cost.T, rho=50, lam=20)
    np.testing.assert_allclose(there.matrix, back.matrix.T, rtol=1e-7)
    assert there.matrix[1, 0] > 0.3
    assert there.value > swift.vector_distance(a, b, cost.T, rho=50, lam=20) + 0.5


def test_matrices_sum_over_columns_and_tensors_over_modes():
    a, b = (to_dense(random_tensor((3, 4, 2), 0.4, seed)) for seed in (0, 1))
    costs = [np.random.default_rng(size).random((size, size)) for size in a.shape]
    total = 0
    for mode, cost in enumerate(costs):
        left, right = (np.moveaxis(side, mode, 0).reshape(len(cost), -1) for side in (a, b))
        columns = sum(swift.vector_distance(x, y, cost, rho=5, lam=1) for x, y in zip(left.T, right.T, strict=True))
        assert swift.matrix_distance(left, right, cost, rho=5, lam=1) == pytest.approx(columns)
        total += columns
    assert swift.tensor_distance(a, b, costs, rho=5, lam=1) == pytest.approx(total)


def test_a_column_facing_an_empty_one_pays_lam_for_its_mass():
    assert swift.vector_distance([1, 2], [0, 0], np.ones((2, 2)), rho=5, lam=0.5) == 1.5


@pytest.mark.parametrize(
    ("b", "cost", "rho", "message"),
    [
        ([1, 2], np.ones((2, 2)), 1, "equal mass, or give lam"),
        ([3, -1], np.ones((2, 2)), 1, "not negative"),
        ([1, 1], np.ones((3, 3)), 1, "2 x 2"),
        ([1, 1], np.ones((2, 2)), 0, "rho is 0"),
    ],
)
def test_bad_input_is_refused(b, cost, rho, message):
    with pytest.raises(swift.SwiftError, match=message):
        swift.vector_distance([1, 1], b, cost, rho=rho)
