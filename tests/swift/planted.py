import numpy as np
from scipy.optimize import linear_sum_assignment

import swift


def dense_of(factors):
    letters = "abcdef"[: len(factors)]
    return np.einsum(",".join(f"{letter}r" for letter in letters) + "->" + letters, *factors)


def planted(shape, rank, seed=0, mass=5_000.0):
    """Factors in which each component has indices of its own and some shared ones, and Poisson counts from them."""
    random = np.random.default_rng(seed)
    factors = []
    for size in shape:
        own = np.arange(size)[:, None] % rank == np.arange(rank)
        factor = random.uniform(0.5, 1.5, (size, rank)) * (own + 0.4 * (random.random((size, rank)) < 0.15))
        factors.append(factor / factor.sum(axis=0))
    factors[0] *= mass / rank
    return factors, swift.as_tensor(random.poisson(dense_of(factors)))


def match(found, true):
    """The worst component's product of cosines, after pairing the components."""
    cosines = 1.0
    for a, b in zip(found, true, strict=True):
        cosines = cosines * np.abs((a / np.linalg.norm(a, axis=0)).T @ (b / np.linalg.norm(b, axis=0)))
    return cosines[linear_sum_assignment(-cosines)].min()


def to_dense(tensor):
    dense = np.zeros(tensor.shape)
    dense[tuple(tensor.indices.T)] = tensor.values
    return dense


def random_tensor(shape, density=0.3, seed=0):
    random = np.random.default_rng(seed)
    dense = random.integers(1, 9, shape) * (random.random(shape) < density)
    dense.flat[0] = 1
    return swift.as_tensor(dense)
