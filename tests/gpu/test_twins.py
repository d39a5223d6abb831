"""Each Triton kernel beside its plain twin in float64, values and gradients."""

import math

import numpy as np
import pytest
import torch

from geoselect.kernels.cpu.ranks import item_places
from geoselect.kernels.gpu import twins
from geoselect.kernels.portable import Kernels
from geoselect.kernels.records import Contest, Place, Rates
from geoselect.pool import Pool
from swift.kernels.gpu import contact
from tests.gpu.devices import DEVICE, runs_kernels

pytestmark = runs_kernels


@pytest.fixture(scope="module")
def kernels():
    from geoselect.kernels.gpu.backend import TritonKernels

    return TritonKernels()


def test_first_contact_has_a_case_for_every_kernel(kernels):
    offered = {name for name, each in vars(type(kernels)).items() if callable(each)}
    assert offered <= twins.comparisons(kernels, DEVICE).keys()


@pytest.mark.parametrize("name", twins.comparisons(None, DEVICE))
def test_in_a_pool_of_all_four_kinds(kernels, name):
    assert twins.comparisons(kernels, DEVICE)[name]() < (5e-3 if "bfloat16" in name else 5e-5)


@pytest.mark.parametrize(("pool", "name"), [("E1+D2", "queries"), ("P1025", "queries"), ("2C2", "cross_entropy")])
def test_in_the_narrowest_and_widest_spaces(kernels, pool, name):
    assert twins.comparisons(kernels, DEVICE, Pool.parse(pool))[name]() < twins.TOLERANCE


@pytest.mark.parametrize("name", ["dense_float32", "dense_float64", "neighbours"])
def test_transport(name):
    assert contact.comparisons(DEVICE)[name]() < (1e-5 if "float32" in name else 1e-12)


def both(kernels, call, *inputs):
    """A call's value and gradients, from the kernels and from the twin."""
    for each, device, dtype in ((kernels, DEVICE, torch.float32), (Kernels(), "cpu", torch.float64)):
        given = [x.to(device, dtype).detach().requires_grad_() for x in inputs]
        value = call(each, *given)
        slopes = torch.linspace(0.5, 1.5, value.numel()).view(value.shape).to(value)
        yield [x.detach().cpu().double() for x in (value, *torch.autograd.grad(value, given, slopes))]


def placed(pool, c):
    return Place(Pool.parse(pool), torch.arange(c.shape[1], device=c.device).expand(len(c), -1), c)


def vectors(lengths, seed):
    random = torch.Generator().manual_seed(seed)
    return torch.nn.functional.normalize(torch.randn(len(lengths), 3, generator=random)) * lengths[:, None]


CURVATURES = torch.tensor([-2, -1, -1e-4, 0, 1e-4, 1, 2])
LENGTHS = torch.tensor([0, 1e-3, 0.1, 0.5, 1, 2, 4, 7])
"""From the origin to beyond the ball's edge, and more than once round the sphere."""


def assert_rows_close(found, wanted, tolerance):
    """Each row by its own size, so that a large one cannot hide the others."""
    for a, b in zip(found, wanted, strict=True):
        assert ((a - b).flatten(1).abs().amax(1) / (b.flatten(1).abs().amax(1) + 1e-2)).max() < tolerance


def test_distances_at_every_curvature_and_length(kernels):
    c, lengths = torch.cartesian_prod(CURVATURES, LENGTHS).T
    given = c[:, None], vectors(torch.full_like(c, 0.4), 0), vectors(lengths, 1)[:, None]
    assert_rows_close(*both(kernels, lambda own, c, x, v: own.own_distances(placed("E3", c), x, v), *given), 1e-3)


def test_distances_to_the_point_itself_and_to_its_antipode(kernels):
    c, x = torch.ones(2, 1), torch.tensor([[math.tan(0.5), 0, 0]] * 2)
    v = torch.tensor([[[0.5, 0, 0]], [[0.5 - math.pi / 2, 0, 0]]])
    found, wanted = both(kernels, lambda own, c, x, v: own.own_distances(placed("D3", c), x, v), c, x, v)
    assert found[0].flatten().tolist() == pytest.approx([0, (math.pi - 0.02) ** 2], abs=1e-3)
    assert_rows_close(found, wanted, 2e-3)


def test_queries_at_every_curvature_and_length(kernels):
    def queries(own, c, heads, *maps):
        return own.queries(placed("E3", c), heads, torch.arange(len(c), device=c.device), maps)

    c, lengths = torch.cartesian_prod(CURVATURES, LENGTHS).T
    maps = *(vectors(torch.full_like(c, 0.2), seed) for seed in (1, 2)), torch.linspace(-9, 9, len(c))[:, None]
    assert_rows_close(*both(kernels, queries, c[:, None], vectors(lengths, 0), *maps), 2e-3)


def test_cross_entropy_in_several_chunks(kernels, monkeypatch):
    def loss(own, c, *rest):
        answers = torch.arange(5, device=c.device)
        return own.cross_entropy(placed("D1+C2", c), *rest, Contest(answers, answers - 1))

    monkeypatch.setattr("geoselect.kernels.portable.GPU_SCORES", 3 * 7)
    random = torch.Generator().manual_seed(0)
    given = (torch.rand(shape, generator=random) / 2 for shape in ((5, 2), (5, 3), (7, 3), (5, 2), (7,)))
    assert twins.difference(*both(kernels, loss, *given)) < 1e-5


def test_a_nan_reaches_the_loss(kernels):
    """That is how a training learns that it has diverged."""
    c, x, v = (torch.full(shape, 0.1, device=DEVICE) for shape in ((2, 1), (2, 3), (1, 3, 3)))
    v[0, 1, 2] = torch.nan
    distances = kernels.shared_distances(placed("D3", c), x, v)[:, 0]
    assert distances.isnan().tolist() == [[False, True, False]] * 2
    assert kernels.contrast(-distances, torch.zeros(2, 2, dtype=torch.bool, device=DEVICE), None).isnan()


def test_the_twin_places_items_as_the_cpu_does():
    random = np.random.default_rng(0)
    scores = random.choice(np.float32([-np.inf, 0, 1, 2]), (4, 9))
    rows, items = np.divmod(np.arange(36), 9)
    np.testing.assert_equal(Kernels().places(torch.from_numpy(scores), rows, items), item_places(scores, rows, items))


@pytest.mark.parametrize(
    ("table", "index"),
    [(torch.ones(40, 3), [5] * 300 + [7]), (torch.ones(3, 4).T, [1, 1, 2]), (torch.ones(4, 3), [])],
    ids=["a run longer than a block", "a transposed table", "no rows"],
)
def test_odd_steps(kernels, table, index):
    index, after = torch.tensor(index, dtype=torch.int64), []
    grads = torch.randn(len(index), 3, generator=torch.Generator().manual_seed(0))
    for own, device in ((kernels, DEVICE), (Kernels(), "cpu")):
        after.append([x.clone().to(device) for x in (table, torch.ones(len(table), 2, 3))])
        own.step_rows(*after[-1], (index.to(device), grads.to(device)), None, Rates(0.1, 1e-3, 0.9, 0.8, 0.2))
    assert twins.difference(*after) < 1e-5
