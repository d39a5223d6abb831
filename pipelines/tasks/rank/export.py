"""A ranking model as labelled tables."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import scipy.sparse

from geoselect import RankJury, RankModel
from geoselect.own import rows_of
from geoselect.rank.baselines import Als, Ease
from geoselect.rank.gated import GatedRanker
from geoselect.rank.graph_filter import GraphFilter
from geoselect.rank.hops import normalised
from geoselect.rank.neighbours import Neighbourly
from geoselect.rank.own import OwnRanker
from pipelines.tasks.answering import COMBINED, GEOMETRY_NOTE, OWN_NOTE, spaces_table, vectors
from pipelines.tasks.coded import Coded
from pipelines.tasks.contract import Export

_JURY_NOTE = """\
A jury's own scores come from its judge, so take them from `predict`. `experts.parquet` gives each `expert` its `model`,
`seed` and `valid_map`, and each expert's tables follow.
"""
_POPULARITY_NOTE = """\
`items.parquet` gives each `item` its `count` of training users, and its `score` for every user.
"""
_EASE_NOTE = """\
`items.parquet` gives each `item` its `count` of training users, and its `weights` on every item in the order of that
file's rows. `interactions.parquet` holds the training pairs of `user` and `item`, with their `strength`. A user's
scores are the sum of `strength` times `weights` over their items.
"""
_NEIGHBOURS_NOTE = """\
`items.parquet` gives each `item` its `count` of training users. `interactions.parquet` holds the training pairs of
`user` and `item`, with their `strength`. `weights.parquet` gives an `item` its `weight` on a `neighbour`. A user's
score for a neighbour is the sum of `strength` times `weight` over their items.
"""
_FILTER_NOTE = """\
`interactions.parquet` holds the training pairs of `user` and `item`: their `strength` is the matrix X, and
`normalised` is R. `items.parquet` gives each `item` its `count` of training users, its row `vector` of V, and the
factors `before` and `after`. `components.parquet` gives each column of V its `gain`.

    scores = X diag(before) (R^T R + V diag(gain) V^T) diag(after)
"""
_ALS_NOTE = """\
`users.parquet` gives each `user` an `embedding`. `items.parquet` gives each `item` its `count` of training users, and
an `embedding`. A score is the dot product of the two embeddings.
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
_BY_USER = "A user's `spaces` are chosen for every item, with their `weights`."
_BY_PAIR = """\
The gate chooses for each pair: add the user's `logits` to the item's, take the {k} largest as the chosen spaces, and
their softmax as `weights`."""


def _interactions(x: scipy.sparse.csr_array, data: Coded) -> pa.Table:
    users, items = x.tocoo().coords
    return pa.table({"user": data.ids["users"].take(users), "item": data.ids["items"].take(items), "strength": x.data})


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
        notes.append(f"## Expert {number}: {expert.settings._title}\n\n{note}")
    return Export(tables, "\n".join(notes))


def export_ranking(model: RankModel, data: Coded) -> Export:
    if isinstance(model, RankJury):
        return _of_jury(model, data)
    arrays = model.arrays()
    users, items = {"user": data.ids["users"]}, {"item": data.ids["items"], "count": data.seen("items")}
    if isinstance(model, Ease):
        items["weights"] = vectors(arrays["item_weights"])
        return Export({"items": pa.table(items), "interactions": _interactions(model._matrix, data)}, _EASE_NOTE)
    if isinstance(model, Neighbourly):
        w, ids = model.item_weights.tocoo(), data.ids["items"]
        weights = pa.table({"item": ids.take(w.row), "neighbour": ids.take(w.col), "weight": w.data})
        tables = {"items": pa.table(items), "interactions": _interactions(model._matrix, data), "weights": weights}
        return Export(tables, _NEIGHBOURS_NOTE)
    if isinstance(model, GraphFilter):
        items |= {"vector": vectors(arrays["vectors"]), **dict(zip(("before", "after"), model.sides(), strict=True))}
        pairs = _interactions(model._matrix, data).append_column("normalised", [normalised(model._matrix).data])
        gains = pa.table({"gain": arrays["gains"]})
        return Export({"items": pa.table(items), "interactions": pairs, "components": gains}, _FILTER_NOTE)
    if isinstance(model, Als):
        users["embedding"], items["embedding"] = vectors(arrays["user_factors"]), vectors(arrays["item_factors"])
        return Export({"users": pa.table(users), "items": pa.table(items)}, _ALS_NOTE)
    if isinstance(model, OwnRanker):
        for table, count in ((users, model.users), (items, model.items)):
            table |= {f"module.{name}": vectors(rows) for name, rows in rows_of(model.module, count).items()}
        note = OWN_NOTE.format(name=model.settings.model, tables="`users.parquet` and `items.parquet`")
        return Export({"users": pa.table(users), "items": pa.table(items)}, note)
    if not isinstance(model, GatedRanker):
        return Export({"items": pa.table(items | {"score": arrays["counts"]})}, _POPULARITY_NOTE)

    settings, (u, v) = model.settings, model.tangents()
    users["embedding"] = vectors(u)
    items |= {"embedding": vectors(v), "bias": arrays["item_biases"][:, 0]}
    by_pair = model.gate is not None
    if by_pair:
        of_user, of_item = np.hsplit(arrays["gate.clean.weight"], 2)
        users["logits"] = vectors(u @ of_user.T + arrays["gate.clean.bias"])
        items["logits"] = vectors(v @ of_item.T)
    else:
        users["spaces"], users["weights"] = map(vectors, model.choice(np.arange(model.users)))
    note = _GATED_NOTE.format(
        user_columns="`logits`" if by_pair else "`spaces` (those chosen), `weights`",
        item_columns=", `logits`" * by_pair,
        geometry=GEOMETRY_NOTE,
        choosing=_BY_PAIR.format(k=settings.k) if by_pair else _BY_USER,
        similarity="<u, v>" if settings.similarity == "dot" else "-d(exp0(u), exp0(v))^2",
        scale=settings.scale,
        combined=COMBINED[settings.combine],
    )
    spaces = spaces_table(model.pool).append_column("curvature", pa.array(model.curvatures()))
    return Export({"users": pa.table(users), "items": pa.table(items), "spaces": spaces}, note)
