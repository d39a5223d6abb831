"""Link training and evaluation on WN18RR, beside PyKEEN, the bare matrix products and ourselves.

A triple is one positive with its negatives, so a reciprocal counts as another. A query is one end of a triple, ranked
against all entities.
"""

import logging
import math
import time

import numpy as np

from tests.benchmarks.harness import TUNED_ALLOCATOR, Contender, row, seconds

DIMENSIONS, BATCH, NEGATIVES = 500, 500, 50
PINNED = {"pool": "4D100+E100", "k": 2, "batch_size": BATCH, "negatives": NEGATIVES, "hard_negatives": 0}
NEGATIVE_KINDS = {"shared": {}, "own": {"share": 1}}
ALLOCATORS = {"as installed": {}, "tuned": TUNED_ALLOCATOR}


def coded(task_name, name):
    from pipelines.data.datasets import find_data
    from pipelines.reproduce.study import PROTOCOLS
    from pipelines.tasks.registry import get_task

    task = get_task(task_name)
    settings = task.settings(**PROTOCOLS[task_name])
    return task.code(task.open(find_data(name), settings), settings)[0]


def wn18rr():
    """Entities, relations, and the train and valid triples in a random order, so that any first few are a sample."""
    graph, random = coded("link", "wn18rr"), np.random.default_rng(0)
    return *graph.sizes[:2], *(random.permutation(graph.splits[split]) for split in ("train", "valid"))


def ours(graph, given, trained=1.0, asked=0.0):
    """A round trains an epoch on the share `trained` of the train split, or else ranks that of the valid split."""
    from geoselect import Graph, LinkSettings, LinkTraining, evaluate_links

    entities, relations, train, valid = graph
    some, queries = train[: int(trained * len(train))], valid[: int(asked * len(valid))]
    settings = LinkSettings(**PINNED | {"epochs": 1000, "valid_every": 1000} | given)
    training = LinkTraining(Graph(entities, relations, some, valid[:0]), settings)
    epochs = training.epochs()
    next(epochs)
    while not asked:
        yield {"rate": 2 * len(some) / next(epochs).train_seconds}
    model = training.model()
    evaluate_links(model, valid[:20], train)
    while True:
        yield {"rate": 2 * len(queries) / seconds(lambda: evaluate_links(model, queries, train))}


def pykeen_model(graph, name, triples):
    import torch
    from pykeen import models
    from pykeen.triples import CoreTriplesFactory

    factory = CoreTriplesFactory(torch.tensor(triples), *graph[:2])
    # RotatE counts complex numbers.
    width = DIMENSIONS // 2 if name == "RotatE" else DIMENSIONS
    return getattr(models, name)(triples_factory=factory, embedding_dim=width, random_seed=0), factory


def pykeen_training(graph, name):
    """A round is three steps. The last two are timed, so nothing that PyKEEN does once an epoch counts."""
    from pykeen.training import SLCWATrainingLoop, TrainingCallback

    ends = []

    class Clock(TrainingCallback):
        def post_batch(self, epoch, batch, **_):
            ends.append(time.perf_counter())

    model, factory = pykeen_model(graph, name, graph[2][: 3 * BATCH])
    loop = SLCWATrainingLoop(
        model=model,
        triples_factory=factory,
        optimizer_kwargs={"fused": True},
        negative_sampler_kwargs={"num_negs_per_pos": NEGATIVES},
        automatic_memory_optimization=False,
    )
    options = {"batch_size": BATCH, "use_tqdm": False, "callbacks": Clock(), "pin_memory": False}
    for epoch in range(1, 1000):
        loop.train(triples_factory=factory, num_epochs=epoch, continue_training=epoch > 1, **options)
        yield {"rate": 2 * BATCH / (ends[-1] - ends[-3])}


def pykeen_evaluation(graph, name):
    """A round ranks both ends of four triples, at the batch size that was the faster at first."""
    import torch
    from pykeen.evaluation import RankBasedEvaluator

    logging.getLogger("torch_max_mem").setLevel(logging.ERROR)
    _, _, train, valid = graph
    model, asked, known = pykeen_model(graph, name, train)[0], torch.tensor(valid[:4]), [torch.tensor(train)]

    def rate(batch_size):
        options = {"batch_size": batch_size, "additional_filter_triples": known, "use_tqdm": False}
        return 2 * len(asked) / seconds(lambda: RankBasedEvaluator().evaluate(model, asked, **options))

    best = max((4, 1), key=rate)
    while True:
        yield {"rate": rate(best)}


def bare_products(entities, spaces, width=100, queries=512):
    """One product for each space, by the faster of numpy and torch, in the fastest of three sizes of tile."""
    import torch

    random = np.random.default_rng(0)
    points, table = (random.random((spaces, rows, width), np.float32) for rows in (queries, entities))

    def rate(plan):
        library, tile = plan
        left, right = library.asarray(points), library.asarray(table)
        out = library.asarray(np.zeros(queries * tile, np.float32))

        def work():
            for space in range(spaces):
                for start in range(0, entities, tile):
                    tails = right[space, start : start + tile]
                    library.matmul(left[space], tails.T, out=out[: queries * len(tails)].reshape(queries, -1))

        return queries / min(seconds(work) for _ in range(2))

    best = max(((library, tile) for library in (np, torch) for tile in (512, 4096, entities)), key=rate)
    while True:
        yield {"rate": rate(best)}


def peers(bench, rounds, graph, names):
    return {
        f"PyKEEN {name}, {allocator}": Contender(rounds, graph, name, env=env | {"PYSTOW_HOME": str(bench.folder)})
        for name in names
        for allocator, env in ALLOCATORS.items()
    }


def rates(bench, contenders, unit):
    found = bench.compare(contenders)
    for name, measured in found.items():
        bench.record(name, measured["rate"], unit, peak_gb=measured.peak_gb)
    return {name: measured["rate"] for name, measured in found.items()}, {n: m.peak_gb for n, m in found.items()}


def bytes_a_triple(entities, share):
    """What a step cannot avoid: reading and writing each distinct row that it touches."""
    distinct = entities * -math.expm1(-BATCH * (2 + NEGATIVES / share) / entities)
    return distinct * DIMENSIONS * 4 * 2 / BATCH


@row
def link_training(bench):
    """Triples a second beside PyKEEN's MuRE and RotatE, with shared and with own negatives."""
    from geoselect import LinkSettings

    graph = wn18rr()
    contenders = {
        "ours, shared negatives": Contender(ours, graph, NEGATIVE_KINDS["shared"]),
        "ours, own negatives": Contender(ours, graph, NEGATIVE_KINDS["own"], 0.3),
    }
    theirs = peers(bench, pykeen_training, graph, ["MuRE", "RotatE"])
    rate, peak = rates(bench, contenders | theirs, "triples/s")
    for (kind, given), target in zip(NEGATIVE_KINDS.items(), (100, 30), strict=True):
        name = f"ours, {kind} negatives"
        for peer in theirs:
            least = {100: 60, 30: 15}[target] if peer.endswith("tuned") else target
            bench.record(f"{name} / {peer}", rate[name] / rate[peer], "times", at_least=least)
        # Negatives are drawn from the entities of the triples trained on.
        touched = len(np.unique(graph[2][: int(len(graph[2]) * (0.3 if given else 1)), ::2]))
        traffic = bytes_a_triple(touched, LinkSettings(**PINNED | given).share)
        # A product for the scores and two for their gradients, in all five spaces.
        bench.record_share(name, traffic=rate[name] * traffic, flops=rate[name] * 6 * DIMENSIONS * (1 + NEGATIVES))
    bench.record("ours, peak memory", max(peak[name] for name in contenders), "GB", at_most=2)


@row
def link_evaluation(bench):
    """Filtered ranking beside PyKEEN's MuRE, and beside the bare matrix products that it needs."""
    graph, kinds = wn18rr(), {"product of 5": 5, "K = 2 of 5": 2}
    contenders = {f"ours, {kind}": Contender(ours, graph, {"k": k}, 1.0, 1.0) for kind, k in kinds.items()}
    bare = {f"bare products, {kind}": Contender(bare_products, graph[0], k) for kind, k in kinds.items()}
    theirs = peers(bench, pykeen_evaluation, graph, ["MuRE"])
    rate, peak = rates(bench, contenders | bare | theirs, "queries/s")
    for (name, products), k in zip(zip(contenders, bare, strict=True), kinds.values(), strict=True):
        bench.record(f"{products} / ours", rate[products] / rate[name], "times", at_most=2)
        for peer in theirs:
            least = None if peer.endswith("tuned") else 100
            bench.record(f"{name} / {peer}", rate[name] / rate[peer], "times", at_least=least)
        bench.record_share(name, flops=rate[name] * 2 * graph[0] * 100 * k)
    bench.record("ours, peak memory", max(peak[name] for name in contenders), "GB", at_most=2)


@row
def link_pool_size(bench):
    """What N = 20 spaces cost against N = 5, at K = 2 and 100 dimensions a space."""
    graph, paper = wn18rr(), {"model": "paper"}
    works = {
        "inference, our gate": ({}, 0.05, 0.3),
        "inference, the paper's gate": (paper, 0.05, 0.3),
        "the paper's training, shared negatives": (paper | NEGATIVE_KINDS["shared"], 0.2, 0.0),
        "the paper's training, own negatives": (paper | NEGATIVE_KINDS["own"], 0.05, 0.0),
    }
    for work, (given, trained, asked) in works.items():
        contenders = {
            f"{work}, N = {n}": Contender(
                ours, graph, given | {"pool": f"{4 * n // 5}D100+{n // 5}E100"}, trained, asked
            )
            for n in (5, 20)
        }
        few, many = rates(bench, contenders, "queries/s" if asked else "triples/s")[0].values()
        bench.record(f"{work}: time at N = 20 / at N = 5", few / many, "times", at_most=1.5)


@row
def link_threads(bench):
    """Two threads against one."""
    graph = wn18rr()
    for work, (asked, unit) in {"training": (0.0, "triples/s"), "evaluation": (0.5, "queries/s")}.items():
        contenders = {f"{work}, {n} thread(s)": Contender(ours, graph, {}, 0.5, asked, threads=n) for n in (1, 2)}
        one, two = rates(bench, contenders, unit)[0].values()
        bench.record(f"{work}: two threads / one", two / one, "times", at_least=1.6)
