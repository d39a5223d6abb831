"""A training graph as the kernels read it."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from geoselect.kernels.cpu.compiled import inlined


class Edges(NamedTuple):
    """Triples and their reciprocals, sorted. A run is the answers to one query (entity, relation or reciprocal)."""

    first: ndarray  # [entities + 1]: each entity's first run
    owner: ndarray  # [runs]
    relation: ndarray  # [runs]
    start: ndarray  # [runs + 1]: each run's first edge
    target: ndarray  # [edges]
    back: ndarray  # [edges]: the run of the edge's reciprocal
    relations: int


def edges_of(triples: ndarray, entities: int, relations: int) -> Edges:
    heads, kinds, tails = triples.astype(np.int64).T
    forward, backward = heads * 2 * relations + kinds, tails * 2 * relations + kinds + relations
    keys, targets = np.concatenate([forward, backward]), np.concatenate([tails, heads])
    order = np.lexsort((targets, keys))
    order = order[np.append(True, (np.diff(keys[order]) != 0) | (np.diff(targets[order]) != 0))]
    runs, start = np.unique(keys[order], return_index=True)
    owner, relation = np.divmod(runs, 2 * relations)
    back = np.searchsorted(runs, np.concatenate([backward, forward])[order])
    first = np.searchsorted(owner, np.arange(entities + 1))
    return Edges(first, owner, relation, np.append(start, len(order)), targets[order], back, relations)


@inlined
def lower_bound(values: ndarray, low: int, high: int, wanted: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def find(values: ndarray, low: int, high: int, wanted: int) -> int:
    """The place of `wanted` in a sorted stretch, or -1."""
    place = lower_bound(values, low, high, wanted)
    return place if place < high and values[place] == wanted else -1
