"""A graph's curvature, by the triangle estimate of Gu, Sala, Gunel and Re (2019)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csgraph, csr_array

from geoselect.errors import InputError

_TRIANGLES_PER_ANCHOR = 200


@dataclass(frozen=True)
class CurvatureEstimate:
    """Of sampled triangles: below 0 they are thin as in a tree, above 0 fat as on a cycle. It lies within -1 to 1."""

    mean: float
    error: float
    """The mean's standard error. Triangles with one anchor are alike, so it is taken over the anchors."""
    negative: float
    positive: float
    """The shares of the triangles with either sign. The rest are flat."""
    triangles: int


def triangle_curvature(am: np.ndarray, ab: np.ndarray, ac: np.ndarray, bc: np.ndarray) -> np.ndarray:
    """How far the median from a to the midpoint m of b and c is from its Euclidean length, given the four distances."""
    return (am**2 + bc**2 / 4 - (ab**2 + ac**2) / 2) / (2 * am)


def estimate_curvature(edges: ArrayLike, *, anchors: int = 200, seed: int = 0) -> CurvatureEstimate | None:
    """The mean `triangle_curvature` of the undirected graph with `edges` [n, 2]; None if no node has two neighbours.

    m is any node with two neighbours, b and c are two of them, and the anchor a is any other node that m reaches.
    Each anchor costs one search of the graph, so many triangles share it.
    """
    pairs = np.asarray(edges)
    if pairs.size and (pairs.ndim != 2 or pairs.shape[1] != 2):
        raise InputError(f"edges has shape {pairs.shape}: give one row of two nodes for each edge")
    if anchors < 2:
        raise InputError(f"anchors={anchors} is not allowed: choose 2 or more")
    graph = _adjacency(pairs.reshape(-1, 2))
    degree, random = np.diff(graph.indptr), np.random.default_rng(seed)
    if not (degree > 1).any():
        return None
    part = csgraph.connected_components(graph, directed=False)[1]
    samples = []
    for first in random.choice(np.flatnonzero(degree > 1), anchors):
        members = np.flatnonzero(part == part[first])
        a = random.choice(members[members != first])
        m = random.choice(members[(degree[members] > 1) & (members != a)], _TRIANGLES_PER_ANCHOR)
        one = random.integers(degree[m])
        other = (one + random.integers(1, degree[m])) % degree[m]
        b, c = (graph.indices[graph.indptr[m] + place] for place in (one, other))
        hops = _hops(graph, a)
        samples.append(triangle_curvature(hops[m], hops[b], hops[c], 2 - graph[b, c]))
    values = np.stack(samples)
    error = values.mean(1).std(ddof=1) / np.sqrt(anchors)
    return CurvatureEstimate(
        float(values.mean()), float(error), float((values < 0).mean()), float((values > 0).mean()), values.size
    )


def _adjacency(pairs: np.ndarray) -> csr_array:
    """Ones between the nodes that occur, without loops, repeats or directions."""
    nodes, ends = np.unique(pairs[pairs[:, 0] != pairs[:, 1]].ravel(), return_inverse=True)
    ends = ends.astype(np.int32)
    graph = csr_array((np.ones(len(ends)), (ends, ends.reshape(-1, 2)[:, ::-1].ravel())), shape=(len(nodes),) * 2)
    graph.data[:] = 1
    return graph


def _hops(graph: csr_array, source: int) -> np.ndarray:
    """The distance of each node that `source` reaches: its depth in a breadth-first tree, which beats Dijkstra."""
    parent = csgraph.breadth_first_order(graph, source)[1]
    depth, above = (parent >= 0).astype(float), np.where(parent >= 0, parent, source)
    while (above != source).any():
        depth, above = depth + depth[above], above[above]
    return depth
