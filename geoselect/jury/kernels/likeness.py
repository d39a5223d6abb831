"""How like a query's entity are those that already have a candidate as their answer."""

import numpy as np
from numpy import ndarray

from geoselect.jury.kernels.edges import Edges, find
from geoselect.kernels.cpu.compiled import serial

_MOST_PEERS = 1000


@serial
def of_peers(edges: Edges, queries: ndarray, candidates: ndarray, likeness: ndarray) -> ndarray:
    """[3, B, S]: the peers' two highest `likeness` [B, entities] and their mean. All are 0 without peers."""
    out, first, start, target = np.zeros((3, *candidates.shape), np.float32), edges.first, edges.start, edges.target
    for b in range(len(queries)):
        back = (queries[b, 1] + edges.relations) % (2 * edges.relations)
        for place in range(candidates.shape[1]):
            entity = candidates[b, place]
            run = find(edges.relation, first[entity], first[entity + 1], back) if entity >= 0 else -1
            if run >= 0:
                best = second = total = np.float32(0)
                peers = range(start[run], start[run + 1], -(-(start[run + 1] - start[run]) // _MOST_PEERS))
                for edge in peers:
                    value = likeness[b, target[edge]]
                    best, second, total = max(best, value), max(second, min(best, value)), total + value
                out[0, b, place], out[1, b, place], out[2, b, place] = best, second, total / len(peers)
    return out
