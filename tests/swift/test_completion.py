"""Filling gaps in planted counts: sensors x hours, with a daily rhythm and a level that drifts."""

import numpy as np
import pytest

import swift
from swift.completion.experts import group_means
from swift.completion.filling import baseline
from swift.completion.gaps import Folding, hidden_like


def traffic(sensors=24, days=20):
    random = np.random.default_rng(0)
    rhythm = 1.2 + np.sin(2 * np.pi * (np.arange(24 * days) / 24 + random.random((sensors, 1))))
    level = np.exp(random.normal(0, 0.4, (sensors, 2)) @ random.normal(0, 1, (2, days))).repeat(24, 1)
    return random.poisson(20 * rhythm * level * (2 + np.cos(np.arange(24 * days) * np.pi / 12))).astype(np.float32)


def hidden(shape, length):
    return (np.random.default_rng(1).random((shape[0], shape[1] // length)) < 0.2).repeat(length, 1)


@pytest.mark.parametrize("length", [1, 24])
def test_gaps_are_filled_far_better_than_by_group_means_and_in_any_unit(length):
    truth = traffic()
    x = np.where(gaps := hidden(truth.shape, length), np.nan, truth)
    expected, low, high = swift.complete(x)
    ours, means = (np.sqrt(np.mean((each - truth)[gaps] ** 2)) for each in (expected, baseline(x)))
    assert ours < 0.7 * means
    # Some twenty held-out days set an interval, so one seed's coverage has a deviation of .04.
    intervals = [(low, high), *(swift.complete(x, seed=seed)[1:] for seed in range(1, 1 + length // 8))]
    covered = [((low <= truth) & (truth <= high))[gaps] for low, high in intervals]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.05)
    np.testing.assert_array_equal(expected[~gaps], truth[~gaps])
    np.testing.assert_allclose(swift.complete(x / 1024)[0], expected / 1024, rtol=1e-3)


def test_a_period_is_found_and_folded_and_noise_has_none():
    x = traffic()[:, :-5]
    folding = Folding.of(x)
    assert (folding.mode, folding.period, folding.folded(x).shape) == (1, 24, (24, 20, 24))
    np.testing.assert_array_equal(folding.unfolded(folding.folded(x)), x)
    assert not any(Folding.of(np.random.default_rng(seed).random((40, 200))).period for seed in range(10))


def test_group_means_are_along_the_mode_that_is_most_alike_and_widen_where_a_group_is_empty():
    x = np.array([[1, 2, np.nan, 3], [10, 11, 12, np.nan], [np.nan] * 4], np.float32)
    np.testing.assert_allclose(group_means(x)[:, 0], [2, 11, 6.5])


@pytest.mark.parametrize("length", [1, 24])
def test_further_cells_are_hidden_as_the_gaps_are(length):
    gaps = hidden((60, 480), length)
    blocks = hidden_like(gaps, ~gaps, 2000, np.random.default_rng(0))
    assert not (blocks > 0)[gaps].any()
    assert 2000 <= np.count_nonzero(blocks) < 2300
    goes_on = ((blocks[:, 1:] > 0) & (blocks[:, :-1] > 0)).sum() / np.count_nonzero(blocks)
    assert goes_on > 0.9 if length > 1 else goes_on < 0.15


@pytest.mark.parametrize("x", [np.zeros((20, 30)), np.ones((2, 200)), np.ones((6, 5, 4, 3))])
def test_a_constant_is_filled_in_even_where_a_whole_slice_is_missing(x):
    holed = x.copy()
    holed[:, 1] = np.nan
    np.testing.assert_allclose(swift.complete(holed)[0], x, atol=0.05)
