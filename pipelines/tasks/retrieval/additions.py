"""A model's data with more rows. Old ids keep their codes, and no row that was trained on is ever held out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from pipelines.base.errors import UserError
from pipelines.base.progress import counted
from pipelines.data.coding import distinct_rows, look_up, row_keys
from pipelines.tasks.retrieval.coded import SPLITS, TIMED, Coded
from pipelines.tasks.retrieval.mirrors import mirrors_among
from pipelines.tasks.retrieval.splitting import SplitSettings, by_latest_of_each, by_moments, first_moments, shares_of


@dataclass(frozen=True)
class _Pool:
    """The rows whose split is ours to choose, the old ones first."""

    rows: np.ndarray
    places: np.ndarray
    """In `SPLITS`: an old row's so far, and a new row's as drawn among the new ones alone."""
    is_new: np.ndarray


def joined(
    old: Coded, new: Coded, settings: SplitSettings, *, may_add_nothing: bool = False
) -> tuple[Coded, dict[str, Any], list[str]]:
    """The whole; its counts, with what it gained; and notes."""
    ids = {
        name: pa.concat_arrays([known, new.ids[name].filter(look_up(new.ids[name], known) < 0).cast(known.type)])
        for name, known in old.ids.items()
    }
    neutral = new.neutral_rating if old.neutral_rating is None else old.neutral_rating
    drawn_by = (new.drawn_by or old.drawn_by) if old.drawn else None
    whole = replace(old, ids=ids, refitted=(), neutral_rating=neutral, drawn_by=drawn_by)
    apart = old.newcomers_apart if new.newcomers_apart is None else new.newcomers_apart
    whole = replace(whole, newcomers_apart=apart, **_aside(whole, old, new))

    rows = np.concatenate([old.joined(SPLITS), _recoded(new.joined(SPLITS), new, whole)])
    places = np.concatenate([np.repeat(range(3), [len(data.splits[split]) for split in SPLITS]) for data in (old, new)])
    keys, before = row_keys(rows, whole.sizes), sum(map(len, old.splits.values()))
    details = _details(old.details, new.details, before, len(rows) - before)
    events, when = keys, "turn" if new.detail("time", ()) is None else "time"
    if old.repeats and details and when in details.column_names:
        events = np.column_stack([keys, details[when].to_numpy().astype(float).view(np.int64)])
    firsts = np.unique(events, return_index=True, axis=0)[1]
    # An old row that the user's own files had in two splits stays in both.
    kept = np.concatenate([np.arange(before), firsts[firsts >= before]])
    repeated = len(rows) - len(kept)
    rows, places, keys, is_new = rows[kept], places[kept], keys[kept], kept >= before
    if not is_new.any() and _set_aside(whole) == _set_aside(old) and not may_add_nothing:
        raise UserError("The run's data already holds every row of DATA; give the rows that are new.")

    old_drawn, new_drawn = (np.isin(SPLITS, ("train", *data.drawn))[places] for data in (old, new))
    ours, settled = old_drawn & (new_drawn | ~is_new), places.copy()
    pool = _Pool(rows[ours], places[ours], is_new[ours])
    if whole.drawn_by in TIMED and details is not None:
        settled[ours] = _moved_on_in_time(pool, details.take(kept[ours]), whole, settings)
    else:
        pool = replace(pool, places=_with_newcomers_trained(pool, whole))
        settled[ours] = _with_their_mirrors(pool, whole) if whole.drawn_by == "mirrors" else pool.places

    order = np.lexsort((keys, settled))
    splits = {split: rows[order[settled[order] == place]] for place, split in enumerate(SPLITS)}
    whole = replace(whole, splits=splits, details=None if details is None else details.take(kept[order]))
    added = dict(zip(SPLITS, np.bincount(settled[is_new | (settled != places)], minlength=3).tolist(), strict=True))
    added |= {name: len(ids[name]) - len(known) for name, known in old.ids.items()}
    added["dislikes" if len(whole.schema) == 2 else "false_triples"] = _set_aside(whole) - _set_aside(old)
    notes = [f"{counted(repeated, 'row was', 'rows were')} known already, and left out."] * bool(repeated)
    if moved := int((settled != places)[~is_new].sum()):
        notes.append(f"The split moved on in time: {counted(moved, 'held-out row')} went to an earlier split.")
    return whole, _counts(whole) | {f"added_{name}": count for name, count in added.items()}, notes


def _recoded(rows: np.ndarray, data: Coded, whole: Coded) -> np.ndarray:
    codes = (look_up(data.ids[name], whole.ids[name]) for name in whole.schema.values())
    return np.stack([code[column] for code, column in zip(codes, rows.T, strict=True)], 1)


def _set_aside(data: Coded) -> int:
    return sum(len(rows) for rows in (data.aside, data.uncoded_aside) if rows is not None)


def _aside(whole: Coded, old: Coded, new: Coded) -> dict[str, Any]:
    """`aside` and `uncoded_aside` of both. An id that had no code in one may have got it from the other."""
    coded = [_recoded(data.aside, data, whole) for data in (old, new) if data.aside is not None]
    uncoded = None
    if tables := [data.uncoded_aside for data in (old, new) if data.uncoded_aside is not None]:
        table = pa.concat_tables(tables).group_by(list(whole.schema), use_threads=False).aggregate([])
        rows = np.stack([look_up(table[column], whole.ids[name]) for column, name in whole.schema.items()], 1)
        has_codes = (rows >= 0).all(1)
        coded.append(rows[has_codes])
        uncoded = None if has_codes.all() else table.filter(~has_codes)
    return {"aside": distinct_rows(np.concatenate(coded), whole.sizes) if coded else None, "uncoded_aside": uncoded}


def _with_newcomers_trained(pool: _Pool, whole: Coded) -> np.ndarray:
    """A new row with an id that train would lack goes to train."""
    seen = {name: np.zeros(len(ids), bool) for name, ids in whole.ids.items()}
    for name, codes in zip(whole.schema.values(), pool.rows[pool.places == 0].T, strict=True):
        seen[name][codes] = True
    is_known = np.all([seen[name][codes] for name, codes in zip(whole.schema.values(), pool.rows.T, strict=True)], 0)
    return np.where(pool.is_new & ~is_known, 0, pool.places)


def _with_their_mirrors(pool: _Pool, whole: Coded) -> np.ndarray:
    """A new triple goes where its old mirror is. New ones that mirror each other go to the earliest of their splits."""
    (followers, leaders), places = mirrors_among(pool.rows, whole.sizes), pool.places.copy()
    all_new = pool.is_new[leaders]
    np.minimum.at(places, leaders[all_new], places[followers[all_new]])
    new = pool.is_new[followers]
    places[followers[new]] = places[leaders[new]]
    return places


def _moved_on_in_time(pool: _Pool, details: pa.Table, whole: Coded, settings: SplitSettings) -> np.ndarray:
    """The whole is split anew. But an old row goes to no later split, and so neither does what came before it."""
    shares, times = shares_of(whole.drawn, settings), details["time"].to_numpy()
    latest = np.where(pool.is_new, len(SPLITS) - 1, pool.places)
    if whole.drawn_by == "moment":
        users, places = np.zeros(len(times), np.int64), by_moments(times, first_moments(np.sort(times), shares))
    else:
        users, is_last = pool.rows[:, 0], whole.drawn_by == "last"
        ties = latest + np.random.default_rng(settings.split_seed).random(len(times))
        places = by_latest_of_each(
            users, times, details["turn"].to_numpy() if is_last else ties, shares, one_each=is_last
        )
    places = np.minimum(places, latest)
    # Backwards in time, a running minimum that starts anew with each user. Only a moment keeps equal times together.
    order = np.lexsort((places if whole.drawn_by == "moment" else -places, -times, -users))
    offsets = len(SPLITS) * users[order]
    places[order] = np.minimum.accumulate(places[order] + offsets) - offsets
    return places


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
        if name == "turn":
            second = first.max(initial=0) + 1 + (np.zeros(after) if second is None else second)
        columns[name] = np.concatenate([first, np.full(after, fill[1]) if second is None else second])
    return pa.table(columns)


def _counts(whole: Coded) -> dict[str, Any]:
    sizes = {split: len(rows) for split, rows in whole.splits.items()}
    counts = {name: len(ids) for name, ids in whole.ids.items()} | sizes
    counts |= {"interactions": sum(sizes.values())} if len(whole.schema) == 2 else {}
    counts |= {} if whole.detail("turn", ()) is None else {"ordered": True, "repeats": bool(whole.repeats)}
    return counts | {f"unseen_{name}": int((whole.seen(name) == 0).sum()) for name in whole.ids}
