"""Item ranking on MovieLens 1M beside `implicit`'s ALS, with one thread each. NDCG@10 is the validation split's."""

import math
import time

import numpy as np

from tests.benchmarks.harness import Contender, row, seconds

SHARE, MOST_PASSES = 0.95, 6
BEST_ALS = {"factors": 64, "regularization": 30.0, "alpha": 3.0}
ALS = [
    BEST_ALS,
    {"factors": 48, "regularization": 40.0, "alpha": 4.0},
    {"factors": 64, "regularization": 40.0, "alpha": 4.0},
    {"factors": 64, "regularization": 60.0, "alpha": 6.0},
]
OURS = [{}, {"pool": "P64", "lr": 0.03}, {"pool": "E64", "lr": 0.03}, {"pool": "P48", "lr": 0.03}]
"""Each side runs four settings, chosen for speed on the validation split, and its fastest counts."""


def movielens():
    from geoselect import Interactions
    from pipelines.reproduce.rank_baselines import unsplit
    from tests.benchmarks.link_speed import coded

    with unsplit("ml-1m") as file:
        found = coded("rank", file)
    return Interactions(*found.sizes, found.splits["train"], found.splits["valid"])


def ndcg(model, data):
    from geoselect import evaluate_ranking

    return evaluate_ranking(model, data.valid, data.train).metrics["ndcg_10"]


def our_passes(data, given):
    from geoselect import RankSettings, RankTraining

    training = RankTraining(data, RankSettings(**given, epochs=1000, valid_every=1000))
    for _ in training.epochs():
        yield training.model()


def als_passes(data, given):
    """Not counted: making its matrix, and the set-up that each further call of `fit` repeats."""
    from implicit.cpu.als import AlternatingLeastSquares

    from pipelines.reproduce.implicit_als import Als

    began, iterations = time.perf_counter(), []
    model = Als(data, 0, iterations=0, **given)
    model.uncounted = time.perf_counter() - began
    model.als = AlternatingLeastSquares(**given, iterations=1, random_state=0, num_threads=1)
    model.als.fit(model.matrix, show_progress=False)
    while True:
        yield model
        began = time.perf_counter()
        model.als.fit(model.matrix, show_progress=False, callback=lambda _, taken, __: iterations.append(taken))
        model.uncounted = time.perf_counter() - began - iterations[-1]


def to_goal(passes, data, grid, goal):
    """From coded pairs to the end of the first pass over them that meets the goal. Validating is not counted."""
    next(passes(data, grid[0]))
    while True:
        found = {}
        for given in grid:
            models, taken = passes(data, given), 0.0
            for _ in range(MOST_PASSES):
                began, model = time.perf_counter(), next(models)
                taken += time.perf_counter() - began - getattr(model, "uncounted", 0)
                if reached := ndcg(model, data) >= goal:
                    break
            found[str(given or "defaults")] = taken if reached else math.inf
        yield found


@row
def rank_fit(bench):
    """Time to 95% of ALS's final NDCG@10."""
    from pipelines.reproduce.implicit_als import Als

    data, fastest = movielens(), {}
    final = ndcg(Als(data, 0, **BEST_ALS), data)
    bench.record("ALS's NDCG@10 after its 15 iterations", final)
    sides = {"ours": (our_passes, data, OURS), "ALS": (als_passes, data, ALS)}
    for side, found in bench.compare({n: Contender(to_goal, *x, SHARE * final) for n, x in sides.items()}).items():
        for given, taken in found.items():
            bench.record(f"{side}, {given}", taken, "s", peak_gb=found.peak_gb)
        fastest[side] = min(found.values(), key=np.median)
    bench.record("ALS / ours, each at its fastest", fastest["ALS"] / fastest["ours"], "times", at_least=1)


def our_top(data, given):
    """The steps of `predict`."""
    from geoselect.ranking import Known, best, chunks

    model, known, users = next(our_passes(data, given)), Known(*data.train.T), np.arange(data.users)

    def work():
        for piece in chunks(data.users, data.items, None):
            scores = model.scores(users[piece])
            known.hide(scores, users[piece])
            best(scores, 10)

    work()
    while True:
        yield {"seconds": seconds(work)}


def als_top(data):
    from pipelines.reproduce.implicit_als import Als

    model = Als(data, 0, **BEST_ALS)
    while True:
        yield {"seconds": seconds(lambda: model.als.recommend(np.arange(data.users), model.matrix, 10))}


@row
def rank_top(bench):
    """The top 10 unseen items for all users, in a running process."""
    data = movielens()
    widths = {f"ours, {pool}": Contender(our_top, data, {"pool": pool}) for pool in ("P100", "P64")}
    found = bench.compare(widths | {"ALS, 64 factors": Contender(als_top, data)}, 3 * bench.rounds)
    for name, measured in found.items():
        bench.record(name, measured["seconds"], "s", peak_gb=measured.peak_gb)
    for name in widths:
        ratio = found["ALS, 64 factors"]["seconds"] / found[name]["seconds"]
        bench.record(f"ALS / {name}", ratio, "times", at_least=1)
    flops = 2 * data.users * data.items * 100 / found["ours, P100"]["seconds"]
    bench.record_share("ours, P100", flops=flops)
