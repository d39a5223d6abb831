"""Refusing a ranking model that cannot fit, before it is trained."""

from __future__ import annotations

from collections.abc import Sequence

from geoselect import Pool, RankSettings
from geoselect.rank.settings import EASE_MAX_ITEMS
from pipelines.base.errors import UserError
from pipelines.tasks import schemes
from pipelines.tasks.rank.settings import Settings
from pipelines.tasks.refitting import REFITS, earlier_bytes

BYTES_PER_PAIR = 120
BYTES_PER_START = 16
"""For each weight, while one worker finds the singular vectors that a training starts from."""
BYTES_PER_SMOOTHED = 44
"""For each weight: the source and its two moments, the embedding, the best epoch's copies, gradients and hops."""
BYTES_PER_COMPONENT = 24
"""For each user and item, while the eigenvectors are found."""
BYTES_PER_NEIGHBOUR = 48
BYTES_PER_JURY_WEIGHT, BYTES_PER_JURY_PAIR = 16, 400
"""A weight as read, as loaded, as packed and as written; a pair's copies in the experts, and what followed it."""
BYTES_PER_CANDIDATE, BYTES_PER_OPINION = 200, 20
"""The features that the judge learns from, and what each expert adds to them."""


def load_of(settings: Settings, users: int, items: int, pairs: int) -> schemes.Load:
    """Even in partitions, validation holds the items' table whole, and its rescaled copy."""
    width, weights = Pool.parse(settings.pool).dimensions, _weights(settings, users, items)
    obstacle = schemes.obstacle(settings)
    if not obstacle and settings.model not in ("geoselect", "paper"):
        obstacle = f"model={settings.model} is solved in one piece; leave scheme and partitions out"
    elif not obstacle and settings.smoothing:
        obstacle = "each step of smoothing reads the whole graph; set smoothing=0"
    whole = BYTES_PER_START * weights if settings._starts_spectrally else 8 * items * width + 4 * users * width
    held = BYTES_PER_PAIR * pairs + earlier_bytes(settings, weights)
    return schemes.Load("users and items", (users, items), width, "adam", held, 0, obstacle, least=held + whole)


def check_fits(settings: Settings, users: int, items: int, pairs: int) -> None:
    data_bytes, rows = BYTES_PER_PAIR * pairs + earlier_bytes(settings, _weights(settings, users, items)), users + items
    schemes.check_scheme(settings, load := load_of(settings, users, items, pairs))
    if settings.model == "ease" and items > EASE_MAX_ITEMS:
        raise UserError(f"model=ease takes at most {EASE_MAX_ITEMS:,} items, not {items:,}; use model=sparse_ease.")
    if settings.model == "filter":
        needed = BYTES_PER_COMPONENT * rows * min(settings.components, users, items)
        what = f"{rows:,} users and items with {settings.components:,} components"
        schemes.require_memory(needed + data_bytes, what, "set fewer components")
    elif settings.model in ("neighbours", "sparse_ease"):
        needed = BYTES_PER_NEIGHBOUR * items * min(settings.neighbours, items)
        what = f"{items:,} items with {settings.neighbours:,} neighbours"
        schemes.require_memory(needed + data_bytes, what, "set fewer neighbours")
    elif settings.model in ("geoselect", "paper") and settings.smoothing:
        width = Pool.parse(settings.pool).dimensions
        what = f"{rows:,} smoothed users and items of {width:,} dimensions"
        schemes.require_memory(
            BYTES_PER_SMOOTHED * rows * width + data_bytes, what, "set smoothing=0 or a smaller pool"
        )
    elif settings.model in ("geoselect", "paper", "als"):
        schemes.check(settings, load)


def check_jury_fits(settings: Settings, experts: Sequence[RankSettings], users: int, items: int, pairs: int) -> None:
    """The driver holds every expert, once for each refit."""
    from geoselect.jury.items.evidence import ALIKE
    from geoselect.jury.items.fitting import _MOST_CANDIDATES

    weights = sum(_weights(expert, users, items) for expert in (*experts, ALIKE))
    needed = (1 + REFITS.index(settings.refit)) * (BYTES_PER_JURY_WEIGHT * weights + BYTES_PER_JURY_PAIR * pairs)
    needed += min(users * settings.shortlist, _MOST_CANDIDATES) * (
        BYTES_PER_CANDIDATE + BYTES_PER_OPINION * len(experts)
    )
    schemes.require_memory(needed, f"A jury's {pairs:,} pairs and {weights:,} weights", "take fewer or smaller experts")


def _weights(settings: RankSettings, users: int, items: int) -> int:
    sparse = 2 * settings.neighbours
    by_item = {
        "popularity": 1,
        "ease": items,
        "filter": 2 * settings.components,
        "neighbours": sparse,
        "sparse_ease": sparse,
    }
    if settings.model in by_item:
        return items * by_item[settings.model]
    return (users + items) * Pool.parse(settings.pool).dimensions
