"""Refusing a ranking model that cannot fit, before it is trained."""

from __future__ import annotations

from collections.abc import Sequence

from geoselect import Pool, RankSettings
from geoselect.spec import LogSize
from pipelines.tasks.answering import refusals
from pipelines.tasks.rank.settings import Settings
from pipelines.tasks.retrieval import schemes
from pipelines.tasks.retrieval.refitting import EARLIER, earlier_bytes

BYTES_PER_PAIR = 120
BYTES_PER_START = 16
"""For each weight, while one worker finds the singular vectors that a training starts from."""
BYTES_PER_JURY_WEIGHT, BYTES_PER_JURY_PAIR = 16, 400
"""A weight as read, as loaded, as packed and as written; a pair's copies in the experts, and what followed it."""
BYTES_PER_CANDIDATE, BYTES_PER_OPINION = 200, 20
"""The features that the judge learns from, and what each expert adds to them."""


def load_of(settings: Settings, users: int, items: int, pairs: int) -> schemes.Load:
    width, weights = Pool.parse(settings.pool).dimensions, _weights(settings, users, items)
    obstacle = schemes.obstacle(settings)
    if not obstacle and settings.smoothing:
        obstacle = "each step of smoothing reads the whole graph; set smoothing=0"
    whole = BYTES_PER_START * weights if settings.starts_spectrally else 0
    held = BYTES_PER_PAIR * pairs + earlier_bytes(settings, weights)
    return schemes.Load("users and items", (users, items), width, "adam", held, 0, obstacle, least=held + whole)


def check_fits(settings: Settings, users: int, items: int, pairs: int) -> None:
    schemes.check_scheme(settings, load := load_of(settings, users, items, pairs))
    with refusals():
        memory = settings.spec.memory(settings, LogSize(users, items, pairs))
    if memory:
        schemes.require_memory(memory.needed + load.held, memory.what, memory.cure)
    elif not settings.spec.is_baseline:
        schemes.check(settings, load)


def check_jury_fits(settings: Settings, experts: Sequence[RankSettings], users: int, items: int, pairs: int) -> None:
    """The driver holds every expert, once for each refit."""
    from geoselect.retrieval.fitting import MOST_CANDIDATES
    from geoselect.retrieval.rank.dataset import ALIKE

    weights = sum(_weights(expert, users, items) for expert in (*experts, ALIKE))
    needed = (1 + len(EARLIER[settings.refit])) * (BYTES_PER_JURY_WEIGHT * weights + BYTES_PER_JURY_PAIR * pairs)
    needed += min(users * settings.shortlist, MOST_CANDIDATES) * (
        BYTES_PER_CANDIDATE + BYTES_PER_OPINION * len(experts)
    )
    schemes.require_memory(needed, f"A jury's {pairs:,} pairs and {weights:,} weights", "take fewer or smaller experts")


def _weights(settings: RankSettings, users: int, items: int) -> int:
    if count := settings.spec.weights:
        return count(settings, LogSize(users, items, 0))
    return (users + items) * Pool.parse(settings.pool).dimensions
