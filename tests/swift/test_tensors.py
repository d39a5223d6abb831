import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
import torch

import swift
from swift.tensors import unfold
from tests.swift.planted import random_tensor, to_dense

MATRIX = np.array([[0.0, 2, 0], [1, 0, 0], [0, 0, 0]])


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        np.ndarray.tolist,
        scipy.sparse.csr_matrix,
        scipy.sparse.csc_array,
        scipy.sparse.dok_array,
        torch.tensor,
        lambda matrix: torch.tensor(matrix, dtype=torch.bfloat16, requires_grad=True).to_sparse(),
        lambda matrix: torch.tensor(matrix).long().to_sparse_csr(),
    ],
)
def test_numpy_scipy_and_torch_give_the_same_tensor(convert):
    tensor = swift.as_tensor(convert(MATRIX))
    assert (tensor.shape, tensor.indices.tolist(), tensor.values.tolist()) == ((3, 3), [[0, 1], [1, 0]], [2, 1])


def test_higher_orders_come_from_scipy_and_torch():
    dense = to_dense(random_tensor((3, 4, 2, 2)))
    for data in (scipy.sparse.coo_array(dense), torch.tensor(dense).to_sparse()):
        np.testing.assert_array_equal(to_dense(swift.as_tensor(data)), dense)


def test_repeats_are_summed_and_zeros_dropped():
    tensor = swift.SparseTensor([[2, 1], [0, 0], [1, 1], [0, 0]], [1, 2, 0, 3])
    assert (tensor.shape, tensor.indices.tolist(), tensor.values.tolist()) == ((3, 2), [[0, 0], [2, 1]], [5, 1])


@pytest.mark.parametrize(
    ("indices", "values", "shape", "message"),
    [
        ([[0, 1]], [-1], None, r"cell \(0, 1\) holds -1"),
        ([[0, 1], [0, 1]], [2, -1], None, "not negative"),
        ([[0, 1]], [np.inf], None, "finite"),
        ([[0, 1]], [1j], None, "real numbers"),
        ([[0]], [1], None, "order 2"),
        ([[0.5, 1]], [1], None, "whole numbers"),
        ([[-1, 1]], [1], None, "whole numbers"),
        ([[0, 5]], [1], (2, 2), "does not hold"),
        ([[0, 2**40]], [1], None, "renumber"),
    ],
)
def test_bad_cells_are_refused(indices, values, shape, message):
    with pytest.raises(swift.SwiftError, match=message):
        swift.SparseTensor(indices, values, shape)


@pytest.mark.parametrize("mode", range(3))
def test_an_unfolding_holds_the_nonzero_fibres(mode):
    tensor = random_tensor((4, 5, 6), 0.1)
    fibres = np.moveaxis(to_dense(tensor), mode, -1).reshape(-1, tensor.shape[mode])
    np.testing.assert_array_equal(unfold(tensor, mode).matrix().toarray(), fibres[fibres.any(axis=1)])


def test_columns_stay_apart_where_a_linear_index_would_overflow():
    size = 2**22
    tensor = swift.SparseTensor([[0, 0, 0, 0, 0], [0, 2**20, 0, 0, 0]], [1, 1], (size,) * 5)
    assert len(unfold(tensor, 0)) == 2


def test_the_library_needs_no_ray_no_pipeline_and_on_a_cpu_no_torch():
    code = "import sys, swift; print(*{'ray', 'optuna', 'pipelines', 'geoselect', 'torch'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
