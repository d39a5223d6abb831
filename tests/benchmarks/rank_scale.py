"""What the item jury costs on Gowalla, and the sparse experts on a million items."""

import time

import numpy as np

from tests.benchmarks.commands import assignments, run_command
from tests.benchmarks.harness import Contender, row, seconds

USERS, ITEMS, PAIRS, ASKED = 200_000, 1_000_000, 5_000_000, 48


@row(on_request=True)
def rank_jury(bench):
    """`train rank gowalla` for a refitted jury, its test included."""
    given = assignments({"model": "jury", "refit": "true", "cutoff": 20})
    cost = run_command("train", "rank", "gowalla", "--out", bench.folder / "run", *given)
    bench.record("the command", cost.seconds / 60, "min", at_most=30)
    bench.record("processor time", cost.cpu_seconds / 60, "min")
    bench.record("all processes at their peak", cost.total_gb, "GB", at_most=8)


def catalogue():
    """Every item has a user. The other pairs' items follow Zipf's law, and their users are uniform."""
    from geoselect import Interactions

    random = np.random.default_rng(0)
    items = np.append(np.arange(ITEMS), (100 * (ITEMS / 100) ** random.random(PAIRS - ITEMS)).astype(int) - 100)
    return Interactions(USERS, ITEMS, np.column_stack([random.integers(USERS, size=PAIRS), items]), [])


def solving(model):
    from geoselect import RankSettings, RankTraining

    data = catalogue()
    while True:
        began = time.process_time()
        solved = RankTraining(data, RankSettings(model=model)).fit()
        taken = time.process_time() - began
        solved.scores([0])
        yield {"fit": taken, "user": seconds(lambda own=solved: own.scores(range(ASKED)), time.process_time) / ASKED}


@row(on_request=True)
def rank_million(bench):
    """Each sparse expert with its plain defaults, in processor time."""
    for model in ("neighbours", "filter", "sparse_ease"):
        found = bench.compare({model: Contender(solving, model)}, 1)[model]
        bench.record(f"{model}: solving", found["fit"], "s", peak_gb=found.peak_gb)
        bench.record(f"{model}: a user's scores", 1000 * found["user"], "ms")
