"""A split's figures for known users and for newcomers apart, beside what needs no model."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from geoselect.rank.evaluation import evaluate_list
from pipelines.tasks.answering import Breakdown
from pipelines.tasks.contract import Metrics
from pipelines.tasks.retrieval.coded import Coded

RECENT_SHARE = 0.1
"""Recent popularity counts the latest so many of the training pairs."""


def by_audience(data: Coded, split: str, figures: Metrics, cutoff: int | None) -> Breakdown:
    """Rows of a breakdown. `data` is that of the stage which gave the model's `figures` on the split."""
    counts, times = data.seen("items"), data.trained_detail("time")
    lists = {"popularity": np.argsort(-counts, kind="stable")}
    if times is not None:
        recent = np.bincount(data.trained[times >= np.quantile(times, 1 - RECENT_SHARE), 1], minlength=len(counts))
        lists["recent popularity"] = np.lexsort((-counts, -recent))
    measured, newcomers, known = (
        data.measured(split),
        data.splits[split][data.is_newcomers(split)],
        data.filtering(split),
    )
    whose = "all users" if len(measured) + len(newcomers) > len(data.splits[split]) else "known users"

    def line(group: str, pairs: np.ndarray, metrics: Metrics) -> Mapping[str, str | float]:
        means = {name: value for name, value in metrics.items() if name not in ("coverage", "popularity")}
        return {"group": group, "count": len(pairs), "users": len(np.unique(pairs[:, 0])), **means}

    return [line(f"{whose}: the model", measured, figures)] + [
        line(f"{audience}: {name}", pairs, evaluate_list(items, pairs, known, cutoff).metrics)
        for audience, pairs in ((whose, measured), ("newcomers", newcomers))
        for name, items in lists.items()
        if len(pairs)
    ]
