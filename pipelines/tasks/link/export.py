"""A link model as labelled tables."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from geoselect import LinkModel, LinkScorer
from geoselect.link.graph import both_directions
from geoselect.link.scorer import Embedded
from geoselect.pool import INNER
from geoselect.spaces import UNSEEN_BIAS
from pipelines.data.coding import distinct_rows
from pipelines.tasks.answering import COMBINED, GEOMETRY_NOTE, spaces_table, vectors
from pipelines.tasks.contract import Export
from pipelines.tasks.retrieval.coded import SPLITS, Coded

_CHOICES_AT_ONCE = 8192
_NOTE = """\
| File | One row for each | Columns |
|---|---|---|
| `entities.parquet` | entity | `entity`, `embedding`, `given_bias`, `answer_bias` |
| `relations.parquet` | relation and direction | `relation`, `direction`, `alpha`, `beta`, `angles`, `curvature` |
| `choices.parquet` | {chooser} | {keys}, `spaces` (those chosen), `weights` |
| `spaces.parquet` | space | `space`, `kind`, `start`, `stop`, `angles_start`, `angles_stop` |

`direction` is the end that a query asks for: `tail` for (g, r, ?) and `head` for (?, r, g).
`curvature` holds one signed value for each space.

{geometry}
To score the answer a to a query with the given entity g, take the relation's row for that direction, and in each
chosen space i, with its curvature and its coordinates of each vector:

    q     = rotate(exp0(embedding_g) (+) exp0(alpha), angles) (+) exp0(beta)
    s_i   = -d(q, exp0(embedding_a))^2
    score = {scale!r} * ({combined} + given_bias_g + answer_bias_a)

With n angles in a space, `rotate` turns each pair (u, v) = (x[j], x[j + n]) into
(u cos(angles[j]) - v sin(angles[j]), u sin(angles[j]) + v cos(angles[j])). An odd last coordinate stays.
"""
_COMPLEX_SPACE_NOTE = f"""
A space of kind `C` has no distance. Within its coordinates a vector holds the real parts of complex numbers, then their
imaginary parts. `beta`, `angles` and `curvature` are not used there, and `*` multiplies complex numbers one by one:

    q     = embedding_g * alpha
    s_i   = {INNER:g} * dot(q, embedding_a)

`dot` adds up the products of the real parts and those of the imaginary parts.
"""
_LOOPLESS_NOTE = f"""
`relations.parquet` also has `loopless`: whether training has no triple of the relation from an entity to itself.
If so, and a is g, add {UNSEEN_BIAS:g} to the score.
"""


def export_links(model: LinkScorer, data: Coded) -> Export:
    labels = {"entity": data.ids["entities"]}, _labelled(np.arange(2 * model.relations), data)
    tables = {
        name: pa.table(own | {column: vectors(x) if x.ndim > 1 else x for column, x in columns.items()})
        for name, own, columns in zip(("entities", "relations"), labels, model.columns(), strict=True)
    }
    more = _spaces(model, data) if isinstance(model, LinkModel) else Export({}, model.export_note())
    if isinstance(model, Embedded) and model.loopless.any():
        tables["relations"] = tables["relations"].append_column("loopless", pa.array(np.tile(model.loopless, 2)))
        more = Export(more.tables, more.note + _LOOPLESS_NOTE)
    return Export({**tables, **more.tables}, more.note)


def _spaces(model: LinkModel, data: Coded) -> Export:
    pool, directed = model.pool, np.arange(2 * model.relations)
    spaces = spaces_table(pool)
    spaces = spaces.append_column("angles_start", pa.array([plane.start for plane in pool.planes]))
    spaces = spaces.append_column("angles_stop", pa.array([plane.stop for plane in pool.planes]))

    by_query = model.gate is not None
    if by_query:
        asked = both_directions(data.joined(SPLITS), model.relations)[:, :2]
        given, directed = distinct_rows(asked, [model.entities, 2 * model.relations]).T
    else:
        given = np.zeros_like(directed)
    pieces = [slice(start, start + _CHOICES_AT_ONCE) for start in range(0, len(given), _CHOICES_AT_ONCE)]
    choices = {"entity": data.ids["entities"].take(given)} if by_query else {}
    choices |= _labelled(directed, data)
    for name, ask in (("spaces", model.chosen), ("weights", model.weights)):
        choices[name] = vectors(np.concatenate([ask(given[piece], directed[piece]) for piece in pieces]))

    note = _NOTE.format(
        chooser="query that the graph holds" if by_query else "relation and direction",
        keys="`entity`, " * by_query + "`relation`, `direction`",
        geometry=GEOMETRY_NOTE,
        scale=model.settings.scale,
        combined=COMBINED[model.settings.combine],
    )
    return Export({"choices": pa.table(choices), "spaces": spaces}, note + _COMPLEX_SPACE_NOTE * any(pool.inner))


def _labelled(directed: np.ndarray, data: Coded) -> dict[str, pa.Array]:
    reciprocal, relation = np.divmod(directed, len(data.ids["relations"]))
    return {"relation": data.ids["relations"].take(relation), "direction": pa.array(["tail", "head"]).take(reciprocal)}
