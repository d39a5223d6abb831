"""What the gated models of both tasks share: drawing a pool, and checking its gate."""

from collections.abc import Sequence
from typing import Any

from geoselect.errors import InputError
from geoselect.pool import Pool
from geoselect.spec import Draws

MOST_SPACES = 5


def draw_spaces(draws: Draws, sizes: Sequence[int], curvature: tuple[float, float], *, curved: bool = True) -> None:
    """The pool, K and the curvature."""
    trial, values = draws.trial, draws.values
    if "pool" not in values:
        fewest = max(1, values.get("k", 0))
        spaces = trial.suggest_int("spaces", fewest, max(fewest, MOST_SPACES))
        flat = trial.suggest_int("flat_spaces", 0 if curved else spaces, spaces)
        spheres = trial.suggest_int("spheres", 0, spaces - flat)
        size = sizes[trial.suggest_int("size_step", 0, len(sizes) - 1)]
        kinds = "P" * (spaces - flat - spheres) + "D" * spheres + "E" * flat
        values["pool"] = str(Pool(tuple(kinds), (size,) * spaces))
    pool = Pool.parse(values["pool"])
    if "k" not in values:
        # Counted down from N, so that the plain product is one value to the sampler whatever the pool.
        values["k"] = len(pool) - trial.suggest_int("unused_spaces", 0, len(pool) - 1)
    if any(pool.signs):
        draws.uniform("curvature", *curvature, log=True)


def check_gate(settings: Any) -> None:
    k, combine, size = settings.k, settings.combine, len(Pool.parse(settings.pool))
    if not 1 <= k <= size:
        raise InputError(f"k={k} is more than the pool {settings.pool} holds: choose k from 1 to {size}")
    taught_by_task = combine == "sum" or (combine == "weighted_logsumexp" and k > 1)
    if k < size and not taught_by_task and settings.balance == 0:
        raise InputError(f"with combine={combine}, k={k} and balance=0 the gate would never learn: use combine=sum")
