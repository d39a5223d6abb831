"""Wasserstein CP factorisation of sparse nonnegative tensors (SWIFT), and the CP baselines that it is compared with."""

from swift.context import context_vectors
from swift.cosine import cosine_cost
from swift.costs import Cost, cycle_cost, embedding_cost, hierarchy_cost, line_cost, matrix_cost
from swift.distances import Plan, matrix_distance, tensor_distance, transport, vector_distance
from swift.errors import SwiftError
from swift.fitting import Factorisation, factorise
from swift.options import MODELS, UNTUNED, Options
from swift.outliers import Unusual, unusual
from swift.ranks import Ranks, compare_ranks
from swift.team import Team
from swift.tensors import SparseTensor, as_tensor

__all__ = [
    "MODELS",
    "UNTUNED",
    "Cost",
    "Factorisation",
    "Options",
    "Plan",
    "Ranks",
    "SparseTensor",
    "SwiftError",
    "Team",
    "Unusual",
    "as_tensor",
    "compare_ranks",
    "context_vectors",
    "cosine_cost",
    "cycle_cost",
    "embedding_cost",
    "factorise",
    "hierarchy_cost",
    "line_cost",
    "matrix_cost",
    "matrix_distance",
    "tensor_distance",
    "transport",
    "unusual",
    "vector_distance",
]
