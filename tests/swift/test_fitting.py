import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import swift
from swift.fitting import Fit
from swift.tensors import unfold_all
from tests.swift.planted import match, planted, random_tensor, to_dense

every_model = pytest.mark.parametrize("model", swift.MODELS)


@pytest.mark.parametrize("start", ["clusters", "random"])
@pytest.mark.parametrize("shape", [(30, 24), (18, 15, 12), (12, 9, 9, 6)])
def test_swift_recovers_planted_factors(shape, start):
    true, tensor = planted(shape, 3, mass=50_000)
    model = swift.factorise(tensor, swift.Options(rank=3, rho=60, lam=0.5, steps=1000, start=start))
    assert model.converged
    assert match(model.factors, true) > 0.98


@pytest.mark.parametrize("model", swift.MODELS[1:])
def test_each_baseline_recovers_planted_factors(model):
    true, tensor = planted((30, 24, 21), 3, mass=1500 if model == "cp-binary" else 20_000)
    options = swift.Options(model=model, rank=3, strength=1 if model == "cp-continuous" else 0.05)
    assert match(swift.factorise(tensor, options, labels=np.arange(30) % 3).factors, true) > 0.9


def test_a_fit_says_whether_it_converged():
    tensor = planted((12, 9, 6), 3)[1]
    short, long = (swift.factorise(tensor, swift.Options(rank=3, steps=steps)) for steps in (4, 2000))
    assert (short.converged, len(short.losses)) == (False, 4)
    assert long.converged
    assert len(long.losses) < 2000


def test_a_very_sparse_fit_is_not_called_converged_while_it_still_improves():
    cells = np.random.default_rng(0).integers(3000, size=(3000, 4))
    tensor, options = swift.SparseTensor(cells, np.ones(3000)), swift.Options(rank=3, start="random", steps=8)
    model = swift.factorise(tensor, options, costs=[None] * 4)
    saved = options.lam * 4 * 3000 - np.array(model.losses)
    assert saved[-1] > 1.01 * saved[-2] > 0
    assert not model.converged


@every_model
def test_a_restored_fit_ends_with_exactly_the_same_factors(model):
    tensor = random_tensor((12, 40, 30), 0.1)
    costs = ["cosine", swift.cosine_cost(tensor, 1, dense=False, neighbours=4), None]
    options = swift.Options(model=model, rank=3, lam=1)
    first, second = (Fit(unfold_all(tensor), options, costs=costs, labels=np.arange(12) % 2) for _ in range(2))
    for _ in range(3):
        first.step()
    second.restore(first.state())
    for fit in (first, second) * 3:
        fit.step()
    assert first.losses == second.losses
    for a, b in zip(first.result().factors, second.result().factors, strict=True):
        np.testing.assert_array_equal(a, b)


@every_model
def test_a_projected_sample_does_not_depend_on_the_others(model):
    dense = to_dense(planted((24, 30, 27), 3, mass=3000)[1])
    dense[-1] = 0
    fitted = swift.factorise(dense[:18], swift.Options(model=model, rank=3, steps=30), labels=np.arange(18) % 3)
    together = fitted.project(dense[18:])
    np.testing.assert_allclose(
        np.vstack([fitted.project(dense[[n]]) for n in range(18, 24)]), together, rtol=1e-4, atol=1e-9
    )
    assert not together[-1].any()
    assert (np.abs(together[:5]).argmax(axis=1) == np.abs(fitted.factors[0][:5]).argmax(axis=1)).all()


@pytest.mark.parametrize("model", [model for model in swift.MODELS if model != "supervised-cp"])
def test_projecting_the_training_samples_gives_their_factor_back(model):
    tensor = planted((12, 15, 15), 3, mass=200)[1]
    options = swift.Options(model=model, rank=3, steps=400, tolerance=0, projection_steps=400)
    fitted = swift.factorise(tensor, options, costs=[None, "cosine", "cosine"])
    np.testing.assert_allclose(fitted.project(tensor), fitted.factors[0], atol=0.01 * fitted.factors[0].max())


def test_three_nonzeros_in_eight_billion_cells_need_under_a_gigabyte():
    tensor = swift.SparseTensor([[0, 1, 2], [5, 1999, 7], [1999, 3, 1999]], [1, 2, 3], (2000,) * 3)
    tracemalloc.start()
    model = swift.factorise(tensor, swift.Options(rank=5))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500e6
    assert all(np.isfinite(factor).all() and (factor >= 0).all() for factor in model.factors)
    assert (model.reconstruct(tensor.indices) > 1000 * model.reconstruct([[9, 9, 9]])).all()


@every_model
@pytest.mark.parametrize("cells", [[[0, 0]], [[0, 0, 0], [2, 1, 1]]])
def test_empty_slices_and_a_rank_beyond_the_data_give_finite_factors(model, cells):
    tensor = swift.SparseTensor(cells, np.arange(len(cells)) + 1)
    fitted = swift.factorise(tensor, swift.Options(model=model, rank=6), labels=np.arange(tensor.shape[0]) % 2)
    assert all(np.isfinite(factor).all() for factor in fitted.factors)
    assert (fitted.reconstruct(cells) > 0).all()


def test_the_seed_decides_the_result():
    tensor, options = random_tensor((9, 8, 7)), swift.Options(rank=3, steps=5)
    first, again, other = (swift.factorise(tensor, replace(options, seed=seed)).losses for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("options", "extra", "message"),
    [
        ({"rho": 90}, {}, "lower rho to 70 or less, or set precision to float64"),
        ({"rho": 1000, "lam": 1, "precision": "float64"}, {}, "lower rho to 650 or less$"),
        ({}, {"costs": [np.ones((3, 3)), None]}, "give a 2 x 2 cost"),
        ({}, {"costs": ["cosine"]}, "list of 2"),
        ({}, {"costs": ["sine", None]}, "'sine'"),
        ({}, {"labels": [1]}, "one for each"),
        ({"model": "supervised-cp"}, {}, "give labels"),
        ({"model": "tucker"}, {}, "choose from swift"),
        ({"rank": 0}, {}, "rank is 0"),
        ({"rank": 10**12}, {}, "lower the rank"),
        ({"lam": float("nan")}, {}, "lam is nan"),
    ],
)
def test_settings_that_cannot_work_are_refused_with_the_cure(options, extra, message):
    with pytest.raises(swift.SwiftError, match=message):
        swift.factorise(np.eye(2), swift.Options(**options), **extra)


def test_an_empty_tensor_and_samples_of_another_shape_are_refused():
    with pytest.raises(swift.SwiftError, match="no nonzeros"):
        swift.factorise(np.zeros((2, 2)))
    with pytest.raises(swift.SwiftError, match="do not match"):
        swift.factorise(np.eye(2)).project(np.eye(3))
