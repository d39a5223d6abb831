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


class Contest(NamedTuple):
    """Which of M shared candidates each query should score highest."""

    answers: Tensor  # [B]
    barred: Tensor  # [B]: a candidate that is no rival of this query's answer, or -1
    rounded: bool = False  # whether inner products may be taken in bfloat16


class Logistic(NamedTuple):
    """Negatives are weighed by a softmax of `adversarial` times their scores, and the answer by `answer_weight`."""

    adversarial: float
    answer_weight: float


class Rates(NamedTuple):
    """A step is rate * m / (sqrt(v) + floor), after v = second_beta * v + gain * g^2."""

    rate: Any
    floor: Any
    first_beta: Any
    second_beta: Any
    gain: Any


class Factored(NamedTuple):
    """The gradients by the J candidates of each of B queries, on the CPU.

    In each space, such a gradient is one number times the query's point plus another times the candidate's own row.
    Writing those out would move more memory than all the rest of a step.
    """

    rows: np.ndarray  # [B * J]
    factors: np.ndarray  # [B * J, 2 N]: the two numbers of each space
    points: np.ndarray  # [B, D]
    ends: np.ndarray  # [N + 1]: the columns between the spaces
