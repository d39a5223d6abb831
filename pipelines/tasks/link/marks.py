"""The rank of each end of each held-out triple."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from geoselect import LinkEvaluation
from geoselect.link.evaluation import METRICS
from pipelines.tasks.contract import Marks
from pipelines.tasks.retrieval.coded import Coded


def link_marks(result: LinkEvaluation, data: Coded) -> Marks:
    """A triple's two queries tend to succeed together, so they are drawn together."""
    triples, order = data.by_ids(result.triples)
    ranks = np.stack([result.tail_ranks, result.head_ranks], 1)[order]
    each = np.stack([1 / ranks, *(ranks <= k for k in (1, 3, 10))]).mean(2)
    queries = triples.take(np.arange(len(ranks)).repeat(2))
    queries = queries.append_column("direction", pa.array(["tail", "head"] * len(ranks)))
    return Marks(
        queries,
        {"rank": ranks.ravel()},
        "triples",
        len(ranks),
        lambda drawn: dict(zip(METRICS, (each @ drawn / drawn.sum()).tolist(), strict=True)),
    )
