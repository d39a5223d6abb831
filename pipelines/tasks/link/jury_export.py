"""A link jury as labelled tables: its experts' own, and its rules."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa

from geoselect import Jury
from geoselect.retrieval.link.kernels.constants import DOUBT
from geoselect.retrieval.link.reasons import constant_rules, path_rules
from pipelines.tasks.contract import Export
from pipelines.tasks.link.export import export_links
from pipelines.tasks.link.facts import wording
from pipelines.tasks.retrieval.coded import Coded

_PATH_RULES = pa.schema(
    dict.fromkeys(("relation", "direction", "rule"), pa.string())
    | {"hits": pa.int64(), "tries": pa.int64(), "confidence": pa.float32()}
)
_NOTE = f"""\
This is a jury. A small network, its judge, orders a shortlist from the experts' scores, the rules and counts. The judge
is not exported: the jury's own scores and probabilities come from `geoswift predict`.

| File | One row for each | Columns |
|---|---|---|
| `experts.parquet` | expert, the best on validation data first | `expert`, `model`, `pool`, `seed`, `valid_mrr` |
| `path_rules.parquet` | path rule | `relation`, `direction`, `rule`, `hits`, `tries`, `confidence` |
| `constant_rules.parquet` | constant rule | `entity`, `relation`, `direction`, `if_entity`, `if_relation`, \
`if_direction`, `hits`, `tries`, `confidence` |

A rule was right `hits` times in `tries` on the training triples, or on a sample of them, and its `confidence` is
hits / (tries + {DOUBT:g}). The most confident come first. A path rule's `direction` is the end that it predicts.

A constant rule says that an X which answers the query of its `if_` columns tends to answer that of the other three.
With `direction` `tail` the query is (entity, relation, X), and with `head` it is (X, relation, entity).
"""


def export_jury(jury: Jury, data: Coded) -> Export:
    tables = {
        "experts": _experts(jury),
        "path_rules": pa.Table.from_pylist(path_rules(jury.dataset, wording(data.ids)), _PATH_RULES),
        "constant_rules": _constant_rules(jury, data),
    }
    notes = [_NOTE]
    for number, expert in enumerate(jury.experts, 1):
        own = export_links(expert, data)
        tables |= {f"expert{number}_{name}": table for name, table in own.tables.items()}
        note = re.sub(r"`(\w+\.parquet)`", rf"`expert{number}_\1`", own.note)
        notes.append(f"## Expert {number}: {expert.settings.title}\n\n{note}")
    return Export(tables, "\n".join(notes))


def _experts(jury: Jury) -> pa.Table:
    settings = [expert.settings for expert in jury.experts]
    mrr = [each.metrics["mrr"] for each in jury.validation()[1]] if len(jury.graph.valid) else [None] * len(settings)
    own = {name: [getattr(each, name) for each in settings] for name in ("model", "pool", "seed")}
    return pa.table({"expert": range(1, len(settings) + 1), **own, "valid_mrr": pa.array(mrr, pa.float64())})


def _constant_rules(jury: Jury, data: Coded) -> pa.Table:
    """Ids are dictionary columns, since there may be millions of rules."""
    codes = constant_rules(jury.dataset)
    order = np.argsort(-codes["confidence"], kind="stable")
    columns: dict[str, pa.Array] = {}
    for prefix in ("", "if_"):
        reciprocal, relation = np.divmod(codes[f"{prefix}relation"][order].astype(np.int32), jury.relations)
        parts = {
            "entity": (codes[f"{prefix}entity"][order].astype(np.int32), data.ids["entities"]),
            "relation": (relation, data.ids["relations"]),
            "direction": (reciprocal, pa.array(["tail", "head"])),
        }
        columns |= {prefix + name: pa.DictionaryArray.from_arrays(*pair) for name, pair in parts.items()}
    return pa.table(columns | {name: codes[name][order] for name in ("hits", "tries", "confidence")})
