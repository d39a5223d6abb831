"""The compiled kernels and the torch form, against the geometry written out in float64."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from geoselect import Pool
from geoselect.geometry import expmap0, squared_distance
from geoselect.kernels.choosing import kernels_for
from geoselect.kernels.cpu.backend import CpuKernels
from geoselect.kernels.portable import Kernels
from geoselect.kernels.records import Place

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
forms = pytest.mark.parametrize(
    ("device", "dtype", "tolerance"),
    [
        pytest.param("cpu", torch.float32, 2e-3, id="compiled"),
        pytest.param("cpu", torch.float64, 1e-8, id="torch"),
        pytest.param("cuda", torch.float32, 2e-3, id="cuda", marks=needs_cuda),
    ],
)
examples = settings(max_examples=30, deadline=None, derandomize=True)


@st.composite
def problems(draw, longest_on_sphere):
    sizes = draw(st.lists(st.integers(1, 37), min_size=1, max_size=4))
    pool = Pool.parse("+".join(f"E{size}" for size in sizes))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**31)))
    k, rows = draw(st.integers(1, len(pool))), 12
    spaces = torch.rand(rows, len(pool), generator=generator).topk(k).indices.sort().values
    sizes_of_c = torch.tensor(draw(st.lists(st.sampled_from([-2, -1, -1e-4, 0, 1e-4, 1, 2]), min_size=4, max_size=4)))
    c = sizes_of_c[: len(pool)] * (0.5 + torch.rand(rows, len(pool), generator=generator).double() / 2)
    length = draw(st.sampled_from([1e-3, 0.1, 0.3, 1.0, 3.0]))
    length = min(length, longest_on_sphere) if c.max() > 0.1 else length

    def vectors(*shape):
        parts = [torch.randn(*shape, size, generator=generator, dtype=torch.float64) / size**0.5 for size in sizes]
        return torch.cat(parts, -1) * length

    return pool, spaces, c, vectors


def assert_same(ours, plain, inputs, device, dtype, tolerance):
    """Values, and gradients by every input, relative to each one's largest entry."""
    results = []
    for function, where, kind in ((ours, device, dtype), (plain, "cpu", torch.float64)):
        leaves = [x.float().to(where, kind).requires_grad_() for x in inputs]
        out = function(*leaves)
        weights = torch.linspace(-1, 2, out.numel(), device=where, dtype=kind).view_as(out)
        grads = torch.autograd.grad((out * weights).sum(), leaves, materialize_grads=True)
        results.append([x.detach().cpu().double() for x in (out, *grads)])
    for found, wanted in zip(*results, strict=True):
        largest = float(wanted.abs().max()) if wanted.numel() else 0
        torch.testing.assert_close(found, wanted, rtol=0, atol=tolerance * (largest + 1e-3))


def plain_distances(pool, spaces, c, x, candidates):
    each = [
        squared_distance(x[:, None, columns], expmap0(candidates[..., columns], c[:, [i]]), c[:, [i]])
        for i, columns in enumerate(pool.columns)
    ]
    return torch.stack(each, 1).take_along_dim(spaces[..., None], 1)


def points(pool, c, v):
    return torch.cat([expmap0(v[:, columns].tanh() / 2, c[:, i]) for i, columns in enumerate(pool.columns)], 1) * 0.9


@forms
@examples
@given(problems(longest_on_sphere=3.0), st.sampled_from([1, 3]), st.sampled_from([1, 17, 50]))
def test_distances_agree_with_the_geometry(device, dtype, tolerance, problem, groups, count):
    pool, spaces, c, vectors = problem
    x, candidates = points(pool, c, vectors(12)), vectors(groups, count)
    far = plain_distances(pool, spaces, c, x, candidates.repeat_interleave(12 // groups, 0))
    # Right at a point's antipode the fast form caps the distance, and float32 cannot resolve its slope.
    keep = far * c.gather(1, spaces)[..., None] < 3.0**2

    def plain(c, x, v):
        return plain_distances(pool, spaces, c, x, v.repeat_interleave(12 // groups, 0)) * keep

    def shared(c, x, v):
        return kernels_for(x).shared_distances(Place(pool, spaces.to(device), c), x, v) * keep.to(device)

    def own(c, x, v):
        return kernels_for(x).own_distances(
            Place(pool, spaces.to(device), c), x, v.repeat_interleave(12 // groups, 0)
        ) * keep.to(device)

    assert_same(shared, plain, (c, x, candidates), device, dtype, tolerance)
    assert_same(own, plain, (c, x, candidates), device, dtype, tolerance)


@examples
@given(problems(longest_on_sphere=0.3))
def test_compiled_queries_agree_with_the_geometry(problem):
    pool, spaces, c, vectors = problem
    relation = torch.arange(12) % 3
    angles = torch.linspace(-4, 4, 3 * pool.planes[-1].stop, dtype=torch.float64).view(3, pool.planes[-1].stop)

    def by(function):
        return lambda c, heads, *maps: function(Place(pool, spaces, c), heads, relation, maps)

    inputs = (c, vectors(12), vectors(3), vectors(3), angles)
    # Adding opposite points at the ball's edge magnifies the rounding of float32 dot products 10^4 times.
    tolerance = 5e-3 if inputs[1].square().sum(1).max() < 2 else 5e-2
    assert_same(by(CpuKernels().queries), by(Kernels().queries), inputs, "cpu", torch.float32, tolerance)


@forms
@pytest.mark.parametrize("curvature", [-1, -1e-9, 0, 1e-9, 1])
def test_g1_the_fast_form_is_finite_at_the_extremes(device, dtype, tolerance, curvature):
    rows = [[0.0, 0.0], [0.3, 0.1], [30.0, 40.0], [torch.pi / 2, 0.0]]
    v = torch.tensor(rows, dtype=dtype, device=device, requires_grad=True)
    c = torch.full((4, 1), curvature, dtype=dtype, device=device, requires_grad=True)
    where, fast = Place(Pool.parse("E2"), torch.zeros(4, 1, dtype=torch.int64, device=device), c), kernels_for(v)
    x = fast.queries(where, v, torch.arange(4, device=device), (v * 0, v * 0, v[:, :1] * 0))
    for out in fast.shared_distances(where, x, v[None]), fast.own_distances(where, x, v[:, None]):
        assert all(x.isfinite().all() for x in (out, *torch.autograd.grad(out.sum(), (v, c), retain_graph=True)))


@pytest.mark.parametrize("curvature", [-1.0, 0.0, 1.0])
def test_a_nan_in_a_table_reaches_the_distance(curvature):
    where = Place(Pool.parse("E2"), torch.zeros(1, 1, dtype=torch.int64), torch.full((1, 1), curvature))
    v = torch.tensor([[[0.1, torch.nan], [0.1, 0.2]]])
    for function in CpuKernels().shared_distances, CpuKernels().own_distances:
        assert function(where, torch.zeros(1, 2), v).isnan().flatten().tolist() == [True, False]
