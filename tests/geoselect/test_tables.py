import copy

import numpy as np
import pytest
import torch

from geoselect.kernels.choosing import kernels_for
from geoselect.kernels.records import Factored
from geoselect.tables.whole import Pace, Tables


def tables_of(model, **options):
    return Tables(model, kernels_for(next(model.parameters())), **options)


def written_out(gradients, table):
    of_point, of_row = (np.repeat(gradients.factors[:, half::2], np.diff(gradients.ends), 1) for half in (0, 1))
    points = np.repeat(gradients.points, len(gradients.rows) // len(gradients.points), 0)
    return np.ascontiguousarray(of_point * points + of_row * table[gradients.rows])


@pytest.mark.parametrize("rule", ["adam", "rowwise", "adagrad"])
@pytest.mark.parametrize("sizes", [(1,), (2, 33, 16), (100, 7)])
def test_factored_gradients_step_like_whole_ones_and_only_once(rule, sizes):
    rng, ends = np.random.default_rng(0), np.cumsum([0, *sizes])
    start = torch.tensor(rng.standard_normal((12, ends[-1]), np.float32))
    models = [torch.nn.Embedding.from_pretrained(start.clone(), freeze=False) for _ in range(2)]
    short, long = (tables_of(model, paces={"weight": Pace(rule=rule)}) for model in models)
    for _ in range(4):
        index, grad = rng.integers(6, size=5), rng.standard_normal((5, ends[-1]), np.float32)
        factors = rng.standard_normal((9, 2 * len(sizes)), np.float32) * (rng.random((9, 2 * len(sizes))) < 0.6)
        more = Factored(rng.integers(3, 10, size=9), factors, rng.standard_normal((3, ends[-1]), np.float32), ends)
        whole = written_out(more, models[1].weight.detach().numpy())
        short["weight"].add(index, grad)
        short["weight"].factored = more
        long["weight"].add(np.concatenate([index, more.rows]), np.concatenate([grad, whole]))
        for optimiser in short, long, short, long:
            optimiser.step(0.05)
    torch.testing.assert_close(models[0].weight, models[1].weight, rtol=1e-4, atol=1e-5)
    assert not torch.equal(models[0].weight[6:10], start[6:10])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_row_adam_is_sparse_adam_on_tables_and_adam_on_the_rest(dtype):
    def build():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Embedding(30, 5, sparse=True), torch.nn.Linear(5, 2)).to(dtype)

    ours, theirs = build(), build()
    untouched = ours[0].weight[20:].clone()
    optimiser = tables_of(ours)
    references = torch.optim.SparseAdam(theirs[0].parameters(), 0.05), torch.optim.Adam(theirs[1].parameters(), 0.05)
    for index in torch.randint(20, (8, 12)):
        rows = torch.cat([optimiser.lookup(ours[0].weight, part) for part in index.split(6)])
        ours[1](rows).square().sum().backward()
        optimiser.step(0.05)
        theirs.zero_grad()
        theirs(index).square().sum().backward()
        for reference in references:
            reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-3, atol=1e-4)
    assert torch.equal(ours[0].weight[20:], untouched)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [1, 5, 37])
def test_a_rowwise_step_divides_by_the_running_size_of_the_rows_gradient(dtype, width):
    torch.manual_seed(0)
    model = torch.nn.Embedding(30, width, dtype=dtype)
    wanted, squares = model.weight.detach().double().clone(), torch.zeros(30, 1, dtype=torch.float64)
    optimiser = tables_of(model, paces={"weight": Pace(2.0, "rowwise")})
    for step, index in enumerate(torch.randint(20, (8, 12)), 1):
        grads = torch.randn(12, width, dtype=dtype)
        optimiser.lookup(model.weight, index).backward(grads.clone())
        optimiser.step(0.05)
        for row in index.unique():
            total = grads[index == row].double().sum(0)
            squares[row] += 0.001 * (total.square().mean() - squares[row])
            wanted[row] -= 2 * 0.05 * total / (squares[row] / (1 - 0.999**step)).sqrt()
    torch.testing.assert_close(model.weight.detach().double(), wanted, rtol=1e-3, atol=1e-4)
    assert optimiser.state()["weight"].numel() == 30


def test_a_copy_is_refused_because_it_would_step_arrays_of_its_own():
    with pytest.raises(TypeError, match="restore"):
        copy.deepcopy(tables_of(torch.nn.Embedding(3, 2)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [1, 37])
def test_adagrad_is_torchs(dtype, width):
    torch.manual_seed(0)
    ours = torch.nn.Embedding(30, width, dtype=dtype)
    theirs = copy.deepcopy(ours)
    tables, reference = (
        tables_of(ours, paces={"weight": Pace(rule="adagrad")}),
        torch.optim.Adagrad(theirs.parameters(), 0.1),
    )
    for index in torch.randint(20, (8, 12)):
        tables.lookup(ours.weight, index).square().sum().backward()
        tables.step(0.1)
        theirs.zero_grad()
        theirs(index).square().sum().backward()
        reference.step()
    torch.testing.assert_close(ours.weight, theirs.weight, rtol=1e-4, atol=1e-5)
