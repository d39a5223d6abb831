"""What shows only in all the rows if a table's columns were taken wrongly for heads, relations and tails."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.data.coding import TELLING_ROWS, counts_rows, mostly_among
from pipelines.data.reading import Source
from pipelines.data.reading.columns import by_name
from pipelines.data.reading.further import LABEL, FurtherColumns
from pipelines.data.reading.values import NUMBER, TIME
from pipelines.tasks.link.columns import readings
from pipelines.tasks.link.read_settings import GraphReadSettings

_FEWEST_RELATIONS = 5


def refuse_misreading(
    source: Source,
    settings: GraphReadSettings,
    ids: Mapping[str, pa.Array],
    uses: Mapping[str, np.ndarray],
    *,
    is_familiar: bool,
) -> None:
    """Of a table that `uses` each id so often in each column. One whose relations a run knows `is_familiar`."""
    part, rows = source.parts[0], int(uses["relation"].sum())
    heads, tails = (ids["entities"].filter(uses[end] > 0) for end in ("head", "tail"))
    shared = ids["entities"].filter((uses["head"] > 0) & (uses["tail"] > 0))
    _refuse_id_spaces(source, shared)
    if part.kind != "table" or is_familiar:
        return
    further = FurtherColumns(source, settings)
    is_unique = len(heads) == rows >= TELLING_ROWS and not settings.head_column
    if is_unique and source.unused and (part.by_position or counts_rows(heads, rows)):
        place = source.places["head"]
        cure = readings(further) if part.by_position else f"set head_column to the heads' column, or to {place + 1}"
        raise further.unclear(f"{source.called(place)} differs in every row, so it may name rows and not heads", cure)
    if settings.relation_column:
        return
    relations, place = ids["relations"].filter(uses["relation"] > 0), source.places["relation"]
    told = f"{source.called(place)} would give {len(relations):,} relations"
    keep = f"relation_column={place + 1} if they are the relations"
    if by_name([part.names[place]], [LABEL]) and further.has_flags(place):
        cure = f"set relation_column=absent label_column={place + 1} if it marks the false edges, or {keep}"
        raise further.unclear(f"{source.called(place)} says yes or no", cure)
    is_one_kind = 2 * len(shared) > len(heads) + len(tails) - len(shared)
    is_one_kind &= len(relations) < 0.8 * len(heads) or not mostly_among(relations, heads)
    is_doubtful = part.by_position and len(relations) >= _FEWEST_RELATIONS and not is_one_kind
    if is_doubtful and _are_misplaced(heads, relations, tails):
        orders = [
            f"{'head_column=1 tail_column=2 ' * part.named}relation_column=absent if this is an edge list with weights",
            "relation_column=3 tail_column=2 if the order is head, tail, relation",
            "relation_column=1 head_column=2 if it is relation, head, tail",
        ]
        is_weight = further.has_numbers(2) and len(tails) > len(relations)
        likeliest = 0 if is_weight or not further.may_hold_ids(2) else 1 + (len(tails) > len(heads))
        cure = f"set {', '.join(dict.fromkeys([orders[likeliest], *orders]))}, or {keep}"
        raise further.unclear(f"{told}, beside {len(heads):,} heads and {len(tails):,} tails", cure)
    if len(relations) >= max(2 * TELLING_ROWS, 0.9 * rows):
        cure = f"set relation_column to another column, relation_column=absent for an edge list, or {keep}"
        raise further.unclear(f"{told}, nearly one for each row, as the ids or weights of edges do", cure)


def _are_misplaced(heads: pa.Array, relations: pa.Array, tails: pa.Array) -> bool:
    """Relations are few and are no entities, and tails are no weights or dates."""
    are_numbers, have_fractions = (pc.match_substring_regex(tails, each) for each in (f"{NUMBER}|{TIME}", r"[.,]\d"))
    if pc.all(are_numbers).as_py() and (2 * len(relations) >= len(heads) or pc.any(have_fractions).as_py()):
        return True
    rivals = [ends for ends in (heads, tails) if 2 * len(relations) >= len(ends)]
    return len(relations) >= 1.5 * len(tails) or any(mostly_among(relations, ends) for ends in rivals)


def _refuse_id_spaces(source: Source, shared: pa.Array) -> None:
    """Neo4j's `:START_ID(Author)` and `:END_ID(Paper)` number two kinds of thing apart."""
    names = (source.parts[0].names[source.places[end]] for end in ("head", "tail"))
    spaces = [match[1] for name in names if (match := re.search(r"(?i):(?:START|END)_ID\((.+)\)", name))]
    if len(set(spaces)) == 2 and len(shared):
        raise UserError(
            f"{source.location.path}: the id spaces {spaces[0]} and {spaces[1]} share {len(shared):,} ids, such as "
            f"{shared[0].as_py()[:60]!r}; set head_prefix={spaces[0]}/ tail_prefix={spaces[1]}/ to keep them apart."
        )
