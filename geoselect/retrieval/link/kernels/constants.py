"""Mining constant rules: entities that have (r1, a) tend to have (r, t).

The entities that have (r1, a) are the run of the query (a, reciprocal of r1), so a rule joins two runs.
"""

import numpy as np
from numpy import ndarray

from geoselect.kernels.cpu.compiled import serial
from geoselect.retrieval.link.kernels.edges import Edges

DOUBT = 5
"""A rule's confidence is hits / (tries + DOUBT)."""
_LEAST_HITS, _LEAST_CONFIDENCE = 2, 0.02
_MOST_MEMBERS = 1000
"""A body with more entities is tried on an even sample of them."""
_LONGEST_RUN = 500
"""An entity with more answers to one relation than this has nearly everything, and is no test of a rule for it."""
_MOST_CONCLUSIONS = 16
"""For one body and one relation."""


@serial
def mine(edges: Edges, bodies: ndarray) -> ndarray:
    """The rules [n, 4] with these runs as their bodies: the body, the conclusion's run, hits and tries."""
    first, kinds, start, target, back = edges.first, edges.relation, edges.start, edges.target, edges.back
    hits, touched = np.zeros(len(kinds), np.int32), np.empty(len(kinds), np.int64)
    tries, kept = np.zeros(2 * edges.relations, np.int64), np.zeros(2 * edges.relations, np.int64)
    out, count = np.empty((1024, 4), np.int32), 0
    for body in bodies:
        size, some = start[body + 1] - start[body], 0
        if size < _LEAST_HITS:
            continue
        tries[:], kept[:] = 0, 0
        for member in range(start[body], start[body + 1], -(-size // _MOST_MEMBERS)):
            for run in range(first[target[member]], first[target[member] + 1]):
                if start[run + 1] - start[run] <= _LONGEST_RUN:
                    tries[kinds[back[start[run]]]] += 1
                    for edge in range(start[run], start[run + 1]):
                        if hits[back[edge]] == 0:
                            touched[some], some = back[edge], some + 1
                        hits[back[edge]] += 1
        strong = 0
        for i in range(some):
            run = touched[i]
            if run != body and hits[run] >= max(_LEAST_HITS, _LEAST_CONFIDENCE * (tries[kinds[run]] + DOUBT)):
                # Sorted, these keys put the most hits first.
                touched[strong], strong = (_MOST_MEMBERS - hits[run]) << 40 | run, strong + 1
            hits[run] = 0
        touched[:strong].sort()
        if count + strong > len(out):
            out = np.concatenate((out, np.empty((len(out) + strong, 4), np.int32)))
        for key in touched[:strong]:
            run = key & ((1 << 40) - 1)
            kept[kinds[run]] += 1
            if kept[kinds[run]] <= _MOST_CONCLUSIONS:
                out[count, 0], out[count, 1] = body, run
                out[count, 2], out[count, 3] = _MOST_MEMBERS - (key >> 40), tries[kinds[run]]
                count += 1
    return out[:count]
