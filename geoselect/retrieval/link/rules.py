"""Rules mined from a training graph, in shards that need nothing of each other."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from geoselect.link.graph import Graph
from geoselect.link.settings import LinkSettings
from geoselect.retrieval.link.kernels import constants, paths
from geoselect.retrieval.link.kernels.constants import DOUBT
from geoselect.retrieval.link.kernels.edges import Edges, edges_of
from geoselect.retrieval.link.kernels.paths import LONGEST, Forest
from geoselect.retrieval.stages import Arrays, Stage

_MOST_PAIRS, _WALKS = 3000, 64
"""Bodies are sought between at most this many of a relation's triples, by this many walks each."""
_MOST_BODIES = 1000
_LEAST_HITS, _LEAST_CONFIDENCE = 2, 0.001
_LEAST_WORK, _SHARED_WORK = 2_000_000, 1_000_000_000
"""The edges followed to try a relation's rules: at least the first, and its share of the second."""
_MOST_CONSTANT_BODIES = 1 << 19
"""Of more runs, those with the most entities."""
_SHARD_TRIPLES, _MOST_SHARDS, _MOST_INDEXED = 16_000, 64, 1 << 26
"""Each shard indexes the whole graph, so a large one has few."""


class Rules(NamedTuple):
    """Tables of whole numbers. A rule was right `hits` times in `tries`, on entities that have its relation."""

    paths: np.ndarray
    """[n, 4 + LONGEST]: the relation or reciprocal, hits, tries, the queries tried, and the steps, then -1."""
    constants: np.ndarray
    """[n, 4]: the runs of the body and of the conclusion, hits and tries."""


_NONE = Rules(np.empty((0, 4 + LONGEST), np.int64), np.empty((0, 4), np.int32))


def confidence(hits: np.ndarray, tries: np.ndarray) -> np.ndarray:
    return (hits / (tries + DOUBT)).astype(np.float32)


def rule_stage(graph: Graph, settings: LinkSettings) -> Stage:
    """Mining, which needs no experts. The commonest relations' path rules come first."""
    shards = min(-(-len(graph.train) // _SHARD_TRIPLES), _MOST_SHARDS, max(2, _MOST_INDEXED // len(graph.train)))

    def run(shard: int, _: object) -> dict[str, np.ndarray]:
        return mine_rules(graph, settings, shard, shards)._asdict()

    return Stage("rules", "Mining rules", shards, run, prefix=True, cost=0.3)


def rules_of(shards: Iterable[Arrays]) -> Rules:
    """From results of the `rule_stage`. The same whatever the number of shards and their order."""
    by_path, by_constant = map(np.concatenate, zip(_NONE, *(Rules(**shard) for shard in shards), strict=True))
    keys = by_constant[:, 0].astype(np.int64) << 32 | by_constant[:, 1]
    return Rules(by_path[np.lexsort((*by_path[:, :3:-1].T, by_path[:, 0]))], by_constant[np.argsort(keys)])


def mine_rules(graph: Graph, settings: LinkSettings, shard: int = 0, shards: int = 1) -> Rules:
    """One shard of the rules of the training triples, of the kinds that `settings.evidence` names."""
    edges, mined = edges_of(graph.train, graph.entities, graph.relations), []
    if "paths" in settings.evidence_kinds:
        longest = settings.rule_length or (3 if graph.size.is_dense else LONGEST)
        # A body must fit one 64-bit number.
        longest = min(longest, int(62 / np.log2(2 * graph.relations + 1)))
        order = np.argsort(edges.relation.astype(np.min_scalar_type(2 * graph.relations)), kind="stable")
        runs = np.split(order, np.searchsorted(edges.relation[order], np.arange(1, 2 * graph.relations)))
        triples = np.bincount(edges.relation, np.diff(edges.start)).astype(np.int64)
        commonest = np.argsort(-triples, kind="stable")[: np.count_nonzero(triples)]
        budgets = (_SHARED_WORK * triples[commonest] // len(edges.target)).clip(_LEAST_WORK)
        inside = (budgets.cumsum() - budgets) * shards // budgets.sum() == shard
        for relation, budget in zip(commonest[inside], budgets[inside].tolist(), strict=True):
            mined.append(_NONE._replace(paths=_path_rules(edges, runs[relation], longest, budget, settings.seed)))
    if "constants" in settings.evidence_kinds:
        bodies = np.flatnonzero((sizes := np.diff(edges.start)) > 1)
        bodies = bodies[np.argsort(-sizes[bodies], kind="stable")[:_MOST_CONSTANT_BODIES]]
        mined.append(_NONE._replace(constants=constants.mine(edges, np.sort(bodies[shard::shards]))))
    return rules_of(rules._asdict() for rules in mined)


def _path_rules(edges: Edges, runs: np.ndarray, longest: int, budget: int, seed: int) -> np.ndarray:
    relation, base = int(edges.relation[runs[0]]), 2 * edges.relations + 1
    random, ends = np.random.default_rng([seed, relation]), (edges.start[runs + 1] - edges.start[runs]).cumsum()
    drawn = random.choice(ends[-1], min(ends[-1], _MOST_PAIRS), replace=False)
    at = np.searchsorted(ends, drawn, "right")
    pairs = np.stack([edges.owner[runs[at]], edges.target[edges.start[runs[at] + 1] - (ends[at] - drawn)]], 1)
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
