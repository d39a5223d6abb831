"""Whole fits on torch's arrays, as on CUDA, beside the CPU's kernels. tests/gpu holds Triton to these."""

import numpy as np
import pytest
import torch

import swift
from swift.fitting import Fit
from swift.tensors import unfold_all
from tests.gpu import problems
from tests.swift.planted import random_tensor

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
TENSOR = random_tensor((20, 9, 8))


def fit_on(device):
    costs = ["cosine", swift.cosine_cost(TENSOR, 1, dense=False, neighbours=3), None]
    options = swift.Options(rank=3, precision="float64", sweeps=2)
    return Fit(unfold_all(TENSOR), options, costs=costs, team=swift.Team(device=device))


@pytest.mark.parametrize("device", ["cpu:0", pytest.param("cuda", marks=needs_cuda)])
def test_a_fit_in_torch_resumes_and_projects_like_the_kernels(device):
    kernels, first, second = fit_on("cpu"), fit_on(device), fit_on(device)
    for fit in [first] * 3 + [second] * 3:
        if fit is second and not fit.losses:
            second.restore(first.state())
        assert fit.step() == pytest.approx(kernels.step(), rel=1e-9)
    model = second.result()
    np.testing.assert_allclose(np.vstack(model.factors), np.vstack(kernels.result().factors), rtol=1e-8)
    np.testing.assert_allclose(model.project(TENSOR, team=swift.Team(device=device)), model.project(TENSOR), rtol=1e-8)


@pytest.mark.parametrize("name", problems.FITS)
def test_torch_moves_the_same_modes_and_fills_the_same_cells(name):
    kernels, twin = problems.fit(name, "cpu"), problems.fit(name, "cpu:0")
    assert [twin.step() for _ in range(3)] == pytest.approx([kernels.step() for _ in range(3)], rel=1e-9)
    np.testing.assert_allclose(np.vstack(twin.result().factors), np.vstack(kernels.result().factors), rtol=1e-8)


def test_a_step_in_torch_reads_nothing_back():
    """Tensors on the meta device have no values, so a read, or a shape that depends on one, raises."""
    solver = fit_on("cpu:0")._solver
    for holder in (solver, *solver._transport._blocks):
        vars(holder).update({name: x.to("meta") for name, x in vars(holder).items() if isinstance(x, torch.Tensor)})
    assert solver.advance().is_meta
    assert solver.stack.is_meta
    with pytest.raises(RuntimeError, match="meta"):
        solver.step()
