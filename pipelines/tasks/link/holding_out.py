"""Drawing the splits that the user's files do not give."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pipelines.data.coding import rows_of_keys
from pipelines.data.executor import DataExecutor
from pipelines.tasks.link.settings import GraphSettings
from pipelines.tasks.retrieval.mirrors import Mirrors, find_mirrors
from pipelines.tasks.retrieval.prepared import permutation

_COLUMNS = {"entities": (0, 2), "relations": (1,)}


def hold_out(
    executor: DataExecutor,
    triples: str,
    lengths: Sequence[int],
    sizes: Sequence[int],
    splits: list[str],
    settings: GraphSettings,
) -> int:
    """Keep as `drawn/splits` each triple's place in `["train", *splits]`. The buckets' keys are `<triples>-<bucket>`.

    Triples are taken in a random order, each with its mirrors. The last one of each entity and relation waits until no
    other is left. Gives how many triples went with another that they mirror.
    """
    together, nobody = settings.mirrors == "together", np.empty(0, np.int64)
    followers, leaders = find_mirrors(executor, triples, lengths, sizes) if together else Mirrors(nobody, nobody)
    random, count = np.random.default_rng(settings.split_seed), sum(lengths)
    shares = {"valid": settings.valid_share, "test": settings.test_share}
    wanted = [min(int(count * shares[split]), settings.holdout_limit) for split in splits]
    order, leads = permutation(random, count), np.ones(count, bool)
    leads[followers] = False
    # No later turn comes, however many triples wait.
    order = order[leads[order]][: sum(wanted) + sizes[0] + sizes[1]].copy()
    del leads
    turns = np.full(count, len(order), order.dtype)
    turns[order] = np.arange(len(order), dtype=order.dtype)
    turns[followers] = turns[leaders]
    triples_by_turn = 1 + np.bincount(turns[followers], minlength=len(order))
    executor.put("turns/all", {"turn": turns}, lengths)
    del turns
    executor.map(lambda bucket: _last_turns(executor, triples, sizes, bucket), range(len(lengths)))
    waits = np.zeros(len(order) + 1, bool)
    for name, columns in _COLUMNS.items():
        last = np.full(sizes[columns[0]], -1, order.dtype)
        for bucket in range(len(lengths)):
            own = executor.get(f"turns/{name}-{bucket}")
            np.maximum.at(last, own["code"].to_numpy(), own["turn"].to_numpy())
        waits[last] = True
    executor.forget("turns")
    queue = np.argsort(waits[:-1], kind="stable")
    queue = random.permutation(queue[triples_by_turn[queue].cumsum() <= sum(wanted)])
    drawn = np.zeros(count, np.int8)
    for place, most in enumerate(wanted, 1):
        taken, queue = np.split(queue, [np.searchsorted(triples_by_turn[queue].cumsum(), most, "right")])
        drawn[order[taken]] = place
    drawn[followers] = drawn[leaders]
    executor.put("drawn/splits", {"split": drawn}, lengths)
    return len(followers)


def _last_turns(executor: DataExecutor, triples: str, sizes: Sequence[int], bucket: int) -> None:
    rows, turns = rows_of_keys(executor.array(f"{triples}-{bucket}"), sizes), executor.array("turns/all", bucket)
    for name, columns in _COLUMNS.items():
        last = np.full(sizes[columns[0]], -1, turns.dtype)
        for column in columns:
            np.maximum.at(last, rows[:, column], turns)
        codes = np.flatnonzero(last >= 0).astype(np.int32)
        executor.put(f"turns/{name}-{bucket}", {"code": codes, "turn": last[codes]})
