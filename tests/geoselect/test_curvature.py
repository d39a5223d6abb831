from itertools import combinations

import numpy as np
import pytest
from scipy.sparse import csgraph

from geoselect import InputError
from geoselect.curvature import estimate_curvature


def tree(nodes):
    return [(node, (node - 1) // 3) for node in range(1, nodes)]


def cycle(nodes, first=0):
    return [(first + node, first + (node + 1) % nodes) for node in range(nodes)]


def grid(side):
    nodes = np.arange(side * side).reshape(side, side)
    return [pair for lines in (nodes, nodes.T) for pair in zip(lines[:-1].flat, lines[1:].flat, strict=True)]


def test_a_tree_is_negative_and_has_no_fat_triangle():
    found = estimate_curvature(tree(364))
    assert found.mean < -0.4
    assert found.positive == 0


@pytest.mark.parametrize("nodes", [4, 10])
def test_a_cycle_is_positive_by_the_one_node_opposite(nodes):
    found = estimate_curvature(cycle(nodes))
    assert found.mean == pytest.approx(1 / (nodes - 1), abs=0.01)
    assert found.negative == 0


def test_a_path_is_flat_and_a_grid_nearly():
    assert estimate_curvature(cycle(50)[:-1]).mean == 0
    assert abs(estimate_curvature(grid(40)).mean) < 0.03


def test_the_sample_agrees_with_every_triangle_of_a_graph_in_two_parts():
    edges = np.array([*np.random.default_rng(0).integers(24, size=(45, 2)), *cycle(6, first=24)])
    linked = np.zeros((30, 30))
    linked[edges[:, 0], edges[:, 1]] = linked[edges[:, 1], edges[:, 0]] = edges[:, 0] != edges[:, 1]
    d = csgraph.shortest_path(linked)
    by_midpoint = [
        [
            (d[a, m] ** 2 + d[b, c] ** 2 / 4 - (d[a, b] ** 2 + d[a, c] ** 2) / 2) / (2 * d[a, m])
            for b, c in combinations(np.flatnonzero(linked[m]), 2)
            for a in np.flatnonzero((d[m] > 0) & np.isfinite(d[m]))
        ]
        for m in range(30)
    ]
    found = estimate_curvature(edges, anchors=1000)
    assert found.error < 0.01
    assert found.mean == pytest.approx(np.mean([np.mean(each) for each in by_midpoint if each]), abs=3 * found.error)


def test_loops_repeats_directions_and_gaps_in_the_numbering_change_nothing():
    edges = np.array(tree(40))
    assert estimate_curvature(7 * np.concatenate([edges, edges[:9, ::-1], [[3, 3]]])) == estimate_curvature(edges)


@pytest.mark.parametrize("edges", [[], [(0, 0)], [(0, 1), (2, 3)]])
def test_a_graph_without_a_triangle_has_no_estimate(edges):
    assert estimate_curvature(edges) is None


def test_triples_are_refused():
    with pytest.raises(InputError, match="two nodes for each edge"):
        estimate_curvature([(0, 1, 2)])
