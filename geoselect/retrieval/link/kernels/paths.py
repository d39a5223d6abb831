"""Path rules, r(h, t) <- r1(h, x), ..., rn(y, t): finding them, counting how often they hold, and following them."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from geoselect.kernels.cpu.compiled import inlined, inner, serial
from geoselect.retrieval.link.kernels.edges import Edges, find

LONGEST = 6
WIDEST = 1000
"""A rule says nothing about an entity from which one of its steps would follow more edges than this."""
_MOST_LAST_STEPS = 2000
_TRIAL_WORK = 200_000


class Forest(NamedTuple):
    """For each relation, its rules' bodies as a tree of steps, listed depth first."""

    first: ndarray  # [2 * relations + 1]
    step: ndarray  # [nodes]: a relation or reciprocal
    depth: ndarray  # from 1
    after: ndarray  # the next node that is not below this one
    rule: ndarray  # the rule whose body ends here, or -1


class Trail(NamedTuple):
    """Room for `follow`."""

    visit: ndarray  # [entities]: when each was last reached; then the time
    place: ndarray  # [entities]: where it stands in `reached`
    reached: ndarray  # [steps * WIDEST, 3]: an entity, the row that first led to it, and its number of paths
    found: ndarray  # [work, 4]: a rule, an entity, its number of paths, and how many entities the rule reached


@inner
def new_trail(entities: int, work: int) -> Trail:
    reached, found = np.empty((LONGEST * WIDEST + 1, 3), np.int64), np.empty((work + WIDEST, 4), np.int64)
    return Trail(np.zeros(entities + 1, np.int64), np.empty(entities, np.int64), reached, found)


@inner
def follow(edges: Edges, forest: Forest, head: int, relation: int, trail: Trail) -> tuple[int, int]:
    """Fill `trail.found` with what the relation's rules say of `head`. Returns its number of rows, and the work done.

    No path meets an entity twice, so one of two steps or more never uses a triple that joins its two ends.
    """
    (visit, place, reached, found), ends = trail, np.zeros(LONGEST + 2, np.int64)
    first, kinds, start, target = edges.first, edges.relation, edges.start, edges.target
    reached[0, 0], reached[0, 1], reached[0, 2], ends[1] = head, -1, 1, 1
    node, count, work = forest.first[relation], 0, 0
    while node < forest.first[relation + 1] and work < len(found) - WIDEST:
        depth, step, followed = forest.depth[node], forest.step[node], 0
        top, now = ends[depth], visit[-1] + 1
        visit[-1] = now
        for source in range(ends[depth - 1], ends[depth]):
            work += 1
            entity = reached[source, 0]
            run = find(kinds, first[entity], first[entity + 1], step)
            if run < 0:
                continue
            followed += start[run + 1] - start[run]
            if followed > WIDEST:
                top = ends[depth]
                break
            for edge in range(start[run], start[run + 1]):
                work += 1
                other, earlier = target[edge], source
                while earlier >= 0 and reached[earlier, 0] != other:
                    earlier = reached[earlier, 1]
                if earlier >= 0:
                    continue
                if visit[other] != now:
                    visit[other], place[other] = now, top
                    reached[top, 0], reached[top, 1], reached[top, 2] = other, source, 0
                    top += 1
                reached[place[other], 2] += reached[source, 2]
        ends[depth + 1] = top
        if forest.rule[node] >= 0:
            for row in range(ends[depth], top):
                found[count, 0], found[count, 1] = forest.rule[node], reached[row, 0]
                found[count, 2], found[count, 3] = reached[row, 2], top - ends[depth]
                count += 1
        node = node + 1 if top > ends[depth] else forest.after[node]
    return count, work


@inlined
def _holds(path: ndarray, length: int, entity: int) -> bool:
    held = False
    for i in range(length):
        held |= path[i] == entity
    return held


@serial
def bodies_between(edges: Edges, pairs: ndarray, longest: int, walks: int, seed: int) -> ndarray:
    """The bodies of the paths that random walks find between pairs [n, 2], once for each pair that has one.

    A body is a number whose digits, to the base 2 * relations + 1, are its steps plus one.
    """
    np.random.seed(seed)
    first, start, target, back, kinds = edges.first, edges.start, edges.target, edges.back, edges.relation
    base = 2 * edges.relations + 1
    latest, earlier = np.full(len(first), -1, np.int64), np.empty(_MOST_LAST_STEPS, np.int64)
    out, own, count = np.empty(len(pairs) * walks, np.int64), np.empty(8 * walks, np.int64), 0
    path = np.empty(longest + 1, np.int64)
    for pair in range(len(pairs)):
        head, tail, some = pairs[pair, 0], pairs[pair, 1], 0
        low, high = start[first[tail]], start[first[tail + 1]]
        stride = -(-(high - low) // _MOST_LAST_STEPS)
        for edge in range(low, high, stride):
            earlier[(edge - low) // stride], latest[target[edge]] = latest[target[edge]], edge
        for walk in range(walks if head != tail else 0):
            path[0], path[1], here, body = tail, head, head, 0
            for length in range(longest):
                edge = latest[here] if length or walk == 0 else -1
                while edge >= 0 and some < len(own):
                    own[some], some = body * base + kinds[back[edge]] + 1, some + 1
                    edge = earlier[(edge - low) // stride]
                if length == longest - 1:
                    break
                # A relation is drawn before one of its edges, or the rare ones would never be tried.
                run = np.random.randint(first[here], first[here + 1])
                here = target[np.random.randint(start[run], start[run + 1])]
                if _holds(path, length + 2, here):
                    break
                path[length + 2], body = here, body * base + kinds[run] + 1
        for edge in range(low, high, stride):
            latest[target[edge]] = -1
        for i in range(some):
            if count < len(out) and not _holds(own, i, own[i]):
                out[count], count = own[i], count + 1
    return out[:count]


@serial
def records(edges: Edges, forest: Forest, runs: ndarray, rules: int, budget: int) -> ndarray:
    """Try the rules on these runs' queries, in order, until the work passes `budget`.

    Gives [3, rules]: how many answers were right, how many were given, and to how many queries.
    """
    out, trail = np.zeros((3, rules), np.int64), new_trail(len(edges.first) - 1, _TRIAL_WORK)
    right, found = np.full(len(edges.first), -1, np.int64), trail.found
    for run in runs:
        right[edges.target[edges.start[run] : edges.start[run + 1]]] = run
        count, work = follow(edges, forest, edges.owner[run], edges.relation[run], trail)
        for row in range(count):
            rule = found[row, 0]
            out[0, rule] += right[found[row, 1]] == run
            out[1, rule] += 1
            out[2, rule] += row == 0 or found[row - 1, 0] != rule
        budget -= work
        if budget < 0:
            break
    return out
