"""Which ratings are dislikes: those at or below the middle of their scale. A count is no rating."""

from __future__ import annotations

from collections import Counter

import numpy as np
import pyarrow as pa

from pipelines.base.errors import UserError
from pipelines.data.reading import Source
from pipelines.data.reading.further import has_word
from pipelines.data.reading.qualifiers import COUNT_WORDS

RATING_WORDS = "ratings?|stars?|overall"
_SCALE_TOPS, _RARE_TOPS = (1, 5, 10, 100), (3, 4, 7)
_TELLING = 30
"""So many ratings show the top of their scale."""
_FEWEST_LIKES = 0.15


def histogram(ratings: pa.ChunkedArray) -> Counter[float]:
    """How often each value occurs, rounded up to halves and clipped just outside the widest scale."""
    limit = _SCALE_TOPS[-1] + 1
    values, counts = np.unique(np.ceil(2 * ratings.drop_null().to_numpy().clip(-limit, limit)) / 2, return_counts=True)
    return Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))


def holds_counts(source: Source) -> bool:
    return has_word(_name(source), COUNT_WORDS) and not has_word(_name(source), RATING_WORDS)


def neutral_rating(source: Source, ratings: Counter[float]) -> float:
    """The middle of the scale: 3 for 1 to 5 stars, and 0 for counts and for a scale from -n to n.

    A column whose name does not tell holds ratings if it lies within 5 or 10 stars and at least half of it reaches
    the middle, since people rate what they chose, whereas counts fall off from 1.
    """
    if holds_counts(source) or not ratings:
        return 0.0
    is_named = has_word(_name(source), RATING_WORDS)
    tops = _SCALE_TOPS if ratings.total() < _TELLING or not is_named else sorted(_SCALE_TOPS + _RARE_TOPS)
    top = next((top for top in tops if max(ratings) <= top), None)
    if top is None or -2 * min(ratings) >= max(ratings) or (len(ratings) == 1 and (top == 1 or top not in ratings)):
        return 0.0
    middle = top / 2 if top == 1 or 0 in ratings else (1 + top) / 2
    upper = sum(count for rating, count in ratings.items() if rating >= middle)
    leans_high = top in (5, 10) and 2 * upper >= ratings.total()
    return middle if leans_high or is_named else 0.0


def refuse_doubtful_scale(source: Source, ratings: Counter[float], neutral: float) -> None:
    """Counts under the name of a rating, or a code such as 99 for a missing one, would leave hardly a like."""
    likes = sum(count for rating, count in ratings.items() if rating > neutral)
    if neutral > 1 and ratings.total() >= _TELLING and 0 < likes < _FEWEST_LIKES * ratings.total():
        raise UserError(
            f"{source.location.path}: only {likes:,} of {ratings.total():,} ratings lie above {neutral:g}, the middle "
            "of the scale that the highest suggests; set min_rating to the least that is a like, or low_ratings=like "
            "if they are counts."
        )


def _name(source: Source) -> str:
    return source.parts[0].names[source.places["rating"]]
