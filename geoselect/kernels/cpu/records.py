"""What the compiled kernels take. B inputs use K of N spaces; a link batch is G groups of Q of them."""

from typing import NamedTuple

from numpy import float32, ndarray


class Points(NamedTuple):
    ends: ndarray  # [N + 1]: the columns between the spaces
    spaces: ndarray  # [B, K]
    c: ndarray  # [B, N]
    x: ndarray  # [B, D]
    inner: ndarray  # [N]: whether a space scores by an inner product


class Maps(NamedTuple):
    """The relations' maps, which have a plane for each pair of a space's coordinates."""

    ends: ndarray
    planes: ndarray  # [N + 1]: the angles between the spaces
    alpha: ndarray
    beta: ndarray
    cos: ndarray
    sin: ndarray


class Asked(NamedTuple):
    """Queries, before they are placed."""

    spaces: ndarray
    c: ndarray
    heads: ndarray
    relation: ndarray  # the row of the maps that a query reads
    target: ndarray  # the row to which it adds its gradients by them


class ByQueries(NamedTuple):
    c: ndarray
    heads: ndarray
    alpha: ndarray
    beta: ndarray
    angles: ndarray


class Recipe(NamedTuple):
    summed: bool  # or else a log-sum-exp
    softmax: bool  # or else the logistic loss
    scale: float32
    adversarial: float32
    positive: float32  # the answer's weight in a logistic loss


class Batch(NamedTuple):
    rows: ndarray  # [G, Q + Q J + M]
    own: ndarray  # [G, Q, J]
    relation: ndarray  # [G, Q]
    target: ndarray  # [G, Q]
    first_target: ndarray  # [G + 1]: each group has a run of targets to itself
    spaces: ndarray  # [G, Q, K]
    c: ndarray  # [G, Q, N]
    weights: ndarray  # [G, T, Q, K]: `link_loss` explains these two
    factors: ndarray  # [T]


class ByBatch(NamedTuple):
    """The losses [G, Q], and their gradients."""

    losses: ndarray
    weights: ndarray
    c: ndarray
    rows: ndarray  # by the heads' and the shared rows
    own: ndarray  # with `points`, by the own candidates, as in `Factored`
    points: ndarray
    biases: ndarray
    alpha: ndarray
    beta: ndarray
    angles: ndarray


class Chunk(NamedTuple):
    """B queries against M candidates, each scored bias - sum(weights * d^2)."""

    inner: ndarray
    norms: ndarray  # [N, M]
    bias: ndarray  # [M]
    c: ndarray
    xx: ndarray  # [B, N]
    weights: ndarray  # [B, N]
    answers: ndarray
    barred: ndarray


class ByChunk(NamedTuple):
    norms: ndarray  # these two are added to, and have a row for each thread
    bias: ndarray
    losses: ndarray
    c: ndarray
    xx: ndarray
    weights: ndarray
