"""The names that an interaction's columns go by, and which of a table's further columns are which."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from itertools import islice

from pipelines.data.reading import Column, Source
from pipelines.data.reading.further import LABEL, NEGATION, FurtherColumns, has_word, type_column
from pipelines.data.reading.qualifiers import REVERSING_WORDS, describes, find_qualifiers, refusal
from pipelines.tasks.rank.ratings import RATING_WORDS
from pipelines.tasks.rank.read_settings import InteractionReadSettings, weights_by_event

USER = Column("user", aliases=("uid", ("customer", "client", "member", "visitor", "reviewer", "patient"), "account",
                               "session", "subject", "row", "u"))  # fmt: skip
ITEM = Column("item", aliases=("iid", ("movie", "product", "sku", "asin", "article", "book", "isbn", "song", "track"),
                               ("artist", "game", "video", "business"), "content", "stock code", "code", "column",
                               "i"))  # fmt: skip
_VALUES = ("score", "stars", "overall", "value", "weight", "count")
_COUNTS = ("strength", "quantity", "plays", "clicks")
RATING = Column("rating", "number", aliases=(*_VALUES, "label", "liked", "like", "clicked"), position=2, blank=True)
STRENGTH = replace(RATING, aliases=("weight", "strength", *_VALUES, *_COUNTS), blank=False)
TIME = Column("time", "time", aliases=("timestamp", "datetime", "date", "ts", "t", "created at"), position=3)

_RATED_THINGS = ("user", "star", "book", "movie", "review", "product", "my")
_ANY_RATING = replace(
    RATING,
    aliases=("stars", "overall", *(f"{thing} rating" for thing in _RATED_THINGS), *RATING.aliases, "click", *_COUNTS),
)
_LIKED = ("click", "clicked", "like", "liked", "purchase", "purchased", "bought", "watched", "recommended", "relevant")
_DISLIKED = ("dislike", "disliked", "hate", "negative", "negated", "skip", "skipped")
_LABEL = replace(LABEL, aliases=((*_LIKED, *(f"is {word}" for word in _LIKED), "clk", "voted up"),))
_NEGATION = replace(NEGATION, aliases=((*_DISLIKED, *(f"is {word}" for word in _DISLIKED)),))
_EVENTS = ("event", "behavior", "behaviour", "action", "interaction", "activity", "feedback")
_EVENT = Column("event", aliases=(*(f"{word} type" for word in _EVENTS), *_EVENTS[1:], "btag", "status", "sentiment"))
_MOST_EVENT_KINDS, _FEW_ITEMS = 30, 13
_SCORE_WORDS = f"{RATING_WORDS}|score"
_STARS = r"^[0-5]([.,][05]0*)?$"
_TIME_WORDS = r"\w*(time|date|stamp)\w*|dat|ts|at|on|when|day|\d+"
"""A column without a name is called by its position."""
_NO_EVENTS_TIME = r"\w*(birth|release|publi|regist|signup|join)\w*"


def with_further_columns(
    source: Source,
    settings: InteractionReadSettings,
    trained: InteractionReadSettings | None,
    *,
    timed: bool,
    like: Source | None,
) -> Source:
    """With its labels, events, ratings and, if `timed`, times. Refuses a table that has two readings."""
    further = FurtherColumns(source, settings)
    item_type = type_column("item").chosen(settings)
    types = list(further.type_columns(["item"]).values())
    further.take(item_type, types if trained and trained.item_type_column else ())
    rating = _ANY_RATING.chosen(settings, trained)
    is_like = like is not None and "time" in like.columns and like.parts[0].names == source.parts[0].names
    times = [like.places["time"]] if like and is_like else _times(further, trained)
    further.take(TIME.chosen(settings, trained), times, read=timed)
    further.take(rating, _ratings(further, rating), read=settings.low_ratings == "dislike")
    has_label = further.take_labels(_LABEL.chosen(settings, trained), _NEGATION.chosen(settings, trained), position=2)
    if further.by_position:
        _refuse_misfits(further)
    events = _take_events(further, settings, trained)
    has_ratings = "rating" in further.taken and has_word(source.parts[0].names[further.taken["rating"]], RATING_WORDS)
    if has_label or has_ratings or "event" in further.taken:
        # The row's verdict is known, and only an event or a return could still say otherwise.
        further.free = events + further.worded(REVERSING_WORDS)
    ratings = [] if "rating" in further.taken else list(filter(further.has_numbers, further.worded(_SCORE_WORDS)))
    if qualifiers := find_qualifiers(further, events + ratings, types):
        raise refusal(further, list(qualifiers), _other_cure(further, qualifiers, events, can_weigh=trained is None))
    return further.source


def _times(further: FurtherColumns, trained: InteractionReadSettings | None) -> list[int]:
    """What looks like a time goes before what is only called one, which may be a time of day or a duration."""
    named = further.named(TIME.chosen(InteractionReadSettings(), trained))
    worded = [place for place in further.worded(_TIME_WORDS) if place not in further.worded(_NO_EVENTS_TIME)]
    timelike = [at for at in filter(further.has_times, worded) if at in named or not _is_the_items(further, at)]
    if len(timelike) > 1 and set(named) & set(timelike):
        # Of a day and a moment, the moment.
        timelike = [max(timelike, key=further.distinct)] if named == further.worded("date")[:1] else named
    return timelike or [place for place in named if len(further.cells(place))]


def _is_the_items(further: FurtherColumns, place: int) -> bool:
    """As the day of its launch is."""
    item = further.source.places["item"]
    return any(describes(block, place, item) for block in islice(further.source.look([item, place]), 1))


def _ratings(further: FurtherColumns, rating: Column) -> list[int]:
    if further.by_position:
        return [place for place in further.free[:1] if place < 4 and further.has_numbers(place)]
    labels = [place for place in further.named(_LABEL) if further.has_flags(place)]
    named = [place for place in further.named(rating, without=labels) if len(further.cells(place))]
    return [place for place in named if further.has_numbers(place) or place in further.worded(RATING_WORDS)]


def _refuse_misfits(further: FurtherColumns) -> None:
    """By position a row is a user, an item, and perhaps a rating and a time."""
    places = range(len(further.source.parts[0].names))
    if len(places) == 2:
        return
    misfits = [place for place in further.free if further.distinct(place) > 1]
    for place in (0, 1):
        # Ids can be numbers as long as a time's.
        is_time = further.has_times(place) and not (further.has_numbers(place) and "time" in further.taken)
        misfits += [place] * (is_time or further.has_fractions(place) or further.holds(place, r"^\d\d?:\d\d"))
    if further.taken.get("rating") == 2:
        are_swapped = further.holds(1, _STARS) and not further.holds(2, _STARS)
        misfits += [1] * (are_swapped and further.distinct(2) > further.distinct(1))
        # A matrix of counts or a label in the first column would give most pairs again and again, at no time.
        pairs = list(zip(further.cells(0).to_pylist(), further.cells(1).to_pylist(), strict=False))
        is_untimed = "time" not in further.taken and further.has_numbers(0) and further.has_numbers(1)
        misfits += [0] * (is_untimed and 4 * len(set(pairs)) <= 3 * len(pairs))
        # As would a kind of event in the second, before the item's number.
        are_kinds = not further.has_numbers(1) and further.distinct(1) < min(_FEW_ITEMS, further.distinct(2))
        misfits += [1] * (are_kinds and not further.holds(2, _STARS) and len(set(pairs)) < len(pairs))
    if not misfits:
        return
    ids = [place for place in places if further.may_hold_ids(place)]
    readings = ["user_column=1 item_column=2"]
    if len(ids) > 1:
        readings.insert(0, f"user_column={ids[0] + 1} item_column={max(ids[1:], key=further.distinct) + 1}")
    raise further.unclear(
        f"no header says what the columns are, and {further.source.called(misfits[0])} does not fit the order user, "
        "item, rating, time",
        f"set {' or '.join(dict.fromkeys(readings))} if the users and items are there, layout=lists if each row lists "
        "a user's items, or layout=matrix if there is a column for each item",
    )


def _take_events(
    further: FurtherColumns, settings: InteractionReadSettings, trained: InteractionReadSettings | None
) -> list[int]:
    """Gives the columns that are named as events and have no weights."""
    event = _EVENT.chosen(settings, trained)
    # `event_id` may name the rows.
    most = {place: min(_MOST_EVENT_KINDS, len(further.cells(place)) - 1) for place in further.worded("id")}
    named = [place for place in further.named(event) if further.distinct(place) <= most.get(place, math.inf)]
    if not settings.event_weights:
        if event.pick:
            raise further.unclear("event_column needs the weight of each event", "set event_weights=EVENT:1,EVENT:5")
        return named
    kinds = f"(?i)^({'|'.join(map(re.escape, weights_by_event(settings.event_weights)))})$"
    places = named or [place for place in further.free if further.holds(place, kinds, 0.5)]
    if not further.take(event, places) and not trained:
        raise further.unclear("no column is known to hold the events of event_weights", "set event_column")
    return []


def _other_cure(
    further: FurtherColumns, qualifiers: dict[int, list[str]], events: list[int], *, can_weigh: bool
) -> str:
    place, values = next(iter(qualifiers.items()))
    if further.has_flags(place):
        return ""
    if further.has_numbers(place) and place not in events:
        return f"rating_column={further.pick(place)} if it holds ratings or counts, "
    weights = ",".join(f"{kind}:1" for kind in values)
    return can_weigh * (
        f"event_column={further.pick(place)} event_weights={weights} with a weight for each of these kinds of event "
        "(0 leaves it out, and -1 makes it a dislike), "
    )
