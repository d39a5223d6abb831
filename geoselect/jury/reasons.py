"""A jury's rules and reasons in words."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from geoselect.jury.bench import pieces
from geoselect.jury.evidence import Witness
from geoselect.jury.kernels.hearing import FAMILY
from geoselect.jury.link import Jury
from geoselect.jury.rules import confidence, steps_of
from geoselect.link.graph import checked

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


def explain(
    jury: Jury, triples: ArrayLike, wording: Wording | None = None, for_head: ArrayLike | None = None
) -> list[str]:
    """For each triple [n, 3], the strongest evidence in a line: its most confident rule, or else the expert.

    `for_head` [n] says which were asked from their tail, which an expert's rank depends on.
    """
    witness, facts = jury._witness, checked("triples", triples, jury.entities, jury.relations)
    wording, turned = wording or Wording(jury.relations), facts[:, ::-1] + [0, jury.relations, 0]
    asked = jury._assessor.turned(facts) if for_head is None else np.where(np.asarray(for_head)[:, None], turned, facts)
    lines = ["Training holds this triple." if held else "" for held in witness.holds(facts)]
    heard = [witness.of(each, each[:, 2:]) for each in (facts, turned)]
    sure = np.hstack([each.evidence[:, 0, : 3 * FAMILY : FAMILY] for each in heard])
    for row in np.flatnonzero(sure.max(1, initial=0) >= _TELLING).tolist():
        way, family = divmod(int(sure[row].argmax()), 3)
        rule, triple = heard[way].rules[row, 0, family], (facts, turned)[way][row].tolist()
        lines[row] = lines[row] or (_by_constant if family else _by_path)(witness, wording, rule, triple)
    rest = [row for row, line in enumerate(lines) if not line]
    for row, line in zip(rest, _by_expert(jury, wording, asked[rest]), strict=True):
        lines[row] = line
    return lines


def _record(hits: int, tries: int) -> str:
    return f"right {hits:,} times in {tries:,}"


def _by_path(witness: Witness, wording: Wording, rule: int, triple: list[int]) -> str:
    own, reached = witness.rules.paths[rule], {triple[0]: [triple[0]]}
    for step in steps_of(own):
        before, reached = reached, {}
        for path in before.values():
            for other in witness.answers(path[-1], step).tolist():
                if other not in path:
                    reached.setdefault(other, [*path, other])
    grounds = wording.chain(steps_of(own), [wording.entity(entity) for entity in reached[triple[2]]])
    return f"{wording.path_rule(own)}: {_record(*own[1:3])}; here {grounds}"


def _by_constant(witness: Witness, wording: Wording, rule: int, triple: list[int]) -> str:
    body, conclusion, hits, tries = witness.rules.constants[witness.book.row[rule]].tolist()
    edges = witness.edges

    def atom(run: int, subject: str) -> str:
        return wording.atom(wording.entity(int(edges.owner[run])), int(edges.relation[run]), subject)

    subject = (
        triple[0] if (edges.owner[conclusion], edges.relation[conclusion]) != (triple[0], triple[1]) else triple[2]
    )
    grounds = atom(body, wording.entity(subject))
    return f"{atom(conclusion, 'X')} <- {atom(body, 'X')}: {_record(hits, tries)}; here {grounds}"


def _by_expert(jury: Jury, wording: Wording, asked: np.ndarray) -> Iterator[str]:
    witness = jury._witness
    for piece in pieces(len(asked), jury.entities):
        some, ranks = asked[piece], []
        distinct, places = np.unique(some[:, :2], axis=0, return_inverse=True)
        for expert in jury.experts:
            rows = jury._bench.new_scores(expert, distinct).numpy()
            ranks.append(
                [
                    1 + np.count_nonzero(rows[at] > rows[at, own])
                    for at, own in zip(places.ravel(), some[:, 2], strict=True)
                ]
            )
        back = witness.reciprocal[some[:, 1]]
        # Worth saying where an entity has this relation about once, so that one which lacks it is likely.
        vacant = (witness.count(some[:, 2], back) == 0) & (witness.triples[back] < 1.2 * witness.askers[back])
        for own, answer, step, lacking in zip(
            np.transpose(ranks), some[:, 2].tolist(), back.tolist(), vacant, strict=True
        ):
            line = f"{jury.experts[own.argmin()].settings._title} ranks it number {own.min():,} of the new answers"
            yield line + f"; training has no {wording.atom(wording.entity(answer), step, '?')} yet" * bool(lacking)


def path_rules(jury: Jury, wording: Wording) -> list[dict[str, str | int | float]]:
    """The most confident first. `direction` is the end that a rule predicts, and its record is of that end."""
    table = jury._witness.rules.paths
    sure = confidence(table[:, 1], table[:, 2])
    return [
        {
            "relation": wording.relation(int(table[row, 0]) % jury.relations),
            "direction": "tail" if table[row, 0] < jury.relations else "head",
            "rule": wording.path_rule(table[row]),
            "hits": int(table[row, 1]),
            "tries": int(table[row, 2]),
            "confidence": float(sure[row]),
        }
        for row in np.argsort(-sure, kind="stable")
    ]


def constant_rules(jury: Jury) -> dict[str, np.ndarray]:
    """Columns of codes: an entity that answers (`if_entity`, `if_relation`) tends to answer (`entity`, `relation`).

    The relations may be reciprocals.
    """
    edges, (body, conclusion, hits, tries) = jury._witness.edges, jury._witness.rules.constants.T
    return {
        "entity": edges.owner[conclusion],
        "relation": edges.relation[conclusion],
        "if_entity": edges.owner[body],
        "if_relation": edges.relation[body],
        "hits": hits,
        "tries": tries,
        "confidence": confidence(hits, tries),
    }
