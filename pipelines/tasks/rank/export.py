"""A ranking model as labelled tables."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa

from geoselect import RankJury, RankModel
from geoselect.rank.gated import GatedRanker
from geoselect.rank.model import Tables
from pipelines.tasks.answering import COMBINED, GEOMETRY_NOTE, spaces_table, vectors
from pipelines.tasks.contract import Export
from pipelines.tasks.retrieval.coded import Coded

_JURY_NOTE = """\
A jury's own scores come from its judge, so take them from `predict`. `experts.parquet` gives each `expert` its `model`,
`seed` and `valid_map`, and each expert's tables follow.
"""
_GATED_NOTE = """\
| File | One row for each | Columns |
|---|---|---|
| `users.parquet` | user | `user`, `embedding`, {user_columns} |
| `items.parquet` | item | `item`, `count` (of training users), `embedding`, `bias`{item_columns} |
| `spaces.parquet` | space | `space`, `kind`, `start`, `stop`, `curvature` |

{geometry}
{choosing} In each chosen space i, with its curvature and its coordinates of
the user's embedding u and the item's embedding v:

    s_i   = {similarity}
    score = {scale!r} * ({combined} + bias)
"""
_CODED = {"user": "users", "item": "items", "neighbour": "items"}
_BY_USER = "A user's `spaces` are chosen for every item, with their `weights`."
_BY_PAIR = """\
The gate chooses for each pair: add the user's `logits` to the item's, take the {k} largest as the chosen spaces, and
their softmax as `weights`."""


def _of_jury(jury: RankJury, data: Coded) -> Export:
    listed = {name: [getattr(expert.settings, name) for expert in jury.experts] for name in ("model", "seed")}
    maps = (
        [each.metrics["map"] for each in jury.validation()[1]]
        if len(data.splits["valid"])
        else [None] * len(jury.experts)
    )
    tables = {
        "experts": pa.table({"expert": range(1, len(maps) + 1), **listed, "valid_map": pa.array(maps, pa.float64())})
    }
    notes = [_JURY_NOTE]
    for number, expert in enumerate(jury.experts, 1):
        own = export_ranking(expert, data)
        tables |= {f"expert{number}_{name}": table for name, table in own.tables.items()}
        note = re.sub(r"`(\w+\.parquet)`", rf"`expert{number}_\1`", own.note)
        notes.append(f"## Expert {number}: {expert.settings.title}\n\n{note}")
    return Export(tables, "\n".join(notes))


def export_ranking(model: RankModel, data: Coded) -> Export:
    if isinstance(model, RankJury):
        return _of_jury(model, data)
    tables, note = _of_spaces(model) if isinstance(model, GatedRanker) else model.exported()
    labels = {"users": {"user": data.ids["users"]}, "items": {"item": data.ids["items"], "count": data.seen("items")}}

    def column(name: str, x: np.ndarray) -> pa.Array:
        return data.ids[_CODED[name]].take(x) if name in _CODED else vectors(x) if x.ndim > 1 else pa.array(x)

    labelled = {
        table: pa.table(labels.get(table, {}) | {name: column(name, x) for name, x in columns.items()})
        for table, columns in (tables | {"items": tables.get("items", {})}).items()
    }
    if isinstance(model, GatedRanker):
        labelled["spaces"] = spaces_table(model.pool).append_column("curvature", pa.array(model.curvatures()))
    return Export(labelled, note)


def _of_spaces(model: GatedRanker) -> tuple[Tables, str]:
    settings, arrays, (u, v) = model.settings, model.arrays(), model.tangents()
    users, items = {"embedding": u}, {"embedding": v, "bias": arrays["item_biases"][:, 0]}
    if by_pair := model.gate is not None:
        of_user, of_item = np.hsplit(arrays["gate.clean.weight"], 2)
        users["logits"], items["logits"] = u @ of_user.T + arrays["gate.clean.bias"], v @ of_item.T
    else:
        users["spaces"], users["weights"] = model.choice(np.arange(model.users))
    return {"users": users, "items": items}, _GATED_NOTE.format(
        user_columns="`logits`" if by_pair else "`spaces` (those chosen), `weights`",
        item_columns=", `logits`" * by_pair,
        geometry=GEOMETRY_NOTE,
        choosing=_BY_PAIR.format(k=settings.k) if by_pair else _BY_USER,
        similarity="<u, v>" if settings.similarity == "dot" else "-d(exp0(u), exp0(v))^2",
        scale=settings.scale,
        combined=COMBINED[settings.combine],
    )
