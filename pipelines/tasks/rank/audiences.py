"""A split's figures for known users and for newcomers, beside what needs no model; and by when the events came."""

from __future__ import annotations

from collections.abc import Mapping
from typing import cast

import numpy as np

from geoselect.rank.evaluation import RankEvaluation, evaluate_list
from pipelines.data.coding import distinct_rows, row_keys
from pipelines.tasks.answering import Breakdown
from pipelines.tasks.contract import Metrics
from pipelines.tasks.rank.testing import before
from pipelines.tasks.retrieval.coded import TIMED, Coded

RECENT_SHARE = 0.1
"""Recent popularity counts the latest so many of the pairs before the split."""


def by_audience(data: Coded, split: str, figures: Metrics, cutoff: int | None) -> Breakdown:
    """Rows of a breakdown. `data` is that of the stage which gave the model's `figures` on the split."""
    items, times = data.joined(before(data, split))[:, 1], data.detail("time", before(data, split))
    counts = np.bincount(items, minlength=len(data.ids["items"]))
    lists = {"popularity": np.argsort(-counts, kind="stable")}
    if times is not None:
        recent = np.bincount(items[times >= np.quantile(times, 1 - RECENT_SHARE)], minlength=len(counts))
        lists["recent popularity"] = np.lexsort((-counts, -recent))
    measured, newcomers, known = (
        data.measured(split),
        data.splits[split][data.is_newcomers(split)],
        data.filtering(split)[: 0 if data.repeats else None],
    )
    whose = "all users" if len(measured) + len(newcomers) > len(data.splits[split]) else "known users"

    def line(group: str, pairs: np.ndarray, metrics: Metrics) -> Mapping[str, str | float]:
        means = {name: value for name, value in metrics.items() if name not in ("coverage", "popularity")}
        return {"group": group, "count": len(pairs), "users": len(np.unique(pairs[:, 0])), **means}

    return [line(f"{whose}: the model", measured, figures)] + [
        line(
            f"{audience}: {name}", pairs, evaluate_list(listed, distinct_rows(pairs, data.sizes), known, cutoff).metrics
        )
        for audience, pairs in ((whose, measured), ("newcomers", newcomers))
        for name, listed in lists.items()
        if len(pairs)
    ]


def by_timing(data: Coded, split: str, result: RankEvaluation) -> Breakdown:
    """Rows of a breakdown. Among a user's events at one time, only the file's order says which is next."""
    if (times := data.detail("time", [split])) is None or data.drawn_by not in TIMED or split not in data.drawn:
        return []
    earlier, latest = data.joined(before(data, split)), np.full(len(data.ids["users"]), -np.inf)
    np.maximum.at(latest, earlier[:, 0], cast(np.ndarray, data.detail("time", before(data, split))))
    rows, keys = data.splits[split], row_keys(result.pairs, data.sizes)
    is_tied = np.isin(keys, row_keys(rows[times <= latest[rows[:, 0]]], data.sizes))
    is_repeat = np.isin(keys, row_keys(earlier, data.sizes))
    groups = {"at the time of the user's last event": is_tied, "later": ~is_tied} if is_tied.any() else {}
    groups |= {"taken before": is_repeat, "new to the user": ~is_repeat} if data.repeats else {}
    return [
        {
            "group": group,
            "count": int(own.sum()),
            **RankEvaluation(result.pairs[own], result.ranks[own], result.cutoff).metrics,
        }
        for group, own in groups.items()
        if own.any()
    ]
