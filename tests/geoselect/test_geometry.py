import pytest
import torch
from geoopt.manifolds.stereographic import math as oracle
from hypothesis import given, settings
from hypothesis import strategies as st

from geoselect import geometry as g

laws = settings(max_examples=40, deadline=None, derandomize=True)
curvatures = st.one_of(st.floats(-3, 3), st.sampled_from([0.0, 1e-9, -1e-9, 0.02, -0.02]))
seeds = st.integers(0, 2**31)


def tangents(seed, count):
    """Short enough to stay clear of the ball's edge and the sphere's pole at |c| <= 3."""
    generator = torch.Generator().manual_seed(seed)
    return (torch.rand(count, 16, 4, generator=generator, dtype=torch.float64) - 0.5) * 0.45


@pytest.mark.parametrize("c", [-3.0, -1.0, -0.02, 0.0, 0.02, 1.0, 3.0])
def test_geometry_agrees_with_geoopt(c):
    u, w, v = tangents(0, 3)
    k = torch.tensor(c, dtype=torch.float64)
    x, y = oracle.expmap0(u, k=k), oracle.expmap0(w, k=k)
    for ours, theirs in [
        (g.expmap0(u, c), x),
        (g.logmap0(x, c), oracle.logmap0(x, k=k)),
        (g.mobius_add(x, y, c), oracle.mobius_add(x, y, k=k)),
        (g.distance(x, y, c), oracle.dist(x, y, k=k)),
        (g.expmap(x, v, c), oracle.expmap(x, v, k=k)),
        (g.logmap(x, y, c), oracle.logmap(x, y, k=k)),
    ]:
        torch.testing.assert_close(ours, theirs, rtol=1e-10, atol=1e-12)


@laws
@given(curvatures, seeds)
def test_logarithms_undo_exponentials(c, seed):
    u, v = tangents(seed, 2)
    x = g.expmap0(u, c)
    torch.testing.assert_close(g.logmap0(x, c), u)
    torch.testing.assert_close(g.logmap(x, g.expmap(x, v, c), c), v)


@laws
@given(curvatures, seeds)
def test_distance_is_a_metric_that_translation_keeps(c, seed):
    x, y, z = g.expmap0(tangents(seed, 3), c)
    d = g.distance(x, y, c)
    torch.testing.assert_close(g.distance(y, x, c), d)
    torch.testing.assert_close(g.distance(g.mobius_add(z, x, c), g.mobius_add(z, y, c), c), d)
    assert (d <= g.distance(x, z, c) + g.distance(z, y, c) + 1e-12).all()


@pytest.mark.parametrize("c", [-1.0, -0.05, 0.0, 0.05, 1.0])
def test_gradients_are_right_through_zero_curvature(c):
    def journey(u, v, k):
        x = g.expmap0(u, k)
        y = g.expmap(x, v, k)
        return g.distance(g.mobius_add(y, x, k), x, k), g.logmap(y, x, k)

    inputs = (*tangents(1, 2)[:, :2], torch.tensor(c, dtype=torch.float64))
    assert torch.autograd.gradcheck(journey, [x.clone().requires_grad_() for x in inputs])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("c", [-1, -1e-9, 0, 1e-9, 1])
def test_g1_values_and_gradients_are_finite_at_the_extremes(c, dtype):
    v = torch.tensor([[0.0, 0.0], [0.3, 0.1], [30.0, 40.0]], dtype=dtype, requires_grad=True)
    k = torch.tensor(c, dtype=dtype, requires_grad=True)
    points = g.expmap0(v, k)
    x, y = points[:, None], points[None]
    for value in [
        points,
        g.logmap0(points, k),
        g.distance(x, y, k),
        g.mobius_add(x, y, k),
        g.mobius_add(-x, y, k),
        g.expmap(x, v[None], k),
        g.logmap(x, y, k),
    ]:
        assert value.isfinite().all()
        assert all(grad.isfinite().all() for grad in torch.autograd.grad(value.sum(), (v, k), retain_graph=True))
    assert g.distance(points, points, k).eq(0).all()


@pytest.mark.parametrize("c", [-4, -0.25, 0, 0.25, 4])
def test_g2_a_tangent_vector_goes_twice_its_length(c):
    v = torch.tensor([0.3, 0.0], dtype=torch.float64)
    assert g.distance(torch.zeros_like(v), g.expmap0(v, c), c).item() == pytest.approx(0.6, abs=1e-12)


def test_near_points_keep_their_distance_in_float32():
    x = torch.tensor([0.5, 0.0])
    assert g.distance(x, x + torch.tensor([0.0, 1e-6]), -1.0).item() == pytest.approx(2e-6 / 0.75, rel=1e-4)
