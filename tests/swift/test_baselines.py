import numpy as np
import pytest
import pyttb
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import xlogy

import swift
from swift import team
from swift.fitting import Fit
from swift.kernels.cpu import full_products
from swift.kernels.cpu.full_products import FullProducts, products
from swift.kernels.cpu.sparse_products import SparseProducts
from swift.kernels.interface import Term
from swift.tensors import unfold_all, unstack
from tests.swift.planted import dense_of, planted, random_tensor, to_dense

TENSOR = swift.as_tensor(
    to_dense(planted((12, 10, 8), 3, mass=1500)[1]) * (np.random.default_rng(0).random((12, 10, 8)) < 0.7)
)
DENSE = to_dense(TENSOR)
THEIRS = pyttb.sptensor(TENSOR.indices.astype(int), TENSOR.values[:, None], TENSOR.shape)
SHIFT = TENSOR.values.mean()
LOSSES = {
    "cp-als": lambda m: np.sum((DENSE - m) ** 2) / np.sum(DENSE**2),
    "cp-nmu": lambda m: np.sum((DENSE - m) ** 2) / np.sum(DENSE**2),
    "cp-hals": lambda m: np.sum((DENSE - m) ** 2) / np.sum(DENSE**2),
    "cp-apr": lambda m: np.sum(m - xlogy(DENSE, m)),
    "cp-binary": lambda m: np.sum(np.log1p(m) - xlogy(DENSE > 0, m)),
    "cp-continuous": lambda m: np.sum((DENSE + SHIFT) / (m + SHIFT) + np.log(m + SHIFT) - 1 - np.log(SHIFT)),
}


def fitted(model, **options):
    options = swift.Options(**{"model": model, "rank": 3, "steps": 500, "tolerance": 1e-11, **options})
    return swift.factorise(TENSOR, options, labels=np.arange(12) % 2)


def pyttb_start():
    random = np.random.default_rng(0)
    return pyttb.ktensor([random.random((size, 3)) for size in TENSOR.shape])


def test_cp_als_reaches_pyttbs_fit():
    theirs = pyttb.cp_als(THEIRS, 3, init=pyttb_start(), stoptol=1e-10, printitn=0)[2]["fit"]
    ours = 1 - np.sqrt(LOSSES["cp-als"](dense_of(fitted("cp-als").factors)))
    assert ours == pytest.approx(theirs, abs=1e-7)


def test_cp_apr_reaches_pyttbs_likelihood():
    theirs = pyttb.cp_apr(THEIRS, 3, init=pyttb_start(), stoptol=1e-6, maxiters=200, printitn=0)[0]
    ours = LOSSES["cp-apr"](dense_of(fitted("cp-apr").factors))
    assert ours == pytest.approx(LOSSES["cp-apr"](theirs.full().data), abs=1e-6 * DENSE.sum())


@pytest.mark.parametrize("model", LOSSES)
def test_a_baseline_reports_its_stated_loss_and_ends_at_a_minimum_of_it(model):
    result, random = fitted(model), np.random.default_rng(0)
    loss = LOSSES[model](dense_of(result.factors))
    assert result.losses[-1] == pytest.approx(loss, rel=1e-4)
    for _ in range(10):
        moved = [factor * np.exp(0.01 * random.normal(size=factor.shape)) for factor in result.factors]
        assert LOSSES[model](dense_of(moved)) > loss


@pytest.mark.parametrize("model", [*LOSSES, "similarity-cp"])
def test_a_baseline_never_raises_its_loss(model):
    losses = np.array(fitted(model, steps=40, start="random").losses)
    assert (np.diff(losses) <= 1e-10 * np.abs(losses[1:])).all()


def test_cp_hals_stays_nonnegative_and_needs_fewer_steps_than_multiplicative_updates():
    hals, nmu = fitted("cp-hals", steps=10, start="random"), fitted("cp-nmu", steps=20, start="random")
    assert hals.losses[-1] < nmu.losses[-1]
    assert min(factor.min() for factor in hals.factors) >= 0


def test_sampled_columns_estimate_the_loss_over_the_zeros():
    tensor = planted((60, 50, 40), 4, mass=4000)[1]
    result = swift.factorise(tensor, swift.Options(model="cp-binary", rank=4, steps=30))
    m = dense_of(result.factors)
    assert result.losses[-1] == pytest.approx(np.sum(np.log1p(m) - xlogy(to_dense(tensor) > 0, m)), rel=0.01)


def test_cp_binary_ignores_the_values():
    options = swift.Options(model="cp-binary", rank=3, steps=5)
    np.testing.assert_allclose(swift.factorise(DENSE, options).losses, swift.factorise(DENSE > 0, options).losses)


def test_supervised_cp_bends_the_sample_factor_towards_the_labels():
    def error(strength):
        rows, labels = fitted("supervised-cp", strength=strength, steps=100).factors[0], np.arange(12) % 2
        return np.linalg.lstsq(np.column_stack([rows, np.ones(12)]), labels)[1][0]

    assert error(10) < 0.1 * error(1e-6)


def test_similarity_cp_pulls_similar_rows_together():
    cost = 1 - np.eye(12)
    cost[0, 1] = cost[1, 0] = 0

    def gap(strength):
        options = swift.Options(model="similarity-cp", rank=3, strength=strength)
        rows = swift.factorise(TENSOR, options, costs=[cost, None, None]).factors[0]
        return np.linalg.norm(rows[0] - rows[1]) / np.linalg.norm(rows[0] + rows[1])

    assert gap(200) < 0.1 * gap(1e-6)


@pytest.mark.parametrize("model", ["cp-als", "cp-apr"])
def test_threads_change_only_the_rounding(model, monkeypatch):
    monkeypatch.setattr(team, "_LEAST_WORK", 1)
    modes, options = unfold_all(random_tensor((9, 8, 7))), swift.Options(model=model, rank=11)
    one, three = (Fit(modes, options, team=swift.Team(threads=threads)) for threads in (1, 3))
    for _ in range(5):
        assert one.step() == pytest.approx(three.step(), rel=1e-9)


def plain_product(x, factors, mode, term, shift):
    m = dense_of(factors) + shift
    amount = x > 0 if term == Term.BERNOULLI else x
    z = np.divide(amount, m ** (2 if term == Term.GAMMA else 1), out=np.zeros_like(m), where=m > 0)
    loss = np.sum(z * m) if term == Term.GAMMA else -np.sum(amount * np.log(m.clip(1e-150)))
    others = [part for n, factor in enumerate(factors) if n != mode for part in (factor, [n, 9])]
    terms = x if term == Term.VALUE else z
    return np.einsum(terms, list(range(x.ndim)), *others, [mode, 9]), 0 if term == Term.VALUE else loss


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    long=st.sampled_from([1, 7, 8, 9, 33, 75]),
    rest=st.lists(st.integers(1, 5), min_size=1, max_size=3),
    place=st.integers(0, 3),
    rank=st.integers(1, 42),
    terms=st.lists(st.sampled_from(Term), min_size=1, max_size=3),
    threads=st.integers(1, 3),
    seed=st.integers(0, 100),
)
def test_both_layouts_give_the_plain_product_and_loss(long, rest, place, rank, terms, threads, seed):
    shape, random = [*rest[:place], long, *rest[place:]], np.random.default_rng(seed)
    tensor, executor = random_tensor(shape, 0.5, seed), swift.Team(threads=threads)
    modes, stack = unfold_all(tensor), random.random((sum(shape), rank)) * (random.random((sum(shape), 1)) < 0.9)
    with pytest.MonkeyPatch.context() as patch:
        for module, name in ((team, "_LEAST_WORK"), (full_products, "_BLOCK_CELLS"), (full_products, "_BLOCK_COLUMNS")):
            patch.setattr(module, name, 5)
        layouts = SparseProducts(modes, rank, executor), FullProducts(modes, min(place, len(rest)), rank, executor)
        for term in terms:
            for mode, factor in enumerate(factors := unstack(stack, shape)):
                shift = 0.7 if term == Term.GAMMA else 0.0
                product, loss = plain_product(to_dense(tensor), factors, mode, term, shift)
                for layout in layouts:
                    found = layout.product(mode, stack, term, shift=shift, with_loss=True)
                    np.testing.assert_allclose(found[0], product, rtol=1e-11)
                    assert found[1] == pytest.approx(loss, rel=1e-10, abs=1e-9)
                factor *= random.uniform(0.5, 2, factor.shape)  # A product kept from before would now be stale.


@pytest.mark.parametrize("model", swift.MODELS[1:])
def test_a_nearly_full_tensor_is_held_whole_and_gives_the_same_fit(model, monkeypatch):
    tensor, options = random_tensor((6, 130, 5), 0.6), swift.Options(model=model, rank=3, steps=6)
    assert isinstance(products(unfold_all(tensor), 3, swift.Team()), FullProducts)
    assert isinstance(products(unfold_all(random_tensor(tensor.shape, 0.2)), 3, swift.Team()), SparseProducts)
    whole = swift.factorise(tensor, options, labels=np.arange(6) % 2)
    weights = whole.project(tensor)
    monkeypatch.setattr(full_products, "FULL_SHARE", 1)
    sparse = swift.factorise(tensor, options, labels=np.arange(6) % 2)
    np.testing.assert_allclose(whole.losses, sparse.losses, rtol=1e-9)
    np.testing.assert_allclose(weights, sparse.project(tensor), rtol=1e-7)
