"""What a race trains on: a dense core of the training rows, for a few epochs (GraSH, Kochsiek et al. 2022)."""

from __future__ import annotations

from typing import Any

import numpy as np

from pipelines.base.settings import Value
from pipelines.base.storage import Location
from pipelines.tasks.contract import Racing, Summary, Task
from pipelines.tasks.retrieval.coded import TIMED, Coded, Schema
from pipelines.tasks.retrieval.mirrors import mirrors_among
from pipelines.tasks.retrieval.prepared import write_prepared
from pipelines.tasks.retrieval.splitting import by_latest_of_each

_FEWEST_ROWS = 2000
"""Fewer would leave too few validation rows to tell settings apart."""
_VALID_SHARE, _MOST_VALID = 0.1, 5000
_PENALTY_POWER = 0.75
"""As in a link model's recipe, fewer entities want a weaker penalty. Unscaled, the weakest would win on every core."""


def peeled(data: Coded, wanted: int) -> np.ndarray:
    """The places of at most `wanted` training rows: all that are left when the ids with the fewest go in turn."""
    rows, (first, *_, last) = data.splits["train"], data.schema.values()
    offset = 0 if first == last else len(data.ids[first])
    nodes = offset + len(data.ids[last])
    places = np.arange(len(rows))
    while len(places) > wanted:
        heads, tails = rows[places, 0], rows[places, -1] + offset
        degrees = np.bincount(heads, minlength=nodes) + np.bincount(tails, minlength=nodes)
        weakest = np.argsort(degrees, kind="stable")[np.count_nonzero(degrees == 0) :]
        # Degrees are counted again after an eighth of the rows, and sooner near the end.
        leaving = np.searchsorted(np.cumsum(degrees[weakest]), min(len(places) - wanted, len(places) // 8))
        degrees[weakest[: max(1, leaving)]] = 0
        left = places[(degrees[heads] > 0) & (degrees[tails] > 0)]
        # The last id of a star would take all its rows with it.
        places = left if 2 * len(left) >= wanted else places[np.linspace(0, len(places) - 1, wanted, dtype=int)]
    return places


def core_of(data: Coded, share: float) -> Coded:
    """About this share of the training rows, with codes and a validation split of their own, and no test split."""
    places = peeled(data, max(_FEWEST_ROWS, round(share * len(data.splits["train"]))))
    rows, ids = data.splits["train"][places], {}
    for name, own in data.ids.items():
        columns = [place for place, vocabulary in enumerate(data.schema.values()) if vocabulary == name]
        kept, rows[:, columns] = np.unique(rows[:, columns], return_inverse=True)
        ids[name] = own.take(kept)
    count = min(_MOST_VALID, max(1, int(_VALID_SHARE * len(rows))))
    held = np.random.default_rng(0).permutation(len(rows)) < count
    if data.drawn_by == "mirrors":
        followers, leaders = mirrors_among(rows, data.sizes)
        held[followers] = held[leaders]
    elif data.drawn_by in TIMED and data.details is not None:
        # Each user's latest, since a core is too small to spare its newcomers.
        turns = data.detail("turn", ["train"])
        ties = np.random.default_rng(0).permutation(len(rows)) if turns is None else turns[places]
        latest = by_latest_of_each(
            rows[:, 0], data.details["time"].to_numpy()[places], ties, {"valid": count / len(rows)}
        )
        held = latest > 0 if latest.any() else held
    splits = {"train": rows[~held], "valid": rows[held], "test": rows[:0]}
    details = data.details.take(np.concatenate([places[~held], places[held]])) if data.details else None
    return Coded(data.schema, ids, splits, ["valid"], details=details, sides=data.sides, repeats=data.repeats)


class Cores(Task):
    """A task whose prepared data is `Coded`, and so can be raced."""

    schema: Schema

    def racing(self) -> Racing:
        return self

    def prepare_core(self, prepared: Location, share: float, out: Location) -> Summary:
        core = core_of(Coded.read(prepared, self.schema), share)
        write_prepared(core, out)
        return Summary({name: len(each) for name, each in {**core.ids, **core.splits}.items()})

    def on_core(self, settings: Any, epochs: int, core: Summary, whole: Summary) -> dict[str, Value]:
        """Only the last epoch is validated. A core may have too few ids for the partitions of the whole."""
        changes: dict[str, Value] = {"valid_every": epochs, "partitions": None}
        if "entities" in core.counts:
            trained = whole.counts["entities"] - whole.counts["unseen_entities"]
            changes["reg"] = settings.reg * (core.counts["entities"] / trained) ** _PENALTY_POWER
        return changes
