"""Coded knowledge graphs."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from geoselect.content import Content, check_rows
from geoselect.errors import InputError
from geoselect.ranking import Known
from geoselect.spaces import codes
from geoselect.spec import GraphSize
from geoselect.tables import mapped


def checked(name: str, triples: ArrayLike, entities: int, relations: int) -> np.ndarray:
    """`triples` as int64 [n, 3], refused unless every code exists."""
    array = np.asarray(triples)
    if array.size == 0:
        return np.empty((0, 3), np.int64)
    if array.ndim != 2 or array.shape[1] != 3:
        raise InputError(f"{name} has shape {array.shape}: give one row of head, relation and tail for each triple")
    for piece in mapped.in_pieces(array):
        codes(f"the relations of {name}", piece[:, 1], relations)
        codes(f"the entities of {name}", piece[:, ::2], entities)
    return array if array.dtype == np.int64 else mapped.joined([array])


def both_directions(triples: np.ndarray, relations: int) -> np.ndarray:
    """The triples, then their reciprocals (t, r + relations, h): a relation's heads are its reciprocal's tails."""
    both = np.concatenate([triples, triples[:, ::-1]], dtype=np.int64)
    both[len(triples) :, 1] += relations
    return both


def query_keys(queries: np.ndarray, relations: int) -> np.ndarray:
    """One number for each row's (entity, relation or reciprocal)."""
    return queries[:, 0] * (2 * relations) + queries[:, 1]


def touching(triples: np.ndarray, codes: np.ndarray, entities: int) -> np.ndarray:
    """The triples with one of these entities at an end: all that can answer a query about them."""
    asked = np.zeros(entities, bool)
    asked[codes] = True
    return np.concatenate([piece[asked[piece[:, 0]] | asked[piece[:, 2]]] for piece in mapped.in_pieces(triples)])


def answering(triples: np.ndarray, asked: np.ndarray, entities: int, relations: int) -> np.ndarray:
    """The triples that answer a query for either end of an `asked` one."""
    keys, found = query_keys(both_directions(asked, relations), relations), []
    for piece in mapped.in_pieces(triples):
        near = touching(piece, asked[:, ::2], entities)
        found.append(near[np.isin(query_keys(both_directions(near, relations), relations), keys).reshape(2, -1).any(0)])
    return np.concatenate(found)


def loopless(triples: np.ndarray, relations: int) -> np.ndarray:
    """For each relation, whether no triple joins an entity to itself under it."""
    loops = [piece[piece[:, 0] == piece[:, 2], 1] for piece in mapped.in_pieces(triples)]
    return np.bincount(np.concatenate(loops), minlength=relations) == 0


def known_answers(triples: np.ndarray, relations: int) -> Known:
    """The answers that the triples give to queries in either direction."""
    directed = both_directions(triples, relations)
    return Known(query_keys(directed, relations), directed[:, 2])


@dataclass(frozen=True)
class Graph:
    """Triples [n, 3] of head, relation and tail, coded from 0. It holds no test triples, so they can steer nothing."""

    entities: int
    relations: int
    train: np.ndarray
    valid: np.ndarray
    """May be empty: training then runs all its epochs and keeps the last."""
    types: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int64))
    """Rows of an entity and one of its types, coded from 0, as evidence for a jury."""
    mirrors_together: bool = False
    """Whether `valid` was drawn so that it holds no training triple's mirror: the same fact the other way round."""
    content: Content | None = None
    relation_content: Content | None = None
    """What side tables say of the entities, and of the relations."""

    def __post_init__(self) -> None:
        check_rows("content", self.content, self.entities)
        check_rows("relation_content", self.relation_content, self.relations)
        for name in ("train", "valid"):
            object.__setattr__(self, name, checked(name, getattr(self, name), self.entities, self.relations))
        types = codes("types", self.types, 2**31)
        if types.size and (types.ndim != 2 or types.shape[1] != 2 or types[:, 0].max() >= self.entities):
            raise InputError("types must have rows of one of the graph's entities and a type")
        object.__setattr__(self, "types", types.reshape(-1, 2))
        if len(self.train) == 0:
            raise InputError("train is empty: give at least one triple")

    @property
    def size(self) -> GraphSize:
        return GraphSize(int(np.count_nonzero(self.degrees())), len(self.train))

    def degrees(self) -> np.ndarray:
        return mapped.occurrences(self.train, (0, 2), self.entities)
