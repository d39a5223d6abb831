"""The fast paths against POT, the log-domain solver and the paper's algorithm."""

from dataclasses import replace

import numpy as np
import ot
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import swift
from swift import reference, team
from swift.kernels import plain
from swift.kernels.cpu import transport
from swift.kernels.cpu.transport import CpuTransport
from swift.kernels.plain import TorchTransport
from swift.tensors import unfold_all
from tests.swift.planted import random_tensor

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["kernel", "cpu", pytest.param("cuda", marks=needs_cuda)]


class FromHost(TorchTransport):
    def statistics(self, stack):
        return self.download(super().statistics(self.upload(stack)))


def fast(device, tensor, costs, options, threads=1):
    if device == "kernel":
        return CpuTransport(unfold_all(tensor), costs, options, swift.Team(threads=threads))
    return FromHost(unfold_all(tensor), costs, options, swift.Team(device=device))


def full(cost, size):
    return np.where(np.eye(size), 0, np.inf) if cost is None else cost.matrix()


def statistics_of(plan, tensor, costs, stack):
    """The factors' statistics, with each column's plan from `plan(xh, x, cost)`."""
    total = 0
    for columns, cost in zip(unfold_all(tensor), costs, strict=True):
        pairs = zip(reference.reconstruct(columns, stack), columns.matrix().toarray(), strict=True)
        delta = np.array([plan(xh, x, full(cost, columns.size)).sum(axis=1) for xh, x in pairs])
        total = total + reference.shares(columns, delta, stack)
    return total


def asymmetric_costs(shape, kinds, seed=0):
    random = np.random.default_rng(seed)
    matrices = [random.random((size, size)) for size in shape]
    return [
        None if kind == "none" else swift.matrix_cost(matrix, dense=kind == "dense", neighbours=3)
        for matrix, kind in zip(matrices, kinds, strict=False)
    ]


@pytest.mark.filterwarnings("ignore:If reg_type")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("rho", "lam"), [(5, 0.1), (10, 1)])
def test_transport_agrees_with_pot_in_float64(device, rho, lam):
    def pot(xh, x, cost):
        arguments = xh, x[x > 0], cost[:, x > 0] + 1 / rho, 1 / rho, lam
        return ot.sinkhorn_unbalanced(*arguments, reg_type="entropy", stopThr=1e-14, numItermax=5000)

    tensor = random_tensor((6, 5, 4))
    costs, stack = asymmetric_costs(tensor.shape, ["dense"] * 3), np.random.default_rng(1).random((15, 3))
    options = swift.Options(rank=3, rho=rho, lam=lam, sweeps=200, precision="float64")
    expected = statistics_of(pot, tensor, costs, stack)
    np.testing.assert_allclose(fast(device, tensor, costs, options).statistics(stack), expected, rtol=1e-8)


@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    first=st.sampled_from([1, 2, 15, 16, 17, 70, 130]),
    rest=st.lists(st.integers(1, 5), min_size=1, max_size=3),
    kinds=st.lists(st.sampled_from(["dense", "neighbours", "none"]), min_size=4, max_size=4),
    rank=st.integers(1, 18),
    rho=st.floats(0.5, 12),
    lam=st.floats(0.01, 0.3),
    precision=st.sampled_from(["float32", "float64"]),
    seed=st.integers(0, 100),
)
def test_each_fast_path_agrees_with_the_papers_algorithm(device, first, rest, kinds, rank, rho, lam, precision, seed):
    tensor, random = random_tensor((first, *rest), seed=seed), np.random.default_rng(seed)
    costs = asymmetric_costs(tensor.shape, kinds, seed)
    stack = random.random((sum(tensor.shape), rank)) * (random.random((sum(tensor.shape), 1)) < 0.9)
    options = swift.Options(rank=rank, rho=rho, lam=lam, sweeps=60, precision=precision)
    expected = 0
    for columns, cost in zip(unfold_all(tensor), costs, strict=True):
        kernel = np.exp(-rho * full(cost, columns.size) - 1)
        xh, x = reference.reconstruct(columns, stack), columns.matrix().toarray()
        u, v = reference.scalings(xh, x, kernel, options.phi, 100)
        expected = expected + reference.shares(columns, u * (v @ kernel.T), stack)
    found = fast(device, tensor, costs, options).statistics(stack)
    np.testing.assert_allclose(found, expected, rtol=2e-5 if precision == "float32" else 1e-9)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["dense", "neighbours"])
@pytest.mark.parametrize(("precision", "rho", "lam"), [("float32", 70, 0.3), ("float64", 650, 0.03)])
def test_transport_holds_up_to_the_largest_rho_that_is_allowed(device, kind, precision, rho, lam):
    tensor = random_tensor((5, 4), 0.5)
    costs = [swift.line_cost(np.arange(size), reach=1, dense=kind == "dense") for size in tensor.shape]
    stack = np.random.default_rng(0).random((9, 2)) ** 4
    options = swift.Options(rank=2, rho=rho, lam=lam, sweeps=600, precision=precision)
    if kind == "neighbours":
        costs = [replace(cost, values=cost.values.astype(np.float32)) for cost in costs]
    exact = statistics_of(lambda *sides: swift.transport(*sides, rho=rho, lam=lam).matrix, tensor, costs, stack)
    np.testing.assert_allclose(fast(device, tensor, costs, options).statistics(stack), exact, rtol=2e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("scale", [1e-40, 1e40])
def test_the_datas_units_do_not_matter_in_float32(device, scale):
    tensor, stack = random_tensor((6, 5, 4)), np.random.default_rng(0).random((15, 2))
    costs, options = asymmetric_costs(tensor.shape, ["dense", "neighbours", "none"]), swift.Options(rank=2)
    unscaled = fast(device, tensor, costs, options).statistics(stack)
    stack[:6] *= scale
    scaled = fast(device, swift.SparseTensor(tensor.indices, tensor.values * scale), costs, options).statistics(stack)
    np.testing.assert_allclose(scaled, unscaled * scale ** (2 * options.phi / (1 + options.phi)), rtol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_warm_sweeps_go_on_where_the_last_step_stopped_across_blocks_and_threads(device, monkeypatch):
    tensor = random_tensor((20, 18, 16), 0.2)
    costs = asymmetric_costs(tensor.shape, ["dense", "neighbours", "none"])
    stack, options = np.random.default_rng(0).random((54, 4)), swift.Options(rank=4, lam=1, precision="float64")
    expected = fast("kernel", tensor, costs, replace(options, sweeps=3)).statistics(stack)
    monkeypatch.setattr(transport, "_BLOCK_CELLS", 1)
    monkeypatch.setattr(team, "_LEAST_WORK", 1)
    monkeypatch.setattr(plain, "BLOCK_NUMBERS", 5000)
    first, second = (fast(device, tensor, costs, options, threads=3) for _ in range(2))
    assert not np.allclose(first.statistics(stack), expected, rtol=1e-3)
    for theirs, ours in zip(first.scalings, second.scalings, strict=True):
        ours[:] = theirs
    second.statistics(stack)
    np.testing.assert_allclose(second.statistics(stack), expected, rtol=1e-10)


@pytest.mark.parametrize("kinds", [["dense"] * 3, ["neighbours", "none", "dense"]])
def test_the_papers_form_never_raises_its_objective(kinds):
    tensor, random = random_tensor((6, 5, 4)), np.random.default_rng(0)
    costs = [full(cost, size) for cost, size in zip(asymmetric_costs(tensor.shape, kinds), tensor.shape, strict=True)]
    factors, objectives = [random.random((size, 3)) for size in tensor.shape], []
    for _ in range(30):
        factors, objective = reference.step(tensor, factors, costs, rho=5, lam=0.5, sweeps=60)
        objectives.append(objective)
    assert (np.diff(objectives) < 0).all()


def test_the_one_pass_form_reports_the_papers_objective_and_ends_at_its_fixed_point():
    tensor = random_tensor((6, 5, 4))
    costs = asymmetric_costs(tensor.shape, ["dense"] * 3)
    options = swift.Options(rank=2, rho=5, lam=0.5, steps=5000, tolerance=1e-14, precision="float64")
    model = swift.factorise(tensor, options, costs=costs)
    factors, objective = reference.step(tensor, model.factors, [c.matrix() for c in costs], rho=5, lam=0.5, sweeps=100)
    assert model.converged
    assert model.losses[-1] == pytest.approx(objective, rel=1e-10)
    for theirs, ours in zip(factors, model.factors, strict=True):
        np.testing.assert_allclose(theirs, ours, atol=1e-5)
