"""Reading and checking a file of link queries."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.data.coding import look_up
from pipelines.tasks.coded import Coded, counted
from pipelines.tasks.contract import Request
from pipelines.tasks.link.data import SCHEMA, open_triples
from pipelines.tasks.link.settings import TripleSettings

BLANK = "?"


def read_queries(request: Request, data: Coded, trained: TripleSettings) -> tuple[pa.Table, list[str]]:
    """Rows of `query` and the three codes, with -1 for the one that is asked for; and warnings."""
    if request.queries is None:
        raise UserError("A link model needs QUERIES: a file of triples with ? for the head, the relation or the tail.")
    source = open_triples(request.queries, request.settings(TripleSettings), trained=trained)
    asked = source.read()
    codes = {name: look_up(asked[name], data.ids[vocabulary]) for name, vocabulary in SCHEMA.items()}
    for name, found in codes.items():
        blank = pc.equal(asked[name], BLANK).to_numpy()
        if len(unknown := np.flatnonzero((found < 0) & ~blank)):
            raise UserError(
                f"{request.queries.path}, query {unknown[0]} (from 0): the {name} "
                f"{asked[name][int(unknown[0])].as_py()[:60]!r} is not in the graph "
                f"({counted(len(unknown), 'such query', 'such queries')}); spell it as in the training data, "
                "or write ? for what is asked."
            )
        # In a graph with a relation named ?, a query means that relation.
        found[blank & (name != "relation")] = -1
    if len(vague := np.flatnonzero(np.sum([found < 0 for found in codes.values()], 0) > 1)):
        which = "both ends" if codes["relation"][vague[0]] >= 0 else "the relation and an end"
        raise UserError(f"{request.queries.path}, query {vague[0]} (from 0): {which} are ?; give one of them.")
    return pa.table({"query": np.arange(len(asked)), **codes}), source.warnings
