"""Whole steps through the Triton backends, beside the same steps in torch."""

import numpy as np
import pytest

from tests.gpu import problems
from tests.gpu.devices import DEVICE, runs_kernels, served_by

pytestmark = runs_kernels


@pytest.mark.parametrize("name", problems.TRAININGS)
def test_a_step_and_its_validation(name):
    """Adam's first step shows only the gradients' signs. Their sizes are in the moments, which the state holds too."""

    def trained(backend):
        with served_by(backend):
            training = problems.training(name, DEVICE)
            before = {key: 1.0 * array for key, array in training.state().items()}
            (epoch,) = training.epochs()
            assert training.backend == backend
            return epoch, {key: training.state()[key] - array for key, array in before.items()}

    (epoch, moves), (twins, wanted) = trained("triton"), trained("torch")
    assert epoch.loss == pytest.approx(twins.loss, rel=1e-4)
    assert epoch.valid == pytest.approx(twins.valid)
    assert sum(np.abs(move).max() > 1e-3 for move in wanted.values()) > 5
    for key, move in wanted.items():
        np.testing.assert_allclose(moves[key], move, atol=2e-3 * np.abs(move).max() + 1e-7, err_msg=key)


@pytest.mark.parametrize(
    ("name", "precision"), [*((name, "float64") for name in problems.FITS), ("moved modes", "float32")]
)
def test_swift_steps_and_resumes(name, precision):
    with served_by("torch"):
        twin, tolerance = problems.fit(name, "cpu:0"), 1e-9 if precision == "float64" else 1e-4
    with served_by("triton"):
        first, second = (problems.fit(name, DEVICE, precision=precision) for _ in range(2))
        assert first.step() == pytest.approx(twin.step(), rel=tolerance)
        second.restore(first.state())
        assert second.step() == pytest.approx(twin.step(), rel=tolerance)
    assert (twin.backend, second.backend) == ("torch", "triton")
    assert len(second._solver._moved) == (2 if "blur" in problems.FITS[name] else 3)
    np.testing.assert_allclose(np.vstack(second.result().factors), np.vstack(twin.result().factors), rtol=tolerance)
