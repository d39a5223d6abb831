"""Reading and checking link queries, the triples that are given with them, and their allow and deny lists."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.base.progress import counted
from pipelines.base.storage import Location
from pipelines.data.reading import Column
from pipelines.data.reading.further import holding
from pipelines.data.vocabulary import Vocabulary
from pipelines.tasks.answering import side_reading
from pipelines.tasks.bounds import LISTED, read_list
from pipelines.tasks.contract import Request
from pipelines.tasks.link.data import SCHEMA
from pipelines.tasks.link.read_settings import TripleSettings
from pipelines.tasks.link.reading import open_facts, open_triples

BLANK = "?"
UNKNOWN = -2
_QUERY = Column("query", setting="")
_OWNER = Column("query", setting="", required=False, blank=True, position=10**6)


def read_queries(
    request: Request, ids: Mapping[str, Vocabulary], trained: TripleSettings
) -> tuple[pa.Table, np.ndarray, list[str]]:
    """The queries as written; their codes [n, 3], with -1 for the one that is asked for; and warnings."""
    if request.queries is None:
        raise UserError("A link model needs QUERIES: a file of triples with ? for the head, the relation or the tail.")
    source = open_triples(request.queries, request.settings(TripleSettings), trained=trained)
    asked = source.read()
    codes = np.stack([ids[vocabulary].codes(asked[name]) for name, vocabulary in SCHEMA.items()], 1)
    for name, found in zip(SCHEMA, codes.T, strict=True):
        blank = pc.equal(asked[name], BLANK).to_numpy()
        found[(found < 0) & ~blank] = UNKNOWN
        # In a graph with a relation named ?, a query means that relation.
        found[blank & (name != "relation")] = -1
    if len(vague := np.flatnonzero((codes == -1).sum(1) > 1)):
        which = "both ends" if codes[vague[0], 1] != -1 else "the relation and an end"
        raise UserError(f"{request.queries.path}, query {vague[0]} (from 0): {which} are ?; give one of them.")
    return asked, codes, source.warnings


def known_queries(asked: pa.Table, codes: np.ndarray, request: Request) -> tuple[pa.Table, list[str]]:
    """Rows of `query` and the three codes, of the queries without an `UNKNOWN`; and a note on the others."""
    assert request.queries is not None
    unknown, notes = (codes == UNKNOWN).any(1), []
    if unknown.any():
        row = int(unknown.argmax())
        name = list(SCHEMA)[int(codes[row].argmin())]
        found = (
            f"{request.queries.path}, query {row} (from 0): the {name} {asked[name][row].as_py()[:60]!r} is not in the "
            f"graph ({counted(int(unknown.sum()), 'such query', 'such queries')})"
        )
        if not request.skip_unknown:
            raise UserError(
                f"{found}; spell it as in the training data, write ? for what is asked, "
                f"or add {'--given with its triples or ' * (name != 'relation')}--skip-unknown."
            )
        notes.append(f"{found}; they get no rows.")
    kept = np.flatnonzero(~unknown)
    return pa.table({"query": kept, **dict(zip(SCHEMA, codes[kept].T, strict=True))}), notes


def read_given(
    file: Location, request: Request, ids: Mapping[str, Vocabulary], trained: TripleSettings
) -> tuple[Vocabulary, np.ndarray, np.ndarray, list[str]]:
    """The entities with the new ones; the triples' codes; the query that each is for, or -1 for all; and warnings."""
    shared = {"encoding", "tidy_ids", *(name for name in TripleSettings.model_fields if "_column" in name)}
    reading = TripleSettings(**request.settings(TripleSettings).model_dump(include=shared, exclude_unset=True))
    source = open_facts(file, reading, trained, [_OWNER])
    blocks, notes = [block for part in source.parts for block in part.blocks()], source.warnings
    table = pa.concat_tables(blocks) if blocks else pa.table(dict.fromkeys(SCHEMA, pa.array([], pa.string())))
    table, false = holding(table)
    notes += [f"{file.path}: left out {counted(len(false), 'triple')} marked as false."] * bool(len(false))
    if any(pc.any(pc.equal(table[end], BLANK)).as_py() for end in ("head", "tail")):
        raise UserError(f"{file.path} has a ? for an entity; give whole triples there, and the questions as QUERIES.")
    if (unknown := ids["relations"].codes(table["relation"]) < 0).any():
        found = (
            f"{file.path}: the relation {table['relation'][int(unknown.argmax())].as_py()[:60]!r} is not in the graph "
            f"({counted(int(unknown.sum()), 'such triple')})"
        )
        if not request.skip_unknown:
            raise UserError(f"{found}; spell it as in the training data, add --skip-unknown, or train with it.")
        table, notes = table.filter(~unknown), [*notes, f"{found}; they are left out."]
    owners = np.full(len(table), -1)
    if "query" in table.column_names:
        if not pc.all(pc.match_substring_regex(table["query"], r"^\d{1,18}$"), min_count=0).as_py():
            raise UserError(f"{file.path}: its column query must hold rows of QUERIES, from 0, or be empty for all.")
        owners = table["query"].cast(pa.int64()).fill_null(-1).to_numpy()
    entities = ids["entities"].extended(pa.chunked_array([*table["head"].chunks, *table["tail"].chunks], pa.string()))
    longer = {**ids, "entities": entities}
    return entities, np.stack([longer[own].codes(table[name]) for name, own in SCHEMA.items()], 1), owners, notes


def read_entities(
    file: Location, request: Request, ids: Mapping[str, Vocabulary]
) -> tuple[Sequence[str] | pa.Table, Sequence[str]]:
    """An allow or deny list. Triples are refused: their heads would pass for the list."""
    try:
        relations = open_triples(file, TripleSettings(encoding=side_reading(request).encoding)).read()["relation"]
    except UserError:
        relations = pa.array([], pa.string())
    if 2 * (ids["relations"].codes(relations) >= 0).sum() > len(relations):
        raise UserError(
            f"{file.path} holds triples; list entities, or give the columns query and entity. "
            "Triples that are known go in --given."
        )
    return read_list(file, request, _QUERY, LISTED, ids["entities"].ids)
