import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.feature_extraction.text import TfidfTransformer

import swift
from swift import cosine
from tests.swift.planted import random_tensor, to_dense

RANDOM = np.random.default_rng(0)
POINTS, PLACES, MATRIX = RANDOM.normal(size=(30, 4)), RANDOM.random(30) * 24, RANDOM.random((30, 30)) * (1 - np.eye(30))
CODES = [f"{RANDOM.choice(list('IJ'))}{RANDOM.integers(40)}.{n}" for n in range(30)]
BUILDERS = {
    "matrix": lambda **reach: swift.matrix_cost(MATRIX, **reach),
    "embeddings": lambda **reach: swift.embedding_cost(POINTS, **reach),
    "line": lambda **reach: swift.line_cost(PLACES, **reach),
    "cycle": lambda **reach: swift.cycle_cost(PLACES, period=24, **reach),
    "hierarchy": lambda **reach: swift.hierarchy_cost(CODES, **reach),
    "cosine": lambda **reach: swift.cosine_cost(random_tensor((30, 6, 7)), 0, tfidf=True, **reach),
}


@pytest.mark.parametrize("density", [0.04, 0.5])
@pytest.mark.parametrize("tfidf", [False, True])
def test_the_cosine_cost_is_the_cosine_distance_of_the_slices(density, tfidf):
    tensor = random_tensor((20, 40, 30), density)
    slices = np.moveaxis(to_dense(tensor), 1, 0).reshape(40, -1)
    slices = TfidfTransformer().fit_transform(slices).toarray() if tfidf else slices
    expected = cdist(slices, slices, "cosine")
    np.testing.assert_allclose(swift.cosine_cost(tensor, 1, tfidf=tfidf).matrix(), expected, atol=1e-9)


def test_an_empty_slice_is_far_from_all_but_itself():
    tensor = swift.SparseTensor([[0, 0], [2, 0]], [1, 1])
    assert swift.cosine_cost(tensor, 0).matrix().tolist() == [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    assert swift.cosine_cost(tensor, 0, dense=False).matrix()[:, 1].tolist() == [np.inf, 0, np.inf]


@pytest.mark.parametrize("count", [1, 4, 50])
@pytest.mark.parametrize("name", BUILDERS)
def test_neighbours_are_the_cheapest_of_the_dense_cost_and_include_the_index(name, count, monkeypatch):
    monkeypatch.setattr(cosine, "_BLOCK_PRODUCTS", 100)
    whole, near = BUILDERS[name](dense=True).matrix(), BUILDERS[name](dense=False, neighbours=count).matrix()
    listed = np.isfinite(near)
    assert listed.diagonal().all()
    assert (listed.sum(axis=0) >= np.minimum(count, (whole < 1).sum(axis=0))).all()
    np.testing.assert_allclose(near[listed], whole[listed], atol=1e-6)
    cheapest = np.sort(near, axis=0)
    np.testing.assert_allclose(
        cheapest[np.isfinite(cheapest)], np.sort(whole, axis=0)[np.isfinite(cheapest)], atol=1e-6
    )


def test_large_modes_get_neighbours_unless_the_user_says():
    assert swift.line_cost(np.arange(100)).neighbours is None
    assert swift.line_cost(np.arange(2049)).neighbours.shape == (2049, 16)
    assert swift.line_cost(np.arange(2049), dense=True).neighbours is None


def test_positions_and_codes_cost_what_their_definitions_say():
    assert swift.line_cost([0, 1, 4]).matrix()[0].tolist() == [0, 0.25, 1]
    assert swift.line_cost([0, 1, 4], reach=2).matrix()[0].tolist() == [0, 0.5, 1]
    assert swift.cycle_cost([0, 21, 12, 24], period=24).matrix()[0].tolist() == [0, 0.25, 1, 0]
    assert swift.hierarchy_cost(["I50.1", "I50.9", "I50", "I10", "J50"]).matrix()[0].tolist() == [
        0,
        0.25,
        0.25,
        0.75,
        1,
    ]
    assert swift.hierarchy_cost(["a|b", "a|bc", "ab|b"], separator="|").matrix()[0].tolist() == [0, 0.5, 1]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: swift.matrix_cost(np.ones((2, 3))), "not square"),
        (lambda: swift.matrix_cost([[0, -1], [1, 0]]), "not negative"),
        (lambda: swift.embedding_cost([[np.nan]]), "finite"),
        (lambda: swift.line_cost(np.arange(10**6), dense=True), "set dense to false"),
        (lambda: swift.cycle_cost([1, 2], period=0), "period is 0"),
        (lambda: swift.cosine_cost(np.ones((200_000, 1)), 0), "embeddings or no cost"),
        (lambda: swift.cosine_cost(np.ones((2, 2)), 2), "modes are 0 to 1"),
    ],
)
def test_a_cost_that_cannot_work_is_refused_with_the_cure(build, message):
    with pytest.raises(swift.SwiftError, match=message):
        build()
