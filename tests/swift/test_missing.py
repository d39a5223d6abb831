"""Missing cells, other libraries' objects, and values on the data's scale."""

import numpy as np
import pytest
import pyttb
import tensorly
import torch

import swift
from tests.swift.planted import poisson_rates

RANDOM = np.random.default_rng(0)
RATES = 20 * poisson_rates(RANDOM, 3, (30, 10, 8))
COUNTS, KNOWN = RANDOM.poisson(RATES).astype(float), RANDOM.random(RATES.shape) > 0.4
HIDDEN = np.argwhere(~KNOWN)


def same(one, other):
    np.testing.assert_equal((one.shape, one.entries()), (other.shape, other.entries()))


def test_nans_masks_and_flags_hide_the_same_cells_whatever_stands_in_them():
    with_nans, wrong = np.where(KNOWN, COUNTS, np.nan), np.where(KNOWN, COUNTS, -999)
    expected = swift.as_tensor(with_nans)
    np.testing.assert_equal(expected.missing, HIDDEN)
    for data in (np.ma.masked_array(wrong, ~KNOWN), torch.tensor(with_nans), pyttb.tensor(with_nans)):
        same(swift.as_tensor(data), expected)
    for data in (wrong, swift.as_tensor(COUNTS), pyttb.tensor(COUNTS).to_sptensor()):
        same(swift.as_tensor(data, observed=KNOWN), expected)


@pytest.mark.parametrize("model", [name for name in swift.MODELS if name != "supervised-cp"])
def test_hidden_cells_are_filled_in_on_the_datas_scale_where_zeros_would_shrink_them(model):
    options = swift.Options(model=model, rank=3, steps=60, strength=0.01, **swift.UNTUNED)
    hidden, zeroed = (
        swift.factorise(data, options) for data in (swift.as_tensor(COUNTS, observed=KNOWN), COUNTS * KNOWN)
    )
    assert hidden.predict(HIDDEN).sum() == pytest.approx(RATES[~KNOWN].sum(), rel=0.06)
    assert np.corrcoef(hidden.predict(HIDDEN), RATES[~KNOWN])[0, 1] > 0.9
    assert zeroed.predict(HIDDEN).sum() < 0.7 * RATES[~KNOWN].sum()


def test_a_new_samples_missing_cells_are_filled_from_its_others():
    model = swift.factorise(COUNTS[:25], swift.Options(rank=3, **swift.UNTUNED))
    filled = model.predict(np.argwhere(~KNOWN[25:]), given=np.where(KNOWN, COUNTS, np.nan)[25:])
    assert np.abs(filled - RATES[25:][~KNOWN[25:]]).sum() < 0.1 * filled.sum()


def test_a_model_goes_to_other_libraries_and_back():
    model, cells = swift.factorise(COUNTS, swift.Options(model="cp-apr", rank=2, steps=5)), np.argwhere(COUNTS >= 0)
    whole = model.reconstruct(cells).reshape(COUNTS.shape)
    np.testing.assert_allclose(model.to_pyttb().double(), whole)
    np.testing.assert_allclose(tensorly.cp_to_tensor(model.to_tensorly()), whole)
    np.testing.assert_allclose(torch.einsum("ir,jr,kr->ijk", *model.to_torch()), whole)
    np.testing.assert_allclose(swift.as_tensor(model.to_tensorly()).values, whole[whole > 0])
