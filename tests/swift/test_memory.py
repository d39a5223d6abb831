import tracemalloc

import numpy as np
import pytest

import swift
from swift import memory


def uniform(shape, nnz):
    return swift.SparseTensor(np.random.default_rng(0).integers(0, shape, (nnz, len(shape))), np.ones(nnz), shape)


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("shape", "nnz", "rank", "model", "dense"),
    [
        ((3000, 3000, 3000), 30_000, 4, "swift", False),
        ((100,) * 5, 20_000, 4, "swift", False),
        ((600, 600, 10), 1000, 4, "swift", True),
        ((20_000, 500, 500), 1000, 20, "cp-als", None),
    ],
    ids=["nonzeros", "order 5", "costs", "factors"],
)
def test_the_formula_is_a_little_above_a_fits_real_peak(shape, nnz, rank, model, dense):
    tensor, options = uniform(shape, nnz), swift.Options(model=model, rank=rank, steps=2)

    def fit():
        costs = [swift.line_cost(range(size), dense=False) for size in shape] if dense is False else None
        return swift.factorise(tensor, options, costs=costs, team=swift.Team(threads=1))

    pairs = sum(cost.values.size for cost in fit().costs if cost is not None)
    assert 0.6 < peak_of(fit) / sum(memory.bytes_needed(shape, rank, pairs, tensor.nnz, 1).values()) < 1.05


@pytest.mark.parametrize(
    ("shape", "nnz", "rank", "cure"),
    [
        ((50, 50, 50), 60_000, 2, "more workers"),
        ((20, 20), 10, 10_000, "lower the rank"),
        ((250,) * 12, 10, 2, "set dense to false"),
    ],
)
def test_a_fit_beyond_a_containers_limit_is_refused_with_the_cure(shape, nnz, rank, cure, tmp_path, monkeypatch):
    (tmp_path / "limit").write_text("8000000\n")
    (tmp_path / "none").write_text("max\n")
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [tmp_path / name for name in ("none", "absent", "limit")])
    with pytest.raises(swift.SwiftError, match=cure):
        swift.factorise(uniform(shape, nnz), swift.Options(rank=rank))
