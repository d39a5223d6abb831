"""The training split of the link and rank tasks as a graph, and its estimated curvature."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from geoselect.curvature import estimate_curvature
from pipelines.tasks.contract import Summary
from pipelines.tasks.retrieval.coded import Coded


def training_edges(data: Coded) -> np.ndarray:
    """Each training row's first and last code as nodes [n, 2]. Items are numbered after the users."""
    first, *_, last = data.schema.values()
    return data.trained[:, [0, -1]] + [0, 0 if first == last else len(data.ids[first])]


def with_curvature(data: Coded, summary: Summary) -> Summary:
    if (found := estimate_curvature(training_edges(data))) is None:
        figures = dict.fromkeys(("curvature", "curvature_error"))
        note = "The training graph has no curvature: no node has two neighbours."
    else:
        figures = {"curvature": round(found.mean, 4), "curvature_error": round(found.error, 4)}
        note = f"Curvature is the mean of {found.triangles:,} triangles in train: below 0 tree-like, above 0 cyclic."
    return replace(summary, counts={**summary.counts, **figures}, notes=[*summary.notes, note])
