"""A ranking model as labelled tables."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from geoselect import RankModel
from geoselect.rank.baselines import Als, Ease
from geoselect.rank.gated import GatedRanker
from pipelines.tasks.answering import COMBINED, GEOMETRY_NOTE, spaces_table, vectors
from pipelines.tasks.coded import Coded
from pipelines.tasks.contract import Export

_POPULARITY_NOTE = """\
`items.parquet` gives each `item` its `count` of training users, which is its score for every user.
"""
_EASE_NOTE = """\
`items.parquet` gives each `item` its `count` of training users, and its `weights` on every item in the order of that
file's rows. `interactions.parquet` holds the training pairs of `user` and `item`. A user's scores are the sum of the
`weights` of their items.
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


def export_ranking(model: RankModel, data: Coded) -> Export:
    arrays = model.arrays()
    users, items = {"user": data.ids["users"]}, {"item": data.ids["items"], "count": data.seen("items")}
    if isinstance(model, Ease):
        train = data.splits["train"]
        pairs = pa.table({"user": users["user"].take(train[:, 0]), "item": data.ids["items"].take(train[:, 1])})
        items["weights"] = vectors(arrays["item_weights"])
        return Export({"items": pa.table(items), "interactions": pairs}, _EASE_NOTE)
    if isinstance(model, Als):
        users["embedding"], items["embedding"] = vectors(arrays["user_factors"]), vectors(arrays["item_factors"])
        return Export({"users": pa.table(users), "items": pa.table(items)}, _ALS_NOTE)
    if not isinstance(model, GatedRanker):
        return Export({"items": pa.table(items)}, _POPULARITY_NOTE)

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
