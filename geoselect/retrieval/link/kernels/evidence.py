"""A query's shortlist, and what the training graph says of each candidate on it."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from geoselect.kernels.cpu.compiled import inlined, inner, unlocked
from geoselect.retrieval.link.kernels.edges import Edges, find, lower_bound
from geoselect.retrieval.link.kernels.paths import Forest, Trail, follow, new_trail

FAMILY = 5
"""Each family of rules gives its three best confidences, their sum, and their number."""
FAMILIES = 4
PATHS, OF_HEAD, OF_ANSWER, CONVERSE = range(0, FAMILIES * FAMILY, FAMILY)
"""Path rules; constant rules on either end; and path rules by their record from the answer's end."""
WAYS, BEST_SHARE, SHARES, NEAR = range(FAMILIES * FAMILY, FAMILIES * FAMILY + 4)
LINKED, DEGREE, ANSWERS, ASKS, ROLES, BEST_FIT, WORST_FIT, MEAN_FIT, ITSELF = range(NEAR + 1, NEAR + 10)
COLUMNS = ITSELF + 1
WORK = 40_000
"""The most edges that one family follows for a query."""
_WIDEST_BRIDGE = 200


class RuleIndex(NamedTuple):
    """The rules, ordered for looking up."""

    forest: Forest
    confidence: ndarray  # [path rules]
    converse: ndarray  # [path rules]: the confidence of the same rule read backwards
    gain: ndarray  # [path rules]: right answers for each query to which the rule gave any
    by_body: ndarray  # [runs + 1]: each body's first constant rule; they are sorted by relation within it
    relation: ndarray  # [constant rules]: an entity with the body tends to have (relation, answer)
    answer: ndarray
    strength: ndarray
    body: ndarray
    by_conclusion: ndarray  # [runs + 1]: each conclusion's first place in `concluding`
    concluding: ndarray  # constant rules, the strongest first
    by_role: ndarray  # [2 * relations + 1]: for each relation, where `role` lists those that its answers ask
    role: ndarray
    fit: ndarray  # the share of the entities that ask `role` which also answer the relation
    row: ndarray  # [constant rules]: each one's row in the table that it came from


class Evidence(NamedTuple):
    candidates: ndarray  # [B, S], and -1 past the last
    values: ndarray  # [B, S, COLUMNS]
    rules: ndarray  # [B, S, FAMILIES]: each family's most confident rule, or -1


class _Notes(NamedTuple):
    """A row for each entity of which something was said, found through `row`. Row 0 stays empty."""

    row: ndarray
    entity: ndarray  # its first number is the count of rows
    said: ndarray
    rules: ndarray
    taken: ndarray


@inlined
def _row(rows: ndarray, entities: ndarray, entity: int) -> int:
    if rows[entity] == 0:
        entities[0] += 1
        rows[entity], entities[entities[0]] = entities[0], entity
    return rows[entity]


@inlined
def _say(said: ndarray, rules: ndarray, row: int, at: int, confidence: float, rule: int) -> None:
    if confidence > said[row, at]:
        rules[row, at // FAMILY] = rule
    said[row, at + 2] = max(said[row, at + 2], min(said[row, at + 1], confidence))
    said[row, at + 1] = max(said[row, at + 1], min(said[row, at], confidence))
    said[row, at] = max(said[row, at], confidence)
    said[row, at + 3] += confidence
    said[row, at + 4] += 1


@inner
def _apply_rules(edges: Edges, index: RuleIndex, head: int, relation: int, trail: Trail, notes: _Notes) -> None:
    first, start, target, (rows, entities, said, rules, _) = edges.first, edges.start, edges.target, notes
    found, confidence, strength = trail.found, index.confidence, index.strength
    for i in range(follow(edges, index.forest, head, relation, trail)[0]):
        rule, row = found[i, 0], _row(rows, entities, found[i, 1])
        _say(said, rules, row, PATHS, confidence[rule], rule)
        if index.converse[rule] > 0:
            _say(said, rules, row, CONVERSE, index.converse[rule], rule)
        part = min(index.gain[rule] / found[i, 3], 1.0)
        said[row, BEST_SHARE] = max(said[row, BEST_SHARE], part)
        said[row, SHARES] += part
        said[row, WAYS] += confidence[rule] * (found[i, 2] - 1) / found[i, 2]

    work, bridged, low, high = 0, 0, start[first[head]], start[first[head + 1]]
    for edge in range(low, high, max(1, -(-(high - low) // (WORK // 16)))):
        body, bridge = edges.back[edge], target[edge]
        rule = lower_bound(index.relation, index.by_body[body], index.by_body[body + 1], relation)
        while rule < index.by_body[body + 1] and index.relation[rule] == relation and work < WORK:
            _say(said, rules, _row(rows, entities, index.answer[rule]), OF_HEAD, strength[rule], rule)
            rule, work = rule + 1, work + 1
        width = start[first[bridge + 1]] - start[first[bridge]]
        if len(confidence) and width <= _WIDEST_BRIDGE and bridged + width <= WORK // 4:
            bridged += width
            for other in range(start[first[bridge]], start[first[bridge + 1]]):
                said[_row(rows, entities, target[other]), NEAR] += 1 / width

    own, work = find(edges.relation, first[head], first[head + 1], relation), 0
    if own >= 0:
        for rule in index.concluding[index.by_conclusion[own] : index.by_conclusion[own + 1]]:
            low, high = start[index.body[rule]], start[index.body[rule] + 1]
            if work + high - low <= WORK // 2:
                work += high - low
                for edge in range(low, high):
                    _say(said, rules, _row(rows, entities, target[edge]), OF_ANSWER, strength[rule], rule)


@inner
def _count(edges: Edges, head: int, relation: int, entity: int, fits: ndarray, out: ndarray) -> None:
    first, start, reciprocal = edges.first, edges.start, (relation + edges.relations) % (2 * edges.relations)
    out[DEGREE], out[ITSELF] = start[first[entity + 1]] - start[first[entity]], entity == head
    out[WORST_FIT] = 1
    for run in range(first[entity], first[entity + 1]):
        role = edges.relation[run]
        if role == relation:
            out[ASKS] = start[run + 1] - start[run]
        if role == reciprocal:
            out[ANSWERS] = start[run + 1] - start[run]
        else:
            out[BEST_FIT], out[WORST_FIT] = max(out[BEST_FIT], fits[role]), min(out[WORST_FIT], fits[role])
            out[MEAN_FIT] += fits[role]
            out[ROLES] += 1
    out[MEAN_FIT] /= max(out[ROLES], 1)
    for run in range(first[head], first[head + 1]):
        if edges.relation[run] != relation:
            out[LINKED] += find(edges.target, start[run], start[run + 1], entity) >= 0


@inner
def _shortlist(edges: Edges, query: ndarray, proposed: ndarray, by_rules: int, notes: _Notes, out: ndarray) -> None:
    """The best `by_rules` of each family, then `proposed` in order. Never an answer that training holds."""
    (head, relation, barred), (rows, entities, said, _, taken) = query, notes
    first, start, target, count = edges.first, edges.start, edges.target, 0
    own = find(edges.relation, first[head], first[head + 1], relation)
    low, high = (start[own], start[own + 1]) if own >= 0 else (start[0], start[0])
    best, values = np.zeros(by_rules + 1, np.int64), np.zeros(by_rules + 1, np.float32)
    for at in range(0, FAMILIES * FAMILY, FAMILY):
        best[:], values[:] = 0, 0
        for row in range(1, entities[0] + 1):
            value, place = (
                said[row, at] + 0.3 * (said[row, at + 1] + said[row, at + 2]) + 0.02 * said[row, at + 3],
                by_rules,
            )
            if value > values[by_rules - 1] and not taken[row]:
                if entities[row] == barred or find(target, low, high, entities[row]) >= 0:
                    continue
                while place > 0 and values[place - 1] < value:
                    best[place], values[place], place = best[place - 1], values[place - 1], place - 1
                best[place], values[place] = row, value
        for row in best[:by_rules]:
            if row > 0:
                out[count], taken[row], count = entities[row], True, count + 1
    for entity in proposed:
        if count < len(out) and entity >= 0 and entity != barred:
            row = _row(rows, entities, entity)
            if not taken[row]:
                out[count], taken[row], count = entity, True, count + 1


@unlocked
def gather(edges: Edges, index: RuleIndex, queries: ndarray, proposed: ndarray, by_rules: int, out: Evidence) -> None:
    """Fill `out` for queries [B, 3]: an entity, a relation or reciprocal, and a barred answer or -1.

    With `by_rules` at 0, no shortlist is made: `out.candidates` are given.
    """
    size = len(edges.first) - 1
    most, trail = min(size, 3 * WORK + proposed.shape[1]) + 1, new_trail(size, WORK)
    said, rules = np.zeros((most, NEAR + 1), np.float32), np.full((most, FAMILIES), -1, np.int64)
    notes = _Notes(np.zeros(size, np.int64), np.zeros(most, np.int64), said, rules, np.zeros(most, np.bool_))
    fits = np.zeros(2 * edges.relations, np.float32)
    for b in range(len(queries)):
        head, relation = queries[b, 0], queries[b, 1]
        _apply_rules(edges, index, head, relation, trail, notes)
        if by_rules > 0:
            _shortlist(edges, queries[b], proposed[b], by_rules, notes, out.candidates[b])
        for i in range(index.by_role[relation], index.by_role[relation + 1]):
            fits[index.role[i]] = index.fit[i]
        for place in range(out.candidates.shape[1]):
            entity = out.candidates[b, place]
            if entity >= 0:
                for column in range(NEAR + 1):
                    out.values[b, place, column] = said[notes.row[entity], column]
                for family in range(FAMILIES):
                    out.rules[b, place, family] = rules[notes.row[entity], family]
                _count(edges, head, relation, entity, fits, out.values[b, place])
        for i in range(index.by_role[relation], index.by_role[relation + 1]):
            fits[index.role[i]] = 0
        used = notes.entity[0] + 1
        for row in range(1, used):
            notes.row[notes.entity[row]] = 0
        said[:used], rules[:used], notes.taken[:used], notes.entity[0] = 0, -1, False, 0
