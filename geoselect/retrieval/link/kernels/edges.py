"""A training graph as the kernels read it."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from geoselect.kernels.cpu.compiled import inlined, serial
from geoselect.link.graph import both_directions
from geoselect.tables.mapped import pieces


class Edges(NamedTuple):
    """Triples and their reciprocals, sorted. A run is the answers to one query. All numbers have 32 bits."""

    first: ndarray  # [entities + 1]: each entity's first run
    owner: ndarray  # [runs]
    relation: ndarray  # [runs]
    start: ndarray  # [runs + 1]: each run's first edge
    target: ndarray  # [edges]
    back: ndarray  # [edges]: the run of the edge's reciprocal
    relations: int


def edges_of(triples: ndarray, entities: int, relations: int) -> Edges:
    keys = np.empty(2 * len(triples), np.uint64)
    for piece in pieces(len(triples), 48):
        heads, kinds, tails = both_directions(triples[piece], relations).view(np.uint64).T
        keys[2 * piece.start : 2 * piece.stop] = (heads * 2 * relations + kinds) * entities + tails
    keys.sort()
    keys = keys[_firsts(keys)]
    target = np.empty(len(keys), np.int32)
    np.divmod(keys, entities, out=(keys, target), casting="unsafe")
    firsts = _firsts(keys)
    keys = keys[firsts]
    owner, relation = np.empty((2, len(keys)), np.int32)
    np.divmod(keys, 2 * relations, out=(owner, relation), casting="unsafe")
    del keys
    start = np.flatnonzero(np.append(firsts, True)).astype(np.int32)
    first = np.searchsorted(owner, np.arange(entities + 1, dtype=np.int32)).astype(np.int32)
    back = ((relation + relations) % (2 * relations)).repeat(np.diff(start))
    edges = Edges(first, owner, relation, start, target, back, relations)
    for piece in pieces(len(target), 16):
        back[piece] = runs_of(edges, target[piece], back[piece])
    return edges


def _firsts(keys: ndarray) -> ndarray:
    return np.append(True, keys[1:] != keys[:-1])


def runs_of(edges: Edges, entities: ndarray, relations: ndarray) -> ndarray:
    """Each query's run, or -1."""
    queries = np.array(np.broadcast_arrays(entities, relations), np.int64, order="C")
    return _runs_of(edges.first, edges.relation, queries.reshape(2, -1)).reshape(queries.shape[1:])


@serial
def _runs_of(first: ndarray, kinds: ndarray, queries: ndarray) -> ndarray:
    out = np.empty(queries.shape[1], np.int64)
    for at in range(len(out)):
        entity = queries[0, at]
        out[at] = find(kinds, first[entity], first[entity + 1], queries[1, at]) if entity >= 0 else -1
    return out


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
