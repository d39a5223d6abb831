import pytest
import torch

from geoselect.rows import Pace, RowAdam


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_row_adam_is_sparse_adam_on_tables_and_adam_on_the_rest(dtype):
    def build():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Embedding(30, 5, sparse=True), torch.nn.Linear(5, 2)).to(dtype)

    ours, theirs = build(), build()
    untouched = ours[0].weight[20:].clone()
    optimiser = RowAdam(ours)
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
    optimiser = RowAdam(model, paces={"weight": Pace(2.0, rowwise=True)})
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
