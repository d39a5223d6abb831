"""Parting interactions into likes, dislikes and rows that say nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.base.progress import counted
from pipelines.data.buckets import Blocks, Schema, read_blocks
from pipelines.data.coding import look_up
from pipelines.data.executor import DataExecutor
from pipelines.data.reading import Source
from pipelines.data.reading.further import holding
from pipelines.tasks.rank.ratings import histogram, holds_counts, neutral_rating, refuse_doubtful_scale
from pipelines.tasks.rank.read_settings import InteractionReadSettings, weights_by_event
from pipelines.tasks.retrieval.coded import Coded

_TIME_UNITS = {"seconds": 1e9, "milliseconds": 1e12, "microseconds": 1e15, "nanoseconds": 1e18}
"""The year 2001 in each."""


@dataclass
class Tally:
    """Of one block."""

    rows: Counter[str] = field(default_factory=Counter)
    """How many are `reversed` by a label or an event, rated `low`, `unrated` or `weak`."""
    ratings: Counter[float] = field(default_factory=Counter)
    time_units: set[str] = field(default_factory=set)


def sift(
    source: Source, block: pa.Table, settings: InteractionReadSettings, neutral: float | None
) -> tuple[pa.Table, pa.Table, Tally]:
    """The likes, with their strength as `rating` where they are weighed; and the pairs that are only known.

    Those are the dislikes and the unrated. They are `blank` where their rating is 0 or empty.
    """
    block, reversed_rows = holding(block)
    tally, dislikes = Tally(Counter(reversed=len(reversed_rows))), [reversed_rows]
    blanks = np.zeros(0, bool)
    if "event" in block.column_names:
        block = _weighed_events(source, block, settings)
        dislikes.append(block.filter(pc.field("event") < 0))
        tally.rows["reversed"] += len(dislikes[-1])
        block = block.filter(pc.field("event") >= 0)
    if "rating" in block.column_names and (settings.min_rating is not None or neutral is not None):
        tally.ratings = histogram(block["rating"])
        if settings.min_rating is not None:
            is_low = pc.less(block["rating"], settings.min_rating)
        else:
            is_low = pc.less_equal(block["rating"], 0 if holds_counts(source) else neutral)
        # Among events only some kinds have a rating.
        is_low = is_low.fill_null(False) if "event" in block.column_names else is_low
        low = block.filter(is_low.fill_null(True))
        blanks = pc.equal(low["rating"], 0).fill_null(True).to_numpy()
        dislikes.append(low)
        tally.rows.update(low=len(low) - is_low.null_count, unrated=is_low.null_count)
        block = block.filter(pc.invert(is_low))
    if "rating" in block.column_names and (settings.weighting == "equal" or settings.event_weights):
        block = block.drop_columns("rating")
    block = block.rename_columns(["rating" if name == "event" else name for name in block.column_names])
    if "rating" in block.column_names:
        strong = block.filter(pc.field("rating") > 0)
        tally.rows["weak"] = len(block) - len(strong)
        block = strong
    if "time" in block.column_names and settings.check_columns:
        tally.time_units = time_units(block["time"].to_numpy())
    known = pa.concat_tables(table.select(["user", "item"]) for table in dislikes)
    return block, known.append_column("blank", pa.array(np.pad(blanks, (len(known) - len(blanks), 0)))), tally


def _weighed_events(source: Source, block: pa.Table, settings: InteractionReadSettings) -> pa.Table:
    weights = weights_by_event(settings.event_weights)
    events = pc.utf8_lower(block["event"])
    codes = look_up(events, pa.array(list(weights)))
    if (codes < 0).any():
        unlisted = ",".join(f"{event[:40]}:1" for event in events.filter(codes < 0).unique()[:8].to_pylist())
        raise UserError(
            f"{source.location.path} has events without a weight; "
            f"set event_weights={settings.event_weights},{unlisted}, with 0 for any to leave out."
        )
    return block.drop_columns("event").append_column("event", pa.array(np.array(list(weights.values()))[codes]))


def time_units(times: np.ndarray) -> set[str]:
    """The units in which some of the times lie between about 1980 and 2100."""
    return {unit for unit, year in _TIME_UNITS.items() if ((times > 0.3 * year) & (times < 4 * year)).any()}


def refuse_mixed_times(source: Source, units: Collection[str], among: str = "") -> None:
    if len(units) > 1:
        first, second, *_ = (unit for unit in _TIME_UNITS if unit in units)
        raise UserError(
            f"{source.location.path}: {among}some times are in {first} and others in {second}, which puts them out of "
            f"order; write all in one unit, or set ignore_columns={source.places['time'] + 1}."
        )


def neutral_of(source: Source, settings: InteractionReadSettings, ratings: Counter[float]) -> float | None:
    """None where no scale decides."""
    by_scale = "rating" in source.columns and settings.min_rating is None and settings.low_ratings == "dislike"
    return neutral_rating(source, ratings) if by_scale else None


def read_liked(
    executor: DataExecutor,
    sources: Mapping[str, Source],
    schema: Schema,
    settings: InteractionReadSettings,
    parent: Coded | None,
) -> tuple[Blocks, list[Tally], float | None]:
    """The blocks, with the dislikes set aside but for the test file's; their tallies; and the neutral rating."""

    def read_by(neutral: float | None) -> tuple[Blocks, dict[str, list[Tally]]]:
        def sift_block(split: str, block: pa.Table) -> tuple[pa.Table, pa.Table | None, Tally]:
            likes, dislikes, tally = sift(sources[split], block, settings, neutral)
            return likes, None if split == "test" else dislikes, tally

        return read_blocks(executor, sources, schema, sift_block)

    neutral = parent.neutral_rating if parent and settings.low_ratings == "dislike" else None
    rated = next((split for split, source in sources.items() if "rating" in source.columns), None)
    if neutral is not None or rated is None:
        read, tallies = read_by(neutral)
    else:
        # The first rows nearly always show the scale. All the rows decide, so that their order has no say.
        top = [block["rating"] for block, _ in sources[rated].top()]
        guess = neutral_of(sources[rated], settings, sum(map(histogram, top), Counter()))
        read, tallies = read_by(guess)
        ratings = sum((tally.ratings for tally in tallies[rated]), Counter[float]())
        if neutral := neutral_of(sources[rated], settings, ratings):
            refuse_doubtful_scale(sources[rated], ratings, neutral)
        if neutral != guess:
            read, tallies = read_by(neutral)
    for split, source in sources.items():
        units = {unit for tally in tallies[split] for unit in tally.time_units}
        refuse_mixed_times(source, units)
        if units and parent and parent.details and "time" in parent.details.column_names:
            refuse_mixed_times(source, units | time_units(parent.details["time"].to_numpy()), "with the run's data, ")
        if not read.rows(split) and not (parent and read.aside):
            raise _without_likes(source, tallies[split], settings, neutral)
    return read, [tally for split in sources for tally in tallies[split]], neutral


def _without_likes(
    source: Source, tallies: Sequence[Tally], settings: InteractionReadSettings, neutral: float | None
) -> UserError:
    rows, path = sum((tally.rows for tally in tallies), Counter()), source.location.path
    if rows["low"]:
        highest = max(rating for tally in tallies for rating in tally.ratings)
        least = f"above {neutral:g}" if settings.min_rating is None else f"of {settings.min_rating:g} or more"
        return UserError(f"{path} has no rating {least}; set min_rating to {highest:g} or less.")
    if rows["reversed"] or settings.event_weights:
        return UserError(f"{path}: its labels or events leave no like; check label_column and event_weights.")
    return UserError(f"{path} has no rating or strength above 0; set rating_column to another column.")


def sifting_report(
    tallies: Sequence[Tally], settings: InteractionReadSettings, neutral: float | None
) -> tuple[list[str], list[str]]:
    """Notes and warnings."""
    rows, notes = sum((tally.rows for tally in tallies), Counter()), []
    if rows["reversed"]:
        notes.append(f"Set aside {counted(rows['reversed'], 'row')} whose label or event is no like.")
    if settings.min_rating is not None:
        notes.append(f"Left out {counted(rows['low'], 'row')} with a rating below {settings.min_rating:g}.")
    elif neutral:
        notes.append(
            f"Set aside {counted(rows['low'], 'row')} rated {neutral:g} or less, the middle of the scale, as dislikes; "
            "min_rating moves that line, and low_ratings=like keeps all rows."
        )
    elif neutral is not None:
        low = f", and {counted(rows['low'], 'row')} at or below it as dislikes" * bool(rows["low"])
        notes.append(f"Took every rating or count above 0 as a like{low}; min_rating moves that line.")
    lacks = {"unrated": "no rating", "weak": "a strength of 0 or less"}
    return notes, [f"Left out {counted(rows[key], 'row')} with {lack}." for key, lack in lacks.items() if rows[key]]
