"""How like a query's entity are those that already have a candidate as their answer."""

import numpy as np
from numpy import ndarray

from geoselect.kernels.cpu.compiled import serial
from geoselect.retrieval.link.kernels.edges import Edges, find

_MOST_PEERS, _MOST_NEIGHBOURS = 1000, 100


@serial
def of_peers(edges: Edges, queries: ndarray, candidates: ndarray, directions: ndarray, likeness: ndarray) -> ndarray:
    """[3, B, S]: the peers' two highest cosines with the query's entity, and their mean. All are 0 without peers.

    `likeness` [B, entities] holds the cosines, or is empty. Under a relation of -1, all neighbours count.
    """
    out, first, start, target = np.zeros((3, *candidates.shape), np.float32), edges.first, edges.start, edges.target
    for b in range(len(queries)):
        back = (queries[b, 1] + edges.relations) % (2 * edges.relations)
        for place in range(candidates.shape[1]):
            entity = candidates[b, place]
            low, high, most = 0, 0, _MOST_PEERS
            if entity >= 0 and queries[b, 1] < 0:
                low, high, most = start[first[entity]], start[first[entity + 1]], _MOST_NEIGHBOURS
            elif entity >= 0:
                run = find(edges.relation, first[entity], first[entity + 1], back)
                if run >= 0:
                    low, high = start[run], start[run + 1]
            if high > low:
                best = second = total = np.float32(0)
                peers = range(low, high, -(-(high - low) // most))
                for edge in peers:
                    value = np.float32(0)
                    if likeness.size:
                        value = likeness[b, target[edge]]
                    else:
                        for axis in range(directions.shape[1]):
                            value += directions[queries[b, 0], axis] * directions[target[edge], axis]
                    best, second, total = max(best, value), max(second, min(best, value)), total + value
                out[0, b, place], out[1, b, place], out[2, b, place] = best, second, total / len(peers)
    return out
