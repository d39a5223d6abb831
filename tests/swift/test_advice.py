"""Scaled costs, the suggested rank, and odd samples, on planted data."""

import numpy as np
import pytest

import swift
from pipelines.reproduce.swift_jobs import bump_draw
from swift.blur import scaled
from swift.relevance import relevance
from tests.swift.planted import odd_samples, rank_counts

BUMPS = bump_draw(100)


def test_a_scaled_cost_has_the_wanted_reach_whatever_its_units():
    values = swift.embedding_cost(np.random.default_rng(0).normal(size=(100, 30))).values
    plain, stretched = (scaled(swift.matrix_cost(values * unit), 5, 10).values for unit in (1, 1000))
    np.testing.assert_allclose(plain, stretched, atol=1e-4)
    assert np.exp(-10 * plain).sum(1).mean() == pytest.approx(5, rel=0.1)


def test_untuned_transport_finds_shifted_bumps_that_counts_alone_do_not():
    def match(**given):
        return BUMPS.score(swift.factorise(BUMPS.tensor, swift.Options(rank=4, steps=50, **given), costs=BUMPS.costs()))

    assert match(**swift.UNTUNED) > 0.75 > 0.6 > match(model="cp-apr")
    assert match(model="cp-blur", blur=1.4, deblur=40) > 0.65


def test_samples_that_share_no_index_start_together_where_their_indices_are_near():
    places = np.r_[0:20, 60:80]
    counts, costs = np.eye(80)[places], [None, swift.line_cost(range(80))]
    model = swift.factorise(counts, swift.Options(rank=2, steps=1, **swift.UNTUNED), costs=costs)
    leading = model.factors[0].argmax(axis=1)
    np.testing.assert_equal(leading == leading[0], places < 20)


def test_only_a_cost_in_the_datas_own_order_is_relevant():
    cost, order = BUMPS.costs()[2], np.random.default_rng(0).permutation(100)
    assert relevance(BUMPS.tensor, 2, cost) > 5
    assert relevance(BUMPS.tensor, 2, swift.matrix_cost(cost.values[order][:, order])) < 2
    assert relevance(BUMPS.tensor, 2, swift.matrix_cost(1 - np.eye(100))) == 0


@pytest.mark.parametrize("rank", [2, 4])
def test_the_planted_rank_is_suggested(rank):
    found = swift.compare_ranks(rank_counts(100, rank), range(1, 7), seeds=2)
    assert found.suggested == rank
    assert found.agreement[rank - 1] > 0.95


def test_odd_samples_score_highest_and_a_spike_is_named():
    counts, odd = odd_samples(100)
    model = swift.factorise(counts, swift.Options(rank=4, **swift.UNTUNED))
    scores = swift.unusual(model, counts).scores
    assert np.mean(scores[odd, None] > scores[~odd]) > 0.9
    poisson = swift.factorise(counts[~odd], swift.Options(model="cp-apr", rank=4))
    assert np.median(swift.unusual(poisson, counts[~odd]).scores) == pytest.approx(1, abs=0.1)
    counts[1, 7, 3] += 30
    assert swift.unusual(model, counts[1:2]).indices[0].tolist() == [0, 7, 3]


def test_columns_that_occur_together_get_like_vectors():
    topics = np.random.default_rng(0).random((300, 30)) < 0.4 * (np.arange(300)[:, None] % 3 == np.arange(30) % 3)
    values = swift.embedding_cost(swift.context_vectors(topics, dimensions=2)).values
    alike = np.arange(30)[:, None] % 3 == np.arange(30) % 3
    assert values[alike].mean() < 0.5 * values[~alike].mean()
