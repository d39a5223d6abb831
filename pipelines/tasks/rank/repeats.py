"""Rows that name one pair again: they are either merged, or kept as events at which the user came back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipelines.data.buckets import Buckets
from pipelines.data.coding import keys_among, starts_of_runs

OVERLAPS = (("valid", "train"), ("test", "train"), ("test", "valid"))
MERGES = {"time": np.minimum, "turn": np.minimum, "rating": np.add}
LEAST_REPEATED, FEWEST_REPEATS = 0.1, 30


@dataclass(frozen=True)
class Log:
    buckets: Buckets
    tables: Sequence[str]
    items: int
    is_ordered: bool

    def _sorted(self, table: str, bucket: int) -> dict[str, np.ndarray]:
        """By pair, and then by `turn`: the place of a row among its user's, by time and then as in the file."""
        rows = self.buckets.rows(table, bucket)
        columns = {name: rows[name].to_numpy() for name in ("key", *MERGES) if name in rows.column_names}
        order = np.arange(len(rows))
        if self.is_ordered:
            users = columns["key"] // self.items
            order = np.lexsort((columns.get("time", order), users))
            columns["turn"] = np.empty(len(rows), np.int32)
            columns["turn"][order] = np.arange(len(rows)) - np.searchsorted(users[order], users[order])
        order = order[np.argsort(columns["key"][order], kind="stable")]
        return {name: column[order] for name, column in columns.items()}

    def _starts(self, rows: dict[str, np.ndarray], come_back: bool) -> np.ndarray:
        """Of the pairs, or of the events. The rows of a pair at one time are one event."""
        starts = starts_of_runs(rows["key"])
        return starts | starts_of_runs(rows.get("time", rows["turn"])) if come_back and self.is_ordered else starts

    def come_back(self, table: str, setting: str) -> tuple[bool, list[str]]:
        """Whether repeats are fair answers, and notes."""
        if setting != "auto" or not self.is_ordered:
            return setting == "true", []

        def count(bucket: int) -> list[int]:
            rows = self._sorted(table, bucket)
            return [int(self._starts(rows, as_events).sum()) for as_events in (False, True)]

        pairs, events = np.sum(self.buckets.executor.map(count, range(self.buckets.count)), 0).tolist()
        found = f"{1 - pairs / events:.1%} of the events repeat an earlier one of their user, so"
        if events - pairs >= max(LEAST_REPEATED * events, FEWEST_REPEATS):
            return True, [f"{found} users come back to items, and their own are fair answers (repeats=true)."]
        return False, [f"{found} a user's own items are no answers (repeats=false)."] * (events > pairs)

    def merge(self, bucket: int, come_back: bool) -> tuple[dict[str, int], list[int]]:
        """Keep the pairs or events in sorted order, with their earliest time and summed rating.

        Unless users `come_back`, a table loses the pairs of earlier ones. Gives how many are distinct in each table,
        and the size of each of the `OVERLAPS`.
        """
        merged = {}
        for table in self.tables:
            rows = self._sorted(table, bucket)
            starts = np.flatnonzero(self._starts(rows, come_back))
            values = {name: merge.reduceat(rows[name], starts) for name, merge in MERGES.items() if name in rows}
            merged[table] = {"key": rows["key"][starts], **values}
        lengths, overlaps = {table: len(own["key"]) for table, own in merged.items()}, [0] * len(OVERLAPS)
        for place, (split, earlier) in enumerate(OVERLAPS):
            if split in merged and earlier in merged and not come_back:
                leaked = keys_among(merged[split]["key"], merged[earlier]["key"])
                merged[split] = {name: column[~leaked] for name, column in merged[split].items()}
                overlaps[place] = int(leaked.sum())
        for table, columns in merged.items():
            self.buckets.executor.put(f"distinct/{table}-{bucket}", columns)
        return lengths, overlaps

    def users_and_times(self, table: str, bucket: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of the merged rows, as `holding_out.PairsOf`."""
        pairs = self.buckets.executor.get(f"distinct/{table}-{bucket}")
        users = pairs["key"].to_numpy() // self.items
        times, turns = (
            np.nan_to_num(pairs[name].to_numpy()) if name in pairs.schema.names else np.zeros(len(pairs))
            for name in ("time", "turn")
        )
        return users - users[:1], times, turns
