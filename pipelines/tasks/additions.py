"""A model's data with more rows. Old ids keep their codes, and old rows their split."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from pipelines.base.errors import UserError
from pipelines.data.coding import distinct_rows, look_up, row_keys
from pipelines.tasks.coded import SPLITS, Coded, counted


def joined(old: Coded, new: Coded) -> tuple[Coded, dict[str, int], list[str]]:
    """The whole, how many rows each split gained, and notes."""
    ids = {
        name: pa.concat_arrays([own, new.ids[name].filter(look_up(new.ids[name], own) < 0).cast(own.type)])
        for name, own in old.ids.items()
    }
    whole, codes = replace(old, ids=ids, refits=0), [look_up(new.ids[name], ids[name]) for name in old.schema.values()]

    def recoded(rows: np.ndarray) -> np.ndarray:
        return np.stack([own[column] for own, column in zip(codes, rows.T, strict=True)], 1)

    rows = np.concatenate([old.joined(SPLITS), recoded(new.joined(SPLITS))])
    parts = np.concatenate([np.repeat(range(3), [len(each.splits[split]) for split in SPLITS]) for each in (old, new)])
    keys, before = row_keys(rows, whole.sizes), sum(map(len, old.splits.values()))
    firsts = np.unique(keys, return_index=True)[1]
    # An old row that the user's own files had in two splits stays in both.
    kept = np.concatenate([np.arange(before), firsts[firsts >= before]])
    kept = kept[np.lexsort((keys[kept], parts[kept]))]
    added = dict(zip(SPLITS, np.bincount(parts[kept[kept >= before]], minlength=3).tolist(), strict=True))
    if not sum(added.values()):
        raise UserError("The run's data already holds every row of DATA; give the rows that are new.")
    known = len(rows) - len(kept)
    notes = [f"{counted(known, 'row was', 'rows were')} known already, and kept the old split."] * bool(known)
    aside = [own for own in (old.aside, None if new.aside is None else recoded(new.aside)) if own is not None]
    details = _details(old.details, new.details, before, len(rows) - before)
    return (
        replace(
            whole,
            splits={split: rows[kept[parts[kept] == part]] for part, split in enumerate(SPLITS)},
            aside=distinct_rows(np.concatenate(aside), whole.sizes) if aside else None,
            details=None if details is None else details.take(kept),
        ),
        added,
        notes,
    )


def _details(old: pa.Table | None, new: pa.Table | None, before: int, after: int) -> pa.Table | None:
    """Rows without a time count as older than all, if they are the old ones, and else as newer."""
    if old is None and new is None:
        return None
    columns = {}
    for name in dict.fromkeys(name for table in (old, new) if table is not None for name in table.column_names):
        first, second = (t[name].to_numpy() if t is not None and name in t.column_names else None for t in (old, new))
        known = np.concatenate([each for each in (first, second) if each is not None])
        fill = np.nextafter([known.min(), known.max()], [-np.inf, np.inf]) if name == "time" else [np.median(known)] * 2
        first = np.full(before, fill[0]) if first is None else first
        columns[name] = np.concatenate([first, np.full(after, fill[1]) if second is None else second])
    return pa.table(columns)


def counts_of(whole: Coded, like: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the additions' own counts that can be said of the whole."""
    sizes = {split: len(rows) for split, rows in whole.splits.items()}
    counts = {name: len(ids) for name, ids in whole.ids.items()} | sizes | {"interactions": sum(sizes.values())}
    counts |= {f"unseen_{name}": int((whole.seen(name) == 0).sum()) for name in whole.ids}
    return {name: counts[name] for name in like if name in counts}
