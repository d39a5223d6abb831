"""Trials that differ only in their seed, and what they come to together."""

from collections.abc import Collection, Iterable, Mapping
from statistics import fmean, stdev
from typing import Any

from pipelines.tasks.contract import Row


def recipe(values: Mapping[str, Any], names: Iterable[str]) -> tuple[Any, ...]:
    """The named settings or columns but the seed: equal for the repeats of a training."""
    return tuple(values.get(name) for name in names if name != "seed")


def repeats(
    rows: Iterable[Row], like: Mapping[str, Any], names: Collection[str], status: str = "complete"
) -> list[Row]:
    """The final trials with the recipe of `like` that ended in `status`."""
    finals = (row for row in rows if row["stage"] == "final" and row["status"] == status)
    return [row for row in finals if recipe(row, names) == recipe(like, names)]


def spread(rows: Iterable[Row], column: str, name: str = "") -> Row:
    """A column's mean as `name` and its sample deviation as `name_std`. Either is None with too few values."""
    name, values = name or column, [row[column] for row in rows if row.get(column) is not None]
    return {name: fmean(values) if values else None, f"{name}_std": stdev(values) if len(values) > 1 else None}
