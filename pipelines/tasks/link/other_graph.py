"""Another graph, under a run's relations."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow as pa

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.progress import counted
from pipelines.base.storage import Location
from pipelines.data.coding import distinct_rows, look_up
from pipelines.tasks.link.data import code_graph
from pipelines.tasks.link.reading import open_splits
from pipelines.tasks.link.settings import GraphSettings
from pipelines.tasks.retrieval.coded import Coded


def read_graph(folder: Location, split: str, relations: pa.Array, trained: GraphSettings) -> tuple[Coded, list[str]]:
    """The graph and its warnings. Triples of other relations are refused where they are asked, and else left out."""
    settings = GraphSettings(valid_share=0, test_share=0, encoding=trained.encoding)
    sources = open_splits(folder, settings)
    if not {"train", split} <= sources.keys():
        raise UserError(
            f"{storage.show(folder)} needs a train file, which is given, and a {split} file, which is asked."
        )
    graph, summary = code_graph(sources, settings)
    codes, notes = look_up(graph.ids["relations"], relations), list(summary.warnings)
    other = replace(graph, ids={**graph.ids, "relations": relations}, splits={})
    splits = {}
    for name, rows in graph.splits.items():
        if (new := codes[rows[:, 1]] < 0).any():
            example = graph.ids["relations"][int(rows[new][0, 1])].as_py()[:60]
            found = f"{counted(int(new.sum()), f'{name} triple has', f'{name} triples have')} a new relation"
            if name == split or new.all():
                raise UserError(f"{storage.show(folder)}: {found}, such as {example!r}; keep to the run's relations.")
            notes.append(f"{found}, such as {example!r}, and were left out.")
        splits[name] = distinct_rows(np.stack([rows[:, 0], codes[rows[:, 1]], rows[:, 2]], 1)[~new], other.sizes)
    return replace(other, splits=splits), notes
