"""Rules mined from a training graph, in shards that need nothing of each other."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from geoselect.jury.kernels import constants, paths
from geoselect.jury.kernels.constants import DOUBT
from geoselect.jury.kernels.edges import Edges, edges_of
from geoselect.jury.kernels.paths import LONGEST, Forest
from geoselect.link.graph import Graph
from geoselect.link.recipes import is_dense
from geoselect.link.settings import LinkSettings

_MOST_PAIRS, _WALKS = 3000, 64
"""Bodies are sought between at most this many of a relation's triples, by this many walks each."""
_MOST_BODIES = 1000
_LEAST_HITS, _LEAST_CONFIDENCE = 2, 0.001
_LEAST_WORK, _SHARED_WORK = 2_000_000, 1_000_000_000
"""The edges followed to try a relation's rules: at least the first, and its share of the second."""


class Rules(NamedTuple):
    """Tables of whole numbers. A rule was right `hits` times in `tries`, on entities that have its relation."""

    paths: np.ndarray
    """[n, 4 + LONGEST]: the relation or reciprocal, hits, tries, the queries tried, and the steps, then -1."""
    constants: np.ndarray
    """[n, 4]: the runs of the body and of the conclusion, hits and tries."""

    @classmethod
    def joined(cls, shards: Iterable[Rules]) -> Rules:
        """The same whatever the number of shards and their order."""
        own, fixed = map(np.concatenate, zip(_NONE, *shards, strict=True))
        keys = fixed[:, 0].astype(np.int64) << 32 | fixed[:, 1]
        return cls(own[np.lexsort((*own[:, :3:-1].T, own[:, 0]))], fixed[np.argsort(keys)])


_NONE = Rules(np.empty((0, 4 + LONGEST), np.int64), np.empty((0, 4), np.int32))


def confidence(hits: np.ndarray, tries: np.ndarray) -> np.ndarray:
    return (hits / (tries + DOUBT)).astype(np.float32)


def mine_rules(graph: Graph, settings: LinkSettings, shard: int = 0, shards: int = 1) -> Rules:
    """One shard of the rules of the training triples, of the kinds that `settings.evidence` names."""
    edges, found = edges_of(graph.train, graph.entities, graph.relations), [_NONE]
    if "paths" in settings._evidence:
        longest = settings.rule_length or (3 if is_dense(graph._seen_entities, len(graph.train)) else LONGEST)
        # A body must fit one 64-bit number.
        longest = min(longest, int(62 / np.log2(2 * graph.relations + 1)))
        order = np.argsort(edges.relation, kind="stable")
        runs = np.split(order, np.searchsorted(edges.relation[order], np.arange(1, 2 * graph.relations)))
        for relation in range(shard, 2 * graph.relations, shards):
            if len(runs[relation]):
                found.append(_NONE._replace(paths=_path_rules(edges, runs[relation], longest, settings.seed)))
    if "constants" in settings._evidence:
        found.append(_NONE._replace(constants=constants.mine(edges, np.arange(shard, len(edges.owner), shards))))
    return Rules.joined(found)


def _path_rules(edges: Edges, runs: np.ndarray, longest: int, seed: int) -> np.ndarray:
    relation, base = int(edges.relation[runs[0]]), 2 * edges.relations + 1
    random, ends = np.random.default_rng([seed, relation]), np.diff(edges.start)[runs].cumsum()
    drawn = random.choice(ends[-1], min(ends[-1], _MOST_PAIRS), replace=False)
    own = np.searchsorted(ends, drawn, "right")
    pairs = np.stack([edges.owner[runs[own]], edges.target[edges.start[runs[own] + 1] - (ends[own] - drawn)]], 1)
    keys, seen = np.unique(
        paths.bodies_between(edges, pairs, longest, _WALKS, random.integers(2**31)), return_counts=True
    )
    # The triple that a path should predict is no evidence for itself.
    seen[keys == relation + 1] = 0
    order = np.argsort(-seen, kind="stable")[:_MOST_BODIES]
    order = order[seen[order] >= _LEAST_HITS]
    table = np.full((len(order), 4 + LONGEST), -1)
    table[:, 0] = relation
    for row, key in zip(table, keys[order].tolist(), strict=True):
        steps = [key // base**place % base - 1 for place in reversed(range(longest)) if key >= base**place]
        row[4 : 4 + len(steps)] = steps
    budget = max(_LEAST_WORK, _SHARED_WORK * int(ends[-1]) // len(edges.target))
    forest = forest_of(table, seen[order], edges.relations)
    table[:, 1:4] = paths.records(edges, forest, random.permutation(runs), len(table), budget).T
    return table[(table[:, 1] >= _LEAST_HITS) & (confidence(table[:, 1], table[:, 2]) >= _LEAST_CONFIDENCE)]


def steps_of(rule: Sequence[int] | np.ndarray) -> tuple[int, ...]:
    return tuple(int(step) for step in rule[4:] if step >= 0)


def with_converses(table: np.ndarray, relations: int) -> tuple[np.ndarray, np.ndarray]:
    """The path rules, followed by their missing converses with empty records; and the row of each one's converse.

    A rule's converse asks for the other end. "A parent's child" may be a poor guess where "a child's parent" is sure.
    """
    bodies = [(row[0], *steps_of(row)) for row in table.tolist()]
    rows, converse = {body: row for row, body in enumerate(bodies)}, []
    for relation, *steps in bodies:
        turned = tuple((step + relations) % (2 * relations) for step in (relation, *reversed(steps)))
        if turned not in rows:
            rows[turned] = len(bodies)
            bodies.append(turned)
        converse.append(rows[turned])
    added = [(body[0], 0, 0, 0, *body[1:], *[-1] * (LONGEST + 1 - len(body))) for body in bodies[len(table) :]]
    return np.concatenate([table, np.array(added, np.int64).reshape(-1, 4 + LONGEST)]), np.array(converse, np.int64)


def forest_of(table: np.ndarray, merit: np.ndarray, relations: int) -> Forest:
    """A branch comes before those whose best rule has less `merit`, so that a walk cut short loses the least."""
    rules = {(row[0], *steps_of(row)): rule for rule, row in enumerate(table.tolist())}
    turn: dict[tuple[int, ...], tuple[int, ...]] = {(relation,): (relation,) for relation in range(2 * relations)}
    for place, body in enumerate(sorted(rules, key=lambda body: -merit[rules[body]])):
        for stop in range(2, len(body) + 1):
            turn.setdefault(body[:stop], (*turn[body[: stop - 1]], place))
    nodes = sorted((node for node in turn if len(node) > 1), key=turn.__getitem__)
    columns = [(node[0], node[-1], len(node) - 1, rules.get(node, -1)) for node in nodes]
    owner, step, depth, rule = np.array(columns, np.int64).reshape(-1, 4).T.copy()
    after = np.empty_like(depth)
    for level in range(1, LONGEST + 1):
        shallow = np.flatnonzero(depth <= level)
        after[shallow[depth[shallow] == level]] = np.append(shallow[1:], len(depth))[depth[shallow] == level]
    return Forest(np.searchsorted(owner, np.arange(2 * relations + 1)), step, depth, after, rule)
