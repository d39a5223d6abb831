"""The names that a triple's columns go by, and which of a table's further columns are which."""

from __future__ import annotations

import itertools
from dataclasses import replace

from pipelines.data.reading import Beside, Column, Source
from pipelines.data.reading.further import LABEL, NEGATION, FurtherColumns, type_column
from pipelines.data.reading.qualifiers import REVERSING_WORDS, find_qualifiers, refusal
from pipelines.tasks.link.read_settings import TripleSettings

_TRIPLES = ((":START_ID", ":TYPE", ":END_ID"), ("head", "relation", "tail"), ("subject", "predicate", "object"))
"""A table with all three names of one of these means them, whatever other columns it has."""
_ENDS = (("head entity", "tail entity"), ("subject", "object"), ("source", "target"), ("source", "destination"),
         ("src", "dst"), ("subj", "obj"), ("entity1", "entity2"), ("node1", "node2"))  # fmt: skip
_VAGUE_ENDS = (("from", "to"), ("start", "end"), ("x", "y"), ("h", "t"), ("s", "o"))
"""Times and coordinates are called so too."""
_RELATIONS = (":TYPE", "predicate", ("rel", "pred", "relationship", "relation type", "edge type", "metaedge"),
              "property", ("edge", "type", "label"), "r", "p")  # fmt: skip
_LABEL = replace(LABEL, aliases=(("true", "is true", "truth", "correct", "is correct", "valid", "is valid", "holds"),))
_NEGATION = replace(NEGATION, aliases=(("negated", "is negated", "negative", "is negative", "false", "is false"),))
EDGE_LIST = "or relation_column=absent for an edge list"
_STANDING = Column("status", aliases=(("label", "negation", "negated", "polarity", "sign", "qualifier"),))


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


def with_further_columns(source: Source, settings: TripleSettings, trained: TripleSettings | None) -> Source:
    """With its labels and its ids' types. Refuses a table that has two readings."""
    further = FurtherColumns(source, settings)
    types = further.type_columns(("head", "tail"))
    for end in ("head", "tail"):
        column = type_column(end).chosen(settings)
        further.take(column, [types[end]] if end in types and getattr(trained, column.option, None) else ())
    label, negation = _LABEL.chosen(settings, trained), _NEGATION.chosen(settings, trained)
    has_label = further.take_labels(label, negation, position=3 if "relation" in source.places else 2)
    if further.by_position:
        _refuse_misfits(further)
    standings = further.named(_STANDING)
    if has_label:
        further.free = standings + further.worded(REVERSING_WORDS)
    if qualifiers := find_qualifiers(further, standings, list(types.values())):
        raise refusal(further, list(qualifiers))
    return further.source


def _refuse_misfits(further: FurtherColumns) -> None:
    """By position a row is a head, a relation and a tail, and perhaps a label, a time or a weight."""
    filled = [place for place in further.free if further.distinct(place)]
    misfits = [at for at in filled if not (further.has_numbers(at) or further.has_times(at) or further.has_flags(at))]
    misfits += [place for place in filled if further.distinct(place) > 1][2:]
    if "relation" in further.taken:
        misfits += [0] * bool(further.source.unused and (further.has_times(0) or further.has_fractions(0)))
        misfits += [1] * (further.has_times(1) or further.has_decimals(1))
    if misfits:
        problem = f"{further.source.called(misfits[0])} does not fit the order head, relation, tail, label or time"
        raise further.unclear(f"no header says what the columns are, and {problem}", readings(further))


def readings(further: FurtherColumns) -> str:
    """The settings for the likeliest readings of a table without a header, and for the one by position."""
    ids = [place for place in range(len(further.source.parts[0].names)) if further.may_hold_ids(place)]
    orders = []
    for relation in sorted(ids[:3], key=further.distinct)[:2] if len(ids) > 2 else ():
        head, tail = (place for place in ids[:3] if place != relation)
        orders.append((head, relation, tail))
    orders.append((0, 1, 2))
    picks = ("head_column={} relation_column={} tail_column={}".format(*(at + 1 for at in order)) for order in orders)
    return f"set {' or '.join(dict.fromkeys(picks))} or the columns where they are, {EDGE_LIST}"
