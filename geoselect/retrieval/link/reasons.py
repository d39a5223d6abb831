"""A graph's rules in words."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from geoselect.retrieval.interfaces import Queries
from geoselect.retrieval.link.dataset import LinkDataset
from geoselect.retrieval.link.kernels.evidence import FAMILY
from geoselect.retrieval.link.rules import confidence, steps_of

_TELLING = 0.1
"""A rule that is less confident than this is not given as a reason."""
_BETWEEN = "ABCDE"


@dataclass(frozen=True)
class Wording:
    """Turns codes into names."""

    relations: int
    entity: Callable[[int], str] = str
    relation: Callable[[int], str] = str

    def atom(self, start: str, step: int, end: str) -> str:
        """A reciprocal is written as its relation, with the ends changed round."""
        head, tail = (start, end) if step < self.relations else (end, start)
        return f"{self.relation(step % self.relations)}({head}, {tail})"

    def chain(self, steps: Sequence[int], ends: Sequence[str]) -> str:
        return ", ".join(map(self.atom, ends, steps, ends[1:]))

    def path_rule(self, rule: np.ndarray) -> str:
        steps, (start, end) = steps_of(rule), ("X", "Y") if rule[0] < self.relations else ("Y", "X")
        return (
            f"{self.atom(start, int(rule[0]), end)} <- {self.chain(steps, [start, *_BETWEEN[: len(steps) - 1], end])}"
        )


def rule_reasons(dataset: LinkDataset, events: np.ndarray, wording: Wording) -> list[str]:
    """For each (entity, relation or reciprocal, answer), the most confident rule from either end, if one is telling."""
    reverse = np.stack([events[:, 2], dataset.reciprocal[events[:, 1]], events[:, 0]], 1)
    forward = events[:, 1:2] < wording.relations
    ways = np.where(forward, events, reverse), np.where(forward, reverse, events)
    evidence = [dataset.walked(Queries.of(way), way[:, 2:]) for way in ways]
    sure, lines = np.hstack([way.values[:, 0, : 3 * FAMILY : FAMILY] for way in evidence]), [""] * len(events)
    for row in np.flatnonzero(sure.max(1) >= _TELLING).tolist():
        way, family = divmod(int(sure[row].argmax()), 3)
        rule = evidence[way].rules[row, 0, family]
        lines[row] = (_by_constant if family else _by_path)(dataset, wording, rule, ways[way][row].tolist())
    return lines


def _record(hits: int, tries: int) -> str:
    return f"right {hits:,} times in {tries:,}"


def _by_path(dataset: LinkDataset, wording: Wording, rule: int, triple: list[int]) -> str:
    row, reached = dataset.rules.paths[rule], {triple[0]: [triple[0]]}
    for step in steps_of(row):
        before, reached = reached, {}
        for path in before.values():
            for other in dataset.answers(path[-1], step).tolist():
                if other not in path:
                    reached.setdefault(other, [*path, other])
    grounds = wording.chain(steps_of(row), [wording.entity(entity) for entity in reached[triple[2]]])
    return f"{wording.path_rule(row)}: {_record(*row[1:3])}; here {grounds}"


def _by_constant(dataset: LinkDataset, wording: Wording, rule: int, triple: list[int]) -> str:
    body, conclusion, hits, tries = dataset.rules.constants[dataset.rule_index.row[rule]].tolist()
    edges = dataset.edges

    def atom(run: int, subject: str) -> str:
        return wording.atom(wording.entity(int(edges.owner[run])), int(edges.relation[run]), subject)

    subject = (
        triple[0] if (edges.owner[conclusion], edges.relation[conclusion]) != (triple[0], triple[1]) else triple[2]
    )
    grounds = atom(body, wording.entity(subject))
    return f"{atom(conclusion, 'X')} <- {atom(body, 'X')}: {_record(hits, tries)}; here {grounds}"


def path_rules(dataset: LinkDataset, wording: Wording) -> list[dict[str, str | int | float]]:
    """The most confident first. `direction` is the end that a rule predicts, and its record is of that end."""
    table = dataset.rules.paths
    sure = confidence(table[:, 1], table[:, 2])
    return [
        {
            "relation": wording.relation(int(table[row, 0]) % wording.relations),
            "direction": "tail" if table[row, 0] < wording.relations else "head",
            "rule": wording.path_rule(table[row]),
            "hits": int(table[row, 1]),
            "tries": int(table[row, 2]),
            "confidence": float(sure[row]),
        }
        for row in np.argsort(-sure, kind="stable")
    ]


def constant_rules(dataset: LinkDataset) -> dict[str, np.ndarray]:
    """Columns of codes: an entity that answers (`if_entity`, `if_relation`) tends to answer (`entity`, `relation`).

    The relations may be reciprocals.
    """
    edges, (body, conclusion, hits, tries) = dataset.edges, dataset.rules.constants.T
    return {
        "entity": edges.owner[conclusion],
        "relation": edges.relation[conclusion],
        "if_entity": edges.owner[body],
        "if_relation": edges.relation[body],
        "hits": hits,
        "tries": tries,
        "confidence": confidence(hits, tries),
    }
