"""The names that a triple's columns go by, and what shows in the result if they were taken wrongly."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from pipelines.data.coding import TELLING_ROWS, counts_rows, look_up
from pipelines.data.reading import Beside, Column, Source, look_alikes
from pipelines.tasks.link.settings import GraphSettings

_TRIPLES = ((":START_ID", ":TYPE", ":END_ID"), ("head", "relation", "tail"), ("subject", "predicate", "object"))
"""A table with all three names of one of these means them, whatever other columns it has."""
_ENDS = (("head entity", "tail entity"), ("subject", "object"), ("source", "target"), ("source", "destination"),
         ("src", "dst"), ("entity1", "entity2"), ("node1", "node2"))  # fmt: skip
_VAGUE_ENDS = (("from", "to"), ("start", "end"), ("x", "y"), ("h", "t"), ("s", "o"))
"""Times and coordinates are called so too."""
_RELATIONS = (":TYPE", "predicate", ("rel", "relationship", "relation type", "edge type", "metaedge"), "property",
              ("edge", "type", "label"), "r", "p")  # fmt: skip
_FEWEST_RELATIONS = 5


def _conventions(place: int) -> tuple[Beside, ...]:
    return tuple(Beside(names[place], names) for names in _TRIPLES)


def _end(name: str, side: int) -> Column:
    """A name beside its partner goes before one without, as `node1` with `node2` does before a lone `source`."""

    def paired(*pairs: tuple[str, str]) -> tuple[Beside, ...]:
        return tuple(Beside(pair[side], pair) for pair in pairs)

    heads, tails = zip(("head", "tail"), *_ENDS, strict=True)
    aliases: tuple[Beside | str | tuple[Beside | str, ...], ...] = (
        *paired((":START_ID", ":END_ID")),
        paired(*_ENDS),
        paired(*itertools.product(heads, tails)),
        *paired(*_VAGUE_ENDS),
        tuple(pair[side] for pair in _ENDS),
        *(pair[side] for pair in _VAGUE_ENDS),
    )
    return Column(name, aliases=aliases, preferred=_conventions(2 * side))


COLUMNS = (_end("head", 0), Column("relation", aliases=_RELATIONS, preferred=_conventions(1)), _end("tail", 1))


def doubts(
    source: Source,
    settings: GraphSettings,
    entities: pa.Array,
    relations: pa.Array,
    uses: Mapping[str, np.ndarray],
) -> list[str]:
    """Warnings on a table that `uses` each id so often in each column."""
    heads, tails, kinds = uses["head"] > 0, uses["tail"] > 0, uses["relation"]
    found = look_alikes(entities, "entities") + look_alikes(relations, "relations")
    if not (settings.head_prefix or settings.tail_prefix):
        found += _id_spaces(source, entities.filter(heads & tails))
    if source.parts[0].kind != "table":
        return found
    if not settings.head_column and source.unused and counts_rows(entities.filter(heads), int(kinds.sum())):
        place = source.places["head"]
        cure = "head_column=2 relation_column=3 tail_column=4" if place == 0 else "head_column"
        return [*found, f"The heads, in {source.called(place)}, look like row numbers; if they are, set {cure}."]
    if not settings.relation_column:
        found += _too_many_relations(source, heads, tails, look_up(relations, entities), kinds)
    return found


def _id_spaces(source: Source, shared: pa.Array) -> list[str]:
    """Neo4j's `:START_ID(Author)` and `:END_ID(Paper)` number two kinds of thing apart."""
    names = (source.parts[0].names[source.places[end]] for end in ("head", "tail"))
    spaces = [found[1] for name in names if (found := re.search(r"(?i):(?:START|END)_ID\((.+)\)", name))]
    if len(set(spaces)) < 2 or not len(shared):
        return []
    return [
        f"The id spaces {spaces[0]} and {spaces[1]} share {len(shared):,} ids, such as {shared[0].as_py()[:60]!r}, and "
        f"each was read as one entity; set head_prefix={spaces[0]}/ tail_prefix={spaces[1]}/ to keep them apart."
    ]


def _too_many_relations(
    source: Source, heads: np.ndarray, tails: np.ndarray, as_entity: np.ndarray, kinds: np.ndarray
) -> list[str]:
    """Relations are few, or else heads and tails are much the same things. `as_entity` is -1 for most relations."""
    used = np.flatnonzero(kinds)
    places, count = {name: place + 1 for name, place in source.places.items()}, len(used)
    told = f"There are {count:,} relations in {source.called(source.places['relation'])}"
    if count >= _FEWEST_RELATIONS and not source.parts[0].named and 2 * (heads & tails).sum() <= (heads | tails).sum():
        if count >= 1.5 * tails.sum():
            return [
                f"{told}, and only {tails.sum():,} tails; if the order is head, tail, relation, set "
                f"relation_column={places['tail']} tail_column={places['relation']}."
            ]
        also_tails = tails[as_entity[used][as_entity[used] >= 0]].sum()
        if count >= 1.5 * heads.sum() and 2 * also_tails > count:
            return [
                f"{told}, and only {heads.sum():,} heads; if the order is relation, head, tail, set "
                f"relation_column={places['head']} head_column={places['relation']}."
            ]
    if count >= 2 * TELLING_ROWS and count >= 0.9 * kinds.sum():
        return [f"{told}, nearly one for each row; if those are ids or weights of edges, set relation_column."]
    return []
