"""What kernels take. There are B inputs, and a pool of N spaces with D dimensions in all."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from geoselect.pool import Pool


class Place(NamedTuple):
    """Where inputs are scored. Only their chosen spaces are computed."""

    pool: Pool
    spaces: Tensor  # [B, K], in rising order
    c: Tensor  # [B, N]: the curvatures


class Terms(NamedTuple):
    """What makes a score of distances: scale * (their sum or log-sum-exp + the two biases)."""

    log_weights: Any  # [B, K] for a log-sum-exp; empty for a sum
    query_bias: Any
    bias: Any
    scale: Any


class Rates(NamedTuple):
    rate: Any
    floor: Any
    first_beta: Any
    second_beta: Any


class Factored(NamedTuple):
    """The gradients by the J candidates of each of B queries, on the CPU.

    In each space, such a gradient is one number times the query's point plus another times the candidate's own row.
    Writing those out would move more memory than all the rest of a step.
    """

    rows: np.ndarray  # [B * J]
    factors: np.ndarray  # [B * J, 2 N]: the two numbers of each space
    points: np.ndarray  # [B, D]
    ends: np.ndarray  # [N + 1]: the columns between the spaces
