"""What only a GPU can show."""

import numpy as np
import pytest
import torch

from geoselect import LinkModel, LinkSettings
from geoselect.link.loss import batch_loss
from geoselect.tables.whole import Pace, Tables
from tests.gpu import problems
from tests.gpu.devices import needs_cuda, served_by
from tests.gpu.graphs import captured

pytestmark = needs_cuda


@pytest.mark.parametrize("name", problems.TRAININGS)
def test_an_epoch_of_several_steps_waits_for_the_gpu_once(name):
    """Unlike the meta device, this also sees a copy from the host that blocks."""
    with served_by("triton"):
        epochs = problems.training(name, "cuda", valid=0, batch_size=3, rows=6, epochs=2).epochs()
    next(epochs)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="synchroniz") as waits:
            next(epochs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(each.message) for each in waits) == 1


def test_a_captured_link_step_replays_as_it_runs():
    """Under Adagrad, whose rates are the same in every step: a graph holds them as they were."""

    def after(wrap):
        random = torch.Generator().manual_seed(0)
        model = LinkModel(50, 25, LinkSettings(pool="P9+D8+E3", k=2, init_scale=0.1)).to("cuda")
        tables = Tables(
            model, model.kernels, paces={name: Pace(rule="adagrad") for name, _ in model.named_parameters()}
        )
        triples, shared = (torch.randint(50, shape, generator=random).cuda() for shape in ((100, 3), (2, 16)))

        def step():
            batch_loss(model, triples, shared, tables.lookup).backward()
            tables.step(0.01)

        again = wrap(step)
        for _ in range(3):
            triples.copy_(torch.randint(50, triples.shape, generator=random))
            again()
        return model.arrays()["embeddings"]

    with served_by("triton"):
        np.testing.assert_allclose(after(captured), after(lambda step: step() or step), atol=1e-3)


@pytest.mark.parametrize("name", problems.FITS)
def test_a_swift_step_can_be_captured(name):
    with served_by("triton"):
        fit, twin = problems.fit(name, "cuda"), problems.fit(name, "cuda")
    solver, stack, losses = fit._solver, fit._solver.stack, []

    def step():
        losses.append(solver.advance())
        solver.stack = stack.copy_(solver.stack)  # A graph reads and writes the same addresses each time.

    captured(step)()
    assert [float(loss) for loss in losses] == pytest.approx([twin.step(), twin.step()], rel=1e-9)


def test_a_step_that_cannot_fit_is_refused_before_it_allocates():
    with pytest.raises(MemoryError, match="lower batch_size"):
        problems.training("link gated", "cuda", pool="3E1000", batch_size=10**5, rows=10**5, negatives=65_536)
