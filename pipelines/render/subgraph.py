"""A small piece of a large graph, and its picture."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.lines import Line2D
from scipy.optimize import minimize
from scipy.sparse import csgraph

from pipelines.render.charts import label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NODES, _EDGES = 30, 45
_BRANCHES, _CANDIDATES = 4, 200


def sample_edges(edges: np.ndarray, kinds: Callable[[np.ndarray], Sequence[str]]) -> np.ndarray:
    """The places of a few connected `edges` [n, 2], grown from the busiest node, with as many `kinds` as are near."""
    random, start = (
        np.random.default_rng(0),
        int(np.bincount(edges[edges[:, 0] != edges[:, 1]].ravel(), minlength=1).argmax()),
    )
    taken: list[int] = []
    nodes, queue, counts = {start}, deque([start]), Counter[str]()
    while queue and len(nodes) < _NODES:
        node = queue.popleft()
        near = np.flatnonzero((edges[:, 0] == node) | (edges[:, 1] == node))
        near = random.permutation(near)[:_CANDIDATES]
        options = list(zip(near.tolist(), (edges[near].sum(1) - node).tolist(), kinds(near), strict=True))
        for branch in range(_BRANCHES):
            options = [option for option in options if option[1] not in nodes]
            if not options or len(nodes) == _NODES:
                break
            place, other, kind = min(options, key=lambda option: counts[option[2]])
            taken.append(place)
            nodes.add(other)
            queue.append(other)
            counts[kind] += 1
            # A hub among leaves is asked again, or the picture would end with its first few.
            if branch == _BRANCHES - 1:
                queue.append(node)
    inside = random.permutation(np.flatnonzero(np.isin(edges, list(nodes)).all(1) & (edges[:, 0] != edges[:, 1])))
    one_a_pair: dict[frozenset[int], int] = {}
    for place in [*taken, *inside.tolist()]:
        one_a_pair.setdefault(frozenset(edges[place].tolist()), place)
    return np.array(list(one_a_pair.values())[:_EDGES], np.int64)


def _positions(ends: np.ndarray) -> np.ndarray:
    """Points whose distances are close to the graph's, by Kamada and Kawai's stress."""
    size = ends.max() + 1
    linked = np.zeros((size, size))
    linked[ends[:, 0], ends[:, 1]] = 1
    wanted = csgraph.shortest_path(linked, directed=False) + np.eye(size)

    def stress(flat: np.ndarray) -> tuple[float, np.ndarray]:
        gaps = flat.reshape(-1, 1, 2) - flat.reshape(1, -1, 2)
        lengths = np.linalg.norm(gaps, axis=2) + np.eye(size)
        excess = lengths / wanted - 1
        return np.square(excess).sum(), 4 * ((excess / wanted / lengths)[..., None] * gaps).sum(1).ravel()

    starts = np.random.default_rng(0).normal(size=(4, 2 * size))
    points = min((minimize(stress, x, jac=True, method="L-BFGS-B") for x in starts), key=lambda r: r.fun).x.reshape(
        -1, 2
    )
    points -= points.mean(0)
    return points @ np.linalg.svd(points)[2].T


def draw_subgraph(
    figure: Figure, edges: np.ndarray, kinds: Sequence[str], colours: Mapping[str, str], name: Callable[[int], str]
) -> None:
    """An arrow for each of the connected `edges`, in the colour of its kind."""
    nodes, ends = np.unique(edges.ravel(), return_inverse=True)
    points, axes = _positions(ends.reshape(-1, 2)), figure.add_subplot()
    axes.set_axis_off()
    axes.update_datalim(points)
    axes.margins(0.08, 0.05)
    box = {"boxstyle": "round,pad=0.25", "facecolor": "white", "edgecolor": "#98a0aa", "linewidth": 0.6}
    texts = [
        axes.text(x, y, label(name(node), 22), size=7.5, ha="center", va="center", bbox=box, in_layout=False)
        for node, (x, y) in zip(nodes.tolist(), points, strict=True)
    ]
    for (tail, head), kind in zip(ends.reshape(-1, 2), kinds, strict=True):
        arrow = {"arrowstyle": "-|>", "color": colours[kind], "lw": 1.5, "shrinkA": 0, "shrinkB": 0}
        arrow |= {"patchA": texts[tail].get_bbox_patch(), "patchB": texts[head].get_bbox_patch()}
        axes.annotate(
            "", points[head], points[tail], arrowprops=arrow, zorder=2, in_layout=False, annotation_clip=False
        )
    shown = [kind for kind in colours if kind in kinds]
    handles = [Line2D([], [], color=colours[kind], lw=3) for kind in shown]
    figure.legend(handles, [label(kind, 40) for kind in shown], loc="outside upper left", ncols=4)
