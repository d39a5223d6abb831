"""Drawing the splits that the user's files do not give."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pipelines.data.coding import rows_of_keys
from pipelines.data.crew import Crew
from pipelines.tasks.link.settings import GraphSettings
from pipelines.tasks.prepared import permutation

_COLUMNS = {"entities": (0, 2), "relations": (1,)}


def hold_out(
    crew: Crew, triples: str, lengths: Sequence[int], sizes: Sequence[int], splits: list[str], settings: GraphSettings
) -> None:
    """Keep as `drawn/splits` each triple's place in `["train", *splits]`. The buckets' keys are `<triples>-<bucket>`.

    Triples are taken in a random order. The last one of each entity and relation waits until no other is left.
    """
    random, count = np.random.default_rng(settings.split_seed), sum(lengths)
    shares = {"valid": settings.valid_share, "test": settings.test_share}
    wanted = [min(int(count * shares[split]), settings.holdout_limit) for split in splits]
    order = permutation(random, count)
    # No later turn comes, however many triples wait.
    order = order[: sum(wanted) + sizes[0] + sizes[1]].copy()
    turns = np.full(count, len(order), order.dtype)
    turns[order] = np.arange(len(order), dtype=order.dtype)
    crew.put("turns/all", {"turn": turns}, lengths)
    del turns
    crew.map(lambda bucket: _last_turns(crew, triples, sizes, bucket), range(len(lengths)))
    waits = np.zeros(len(order) + 1, bool)
    for name, columns in _COLUMNS.items():
        last = np.full(sizes[columns[0]], -1, order.dtype)
        for bucket in range(len(lengths)):
            own = crew.get(f"turns/{name}-{bucket}")
            np.maximum.at(last, own["code"].to_numpy(), own["turn"].to_numpy())
        waits[last] = True
    crew.forget("turns")
    held = random.permutation(np.concatenate([order[~waits[:-1]], order[waits[:-1]]])[: sum(wanted)])
    drawn = np.zeros(count, np.int8)
    drawn[held] = np.repeat(np.arange(1, len(splits) + 1, dtype=np.int8), wanted)
    crew.put("drawn/splits", {"split": drawn}, lengths)


def _last_turns(crew: Crew, triples: str, sizes: Sequence[int], bucket: int) -> None:
    rows, turns = rows_of_keys(crew.array(f"{triples}-{bucket}"), sizes), crew.array("turns/all", bucket)
    for name, columns in _COLUMNS.items():
        last = np.full(sizes[columns[0]], -1, turns.dtype)
        for column in columns:
            np.maximum.at(last, rows[:, column], turns)
        codes = np.flatnonzero(last >= 0).astype(np.int32)
        crew.put(f"turns/{name}-{bucket}", {"code": codes, "turn": last[codes]})
