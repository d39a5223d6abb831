"""From the files of WN18RR to a validation MRR of .45, by `geoswift train` and by PyKEEN."""

import time
import warnings
from pathlib import Path

import numpy as np

from pipelines import storage
from tests.benchmarks.commands import assignments, run_command
from tests.benchmarks.harness import TUNED_ALLOCATOR, Contender, row

GOAL, LIMIT, THREADS = 0.45, 30, 2
OURS = {"pool": "E64", "lr": 0.01, "scale": 4, "lr_decay": 0.9, "valid_every": 2}
PEER = {"dimensions": 64, "batch_size": 1024, "negatives": 16, "lr": 0.01, "lr_decay": 0.93, "loss": "crossentropy"}
"""For MuRE with reciprocal relations. These level off far below the goal, so they are unlikely to be its best."""


def validation_mrr(model, train, valid):
    """By our protocol, from triples with their reciprocals. MuRE's scores come from a matrix product, and are checked
    against its own, whose evaluator would need minutes."""
    import pandas as pd
    import torch

    known = pd.DataFrame(torch.cat([train, valid]).numpy(), columns=["head", "relation", "tail"])
    points, head_bias, tail_bias = (each() for each in model.entity_representations)
    shift, stretch = (each() for each in model.relation_representations)
    reciprocals = []
    for some in valid.split(256):
        heads, relations, tails = some.T
        queries = points[heads] * stretch[relations] + shift[relations]
        scores = torch.addmm(tail_bias - points.square().sum(1), queries, points.T, alpha=2)
        own = scores.gather(1, tails[:, None])
        whole = own[:, 0] - queries.square().sum(1) + head_bias[heads]
        torch.testing.assert_close(whole, model.score_hrt(some)[:, 0], rtol=1e-3, atol=1e-2)
        others = pd.DataFrame({"head": heads, "relation": relations}).reset_index().merge(known)
        scores[others["index"].tolist(), others["tail"].tolist()] = -torch.inf
        reciprocals.append(1 / (1 + (scores > own).sum(1) + (scores == own).sum(1) / 2))
    return float(torch.cat(reciprocals).mean())


class _Finished(Exception):
    pass


def pykeen(folder, began, allowed, given):
    """Validates after every epoch and when the time is up, with its clock stopped."""
    import torch
    from pykeen.models import MuRE
    from pykeen.training import SLCWATrainingLoop, TrainingCallback
    from pykeen.triples import CoreTriplesFactory, TriplesFactory
    from pykeen.triples.utils import load_triples

    warnings.filterwarnings("ignore", "The epoch parameter")
    # One vocabulary for all three files, or PyKEEN would drop the triples of entities that training lacks.
    labelled = [load_triples(Path(folder, f"{split}.txt")) for split in ("train", "valid", "test")]
    whole = TriplesFactory.from_labeled_triples(np.concatenate(labelled))
    forward = map(whole.map_triples, labelled[:2])
    train, valid = (torch.cat([x, x.flip(1) + torch.tensor([0, whole.num_relations, 0])]) for x in forward)
    factory = CoreTriplesFactory(train, whole.num_entities, 2 * whole.num_relations)
    model = MuRE(triples_factory=factory, embedding_dim=given["dimensions"], loss=given["loss"], random_seed=0)
    found = {"seconds": 0.0, "mrr": 0.0, "epochs": 0}

    class Judge(TrainingCallback):
        stopped = 0.0

        def post_batch(self, epoch, batch, **_):
            if time.time() - began - self.stopped >= allowed:
                self.post_epoch(epoch, None)

        def post_epoch(self, epoch, epoch_loss, **_):
            now = time.time()
            with torch.no_grad():
                mrr = validation_mrr(model, train, valid)
            found.update(seconds=now - began - self.stopped, mrr=max(mrr, found["mrr"]), epochs=epoch)
            print(f"    PyKEEN, epoch {epoch}: {mrr:.4f} after {found['seconds']:.0f} s", flush=True)
            if mrr >= GOAL or found["seconds"] >= allowed:
                raise _Finished
            self.stopped += time.time() - now

    loop = SLCWATrainingLoop(
        model=model,
        triples_factory=factory,
        optimizer_kwargs={"lr": given["lr"], "fused": True},
        lr_scheduler="exponential",
        lr_scheduler_kwargs={"gamma": given["lr_decay"]},
        negative_sampler_kwargs={"num_negs_per_pos": given["negatives"], "corruption_scheme": ["tail"]},
        automatic_memory_optimization=False,
    )
    options = {"batch_size": given["batch_size"], "use_tqdm": False, "pin_memory": False}
    try:
        loop.train(triples_factory=factory, num_epochs=10**6, callbacks=Judge(), **options)
    except _Finished:
        yield found


def best_mrr(out):
    file = out / "history" / "000001.parquet"
    values = storage.read_table(storage.locate(file))["valid_mrr"].drop_null().to_pylist() if file.exists() else []
    return max(values, default=0.0)


@row(on_request=True)
def link_race(bench):
    """Wall time from the files to validation MRR .45, start-up included. PyKEEN runs once, for up to 30 times ours."""
    from pipelines.datasets import find_data

    folder, costs = find_data("wn18rr").path, []
    # The first turn compiles the kernels, as a new installation does once.
    for turn in range(1 + bench.rounds):
        out = bench.folder / f"run-{turn}"
        env = {"GEOSWIFT_CACHE": str(bench.folder / f"cache-{turn}"), "NUMBA_CACHE_DIR": str(bench.folder / "kernels")}
        command = ["train", "link", folder, "--out", out, f"--cpus={THREADS}", *assignments(OURS)]
        costs.append(run_command(*command, env=env, until=lambda out=out: best_mrr(out) >= GOAL))
        if best_mrr(out) < GOAL:
            raise RuntimeError(f"Our training ended at {best_mrr(out):.4f}")
    taken = np.array([cost.seconds for cost in costs[1:]])
    bench.record("ours", taken, "s", peak_gb=costs[-1].peak_gb)
    bench.record("ours, compiling the kernels first", costs[0].seconds, "s")

    env = TUNED_ALLOCATOR | {"PYSTOW_HOME": str(bench.folder)}
    peer = Contender(pykeen, folder, time.time(), LIMIT * np.median(taken), PEER, threads=THREADS, env=env)
    found = bench.compare({"peer": peer}, rounds=1)["peer"]
    ending = "reached the goal" if found["mrr"][0] >= GOAL else "stopped short of the goal"
    bench.record(f"PyKEEN MuRE, tuned allocator, {ending}", found["seconds"], "s", peak_gb=found.peak_gb)
    bench.record("PyKEEN's best validation MRR", found["mrr"])
    # A peer that was stopped has the ratio LIMIT by construction, which is no measurement.
    if found["mrr"][0] >= GOAL:
        bench.record("PyKEEN / ours", found["seconds"] / np.median(taken), "times", at_least=LIMIT)
