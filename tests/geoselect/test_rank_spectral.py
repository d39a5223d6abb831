import numpy as np
import pytest

from geoselect import Interactions
from geoselect.rank.spectral import directions


def test_with_room_for_every_vector_the_directions_are_those_of_the_exact_decomposition():
    x = np.random.default_rng(0).random((30, 8)) < 0.5
    x[:, 0] = True
    left, sizes, right = np.linalg.svd(x / np.sqrt(np.outer(x.sum(1), x.sum(0))), full_matrices=False)
    u, v = ((rows * sizes)[:, 1:] for rows in (left, right.T))
    cosines = u @ v.T / np.outer(np.linalg.norm(u, axis=1), np.linalg.norm(v, axis=1))
    users, items = directions(Interactions(30, 8, np.argwhere(x), []).matrix(), 20, seed=0)
    np.testing.assert_allclose(users @ items.T, cosines, atol=2e-3)


@pytest.mark.parametrize("pairs", [[[0, 0]], [[0, 0], [0, 1], [1, 0], [1, 1]], [[0, 0], [1, 1]]])
def test_tiny_data_gives_numbers_and_what_has_no_pair_gives_zeros(pairs):
    for rows in directions(Interactions(3, 3, pairs, []).matrix(), 5, seed=0):
        assert np.isfinite(rows).all()
        assert not rows[2].any()
