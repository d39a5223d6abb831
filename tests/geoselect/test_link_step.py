"""The fused CPU step against autograd through the float64 torch form, which runs no kernel."""

import copy
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from geoselect import LinkModel, LinkSettings
from geoselect.link.loss import batch_loss
from geoselect.link.step import FusedStep
from tests.geoselect.test_tables import tables_of, written_out

ENTITIES, RELATIONS = 30, 3


def fused(model):
    tables = tables_of(model)
    return FusedStep(model, tables, None, model.kernels.link_gradients), tables


def summed_gradients(tables):
    found = {}
    for name, table in tables.items():
        index, grad = table.take_gradients()
        total = torch.zeros_like(table.rows).index_add_(0, index, grad)
        if (more := table.factored) and len(more.rows):
            total.index_add_(0, torch.from_numpy(more.rows), torch.from_numpy(written_out(more, table.rows.numpy())))
        found[name] = total.view_as(table.parameter)
    return found


@st.composite
def recipes(draw):
    spaces = draw(
        st.lists(st.tuples(st.sampled_from("PED"), st.sampled_from([2, 3, 16, 33, 70])), min_size=1, max_size=4)
    )
    return {
        "pool": "+".join(f"{kind}{size}" for kind, size in spaces),
        "k": draw(st.integers(1, len(spaces))),
        "curvature": draw(st.sampled_from([1e-3, 0.1, 1.0, 3.0])),
        "learn_curvature": draw(st.sampled_from(["none", "space", "relation"])),
        "gate": draw(st.sampled_from(["relation", "conv", "linear"])),
        "combine": draw(st.sampled_from(["sum", "logsumexp", "weighted_logsumexp"])),
        "pool_loss": draw(st.sampled_from([0, 0.5])),
        "balance": draw(st.sampled_from([0, 0.1])),
        "loss": draw(st.sampled_from(["logistic", "softmax"])),
        "adversarial": draw(st.sampled_from([0, 0.7])),
        "scale": draw(st.sampled_from([1, 2.5])),
    }


def scrambled(recipe, seed):
    model = LinkModel(ENTITIES, RELATIONS, LinkSettings(**recipe))
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weights in model.parameters():
            weights += 0.3 / model.pool.dimensions**0.5 * torch.randn(weights.shape, generator=generator)
    return model.eval()


def batch(seed, groups, size, hard, negatives):
    rng = np.random.default_rng(seed)
    triples = rng.integers(ENTITIES, size=(groups * size, 3 + hard))
    triples[:, 1] %= 2 * RELATIONS
    return triples, rng.integers(ENTITIES, size=(groups, negatives))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    recipe=recipes(),
    seed=st.integers(0, 999),
    shape=st.tuples(
        st.sampled_from([1, 2, 3, 8]), st.sampled_from([1, 2, 7]), st.sampled_from([0, 2]), st.sampled_from([1, 5, 40])
    ),
)
def test_the_fused_step_gives_the_loss_and_gradients_of_autograd(recipe, seed, shape):
    try:
        model = scrambled(recipe, seed)
    except ValueError:
        assume(False)
    twin, (triples, shared) = copy.deepcopy(model).double(), batch(seed, *shape)
    wanted = 0.5 * batch_loss(twin, torch.from_numpy(triples), torch.from_numpy(shared))
    wanted.backward()
    step, tables = fused(model)
    step(*batch(seed + 1, *shape), 1.0)
    summed_gradients(tables)
    assert step(triples, shared, 0.5) == pytest.approx(wanted.item(), rel=2e-4, abs=1e-6)
    ours = summed_gradients(tables)
    for name, theirs in twin.named_parameters():
        true = torch.zeros(theirs.shape) if theirs.grad is None else theirs.grad.float()
        found = ours.get(name, torch.zeros(theirs.shape))
        torch.testing.assert_close(found, true, rtol=2e-3, atol=1e-6 + 2e-4 * true.abs().max().item(), msg=name)


@pytest.mark.parametrize("recipe", [{"k": 2}, {"model": "paper"}])
def test_the_number_of_threads_changes_no_weight(recipe, monkeypatch):
    monkeypatch.setattr("geoselect.kernels.cpu.adam.LEAST_SHARED", 0)
    before, results = torch.get_num_threads(), []
    try:
        for threads in 1, 2:
            torch.set_num_threads(threads)
            model = scrambled({"pool": "2D8+P5+E3", **recipe}, 0)
            step, tables = fused(model)
            step(*batch(0, 3, 7, 2, 5), 1.0)
            tables.step(0.01)
            results.append(model.state_dict())
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_the_first_kernel_leaves_torch_its_number_of_threads():
    program = """
import torch
from geoselect import Graph, LinkSettings, LinkTraining
torch.set_num_threads(1)
LinkTraining(Graph(3, 1, [[0, 0, 1], [1, 0, 2]], []), LinkSettings(model="transe", pool="E4", epochs=1)).fit()
print(torch.get_num_threads())
"""
    found = subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"NUMBA_NUM_THREADS": "2"})
    assert int(found) == 1
