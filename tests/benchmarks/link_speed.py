"""Link training and evaluation on WN18RR beside PyKEEN's MuRE: 500 dimensions, batch 500, 50 negatives.

python -m tests.benchmarks.link_speed [THREADS]

Every contender runs in a process of its own, and the rounds are interleaved. A triple is one positive with its
negatives, so a reciprocal counts as another; a query is one end of a triple, ranked against all entities.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

from pipelines.datasets import find_data
from pipelines.registry import get_task

ROUNDS = 3
TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}
CONTENDERS = {
    "PyKEEN MuRE, as installed": ("pykeen", {}, {}),
    "PyKEEN MuRE, tuned allocator": ("pykeen", {}, TUNED_ALLOCATOR),
    "geoswift, product of 5": ("ours", {"k": 5}, {}),
    "geoswift, gate, K = 2 of 5": ("ours", {"k": 2}, {}),
    "geoswift, paper's gate, K = 2 of 5": ("ours", {"model": "paper"}, {}),
}


def coded(task_name, name):
    task = get_task(task_name)
    return task._code(task._open(find_data(name), task.settings()), task.settings(), on_ray=False)[0]


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def ours(entities, relations, train, valid, given):
    from geoselect import Graph, LinkSettings, LinkTraining, evaluate_links

    shape = {"pool": "4D100+E100", "batch_size": 500, "negatives": 50, "share": 50, "valid_every": 99}
    training = LinkTraining(Graph(entities, relations, train[::4], valid), LinkSettings(**shape, **given))
    epochs = training.epochs()
    next(epochs)
    evaluate_links(training.model(), valid[:2], train)
    trained = 2 * len(train[::4]) / next(epochs).train_seconds
    return trained, 2 * len(valid[::3]) / seconds(lambda: evaluate_links(training.model(), valid[::3], train))


def pykeen(entities, relations, train, valid, _):
    import torch
    from pykeen.evaluation import RankBasedEvaluator
    from pykeen.models import MuRE
    from pykeen.training import SLCWATrainingLoop
    from pykeen.training.callbacks import TrainingCallback
    from pykeen.triples import CoreTriplesFactory

    ends = []

    class Clock(TrainingCallback):
        def post_epoch(self, epoch, epoch_loss, **_):
            ends.append(time.perf_counter())

    some = CoreTriplesFactory(torch.tensor(np.random.default_rng(0).permutation(train)[:1500]), entities, relations)
    model = MuRE(triples_factory=some, embedding_dim=500, random_seed=0)
    loop = SLCWATrainingLoop(
        model=model,
        triples_factory=some,
        negative_sampler_kwargs={"num_negs_per_pos": 50},
        automatic_memory_optimization=False,
    )
    loop.train(triples_factory=some, num_epochs=3, batch_size=500, use_tqdm=False, callbacks=Clock())

    def rank(triples, batch_size):
        asked, known = torch.tensor(triples), [torch.tensor(train)]
        evaluator = RankBasedEvaluator()
        return seconds(
            lambda: evaluator.evaluate(
                model, asked, batch_size=batch_size, additional_filter_triples=known, use_tqdm=False
            )
        )

    return 2 * 1500 / (ends[2] - ends[0]), max(16 / rank(valid[:8], size) for size in (1, 4))


def measure(name, folder):
    kind, given, _ = CONTENDERS[name]
    data = np.load(f"{folder}/graph.npz")
    rates = {"ours": ours, "pykeen": pykeen}[kind](*data["sizes"][:2].tolist(), data["train"], data["valid"], given)
    print(json.dumps([*rates, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6]))


def main(threads, folder):
    graph, found = coded("link", "wn18rr"), {name: [] for name in CONTENDERS}
    np.savez(f"{folder}/graph.npz", sizes=graph.sizes, train=graph.splits["train"], valid=graph.splits["valid"])
    env = os.environ | {f"{pool}_NUM_THREADS": threads for pool in ("OMP", "MKL", "OPENBLAS")} | {"PYSTOW_HOME": folder}
    for _ in range(ROUNDS):
        for name, (_, _, more) in CONTENDERS.items():
            command = [sys.executable, "-m", __spec__.name, name, folder]
            done = subprocess.run(command, env=env | more, stdout=subprocess.PIPE, check=True)
            found[name].append(json.loads(done.stdout.splitlines()[-1]))
    medians = {name: [statistics.median(x) for x in zip(*rounds, strict=True)] for name, rounds in found.items()}
    plain, tuned = list(medians.values())[:2]
    print(f"{threads} threads, median (range) of {ROUNDS}; times PyKEEN as installed / tuned")
    print("Targets against PyKEEN as installed: training 20 times, evaluation 100 times, under 2 GB")
    for name, median in medians.items():
        cells = [
            f"{median[i]:,.1f} {unit} ({min(r[i] for r in found[name]):,.0f}-{max(r[i] for r in found[name]):,.0f}), "
            f"{median[i] / plain[i]:.0f} / {median[i] / tuned[i]:.0f} times"
            for i, unit in enumerate(["triples/s", "queries/s"])
        ]
        print(f"{name:36}", *cells, f"peak {median[2]:.2f} GB", sep=" | ")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        measure(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(sys.argv[1] if sys.argv[1:] else "1", scratch)
