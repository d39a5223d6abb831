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


def poisson_rates(random, rank, shape=(60, 20, 15)):
    """About 100 counts for each sample, whose sizes differ fourfold."""
    weights = random.dirichlet([0.5] * rank, shape[0]) * random.uniform(40, 160, (shape[0], 1))
    return np.einsum("ir,rj,rk->ijk", weights, *(random.dirichlet([0.5] * size, rank) for size in shape[1:]))


def rank_counts(seed, rank):
    random = np.random.default_rng(seed)
    return random.poisson(poisson_rates(random, rank))


def odd_samples(seed):
    """Every tenth sample has a third of its mass from a component of its own."""
    random = np.random.default_rng(seed)
    rates, odd = poisson_rates(random, 4), np.arange(60) % 10 == 0
    for sample in np.flatnonzero(odd):
        own = np.outer(*(random.dirichlet([0.5] * size) for size in rates.shape[1:]))
        rates[sample] = (2 * rates[sample] + own * rates[sample].sum()) / 3
    return random.poisson(rates), odd
