"""From the files of WN18RR to a validation MRR of .45, by `geoswift train` and by PyKEEN."""

import time
import warnings
from pathlib import Path

import numpy as np

from pipelines.base import storage
from tests.benchmarks.commands import assignments, run_command
from tests.benchmarks.harness import Contender, row
from tests.benchmarks.link_speed import ALLOCATORS

GOAL, TIMES, LIMIT, THREADS = 0.45, 8, 30, 2
OURS = {"pool": "E64", "lr": 0.01, "scale": 4, "lr_decay": 0.9, "valid_every": 2}
PEER = {
    "model": "MuRE",
    "options": {"embedding_dim": 64, "loss": "nssa", "loss_kwargs": {"margin": 0.0, "adversarial_temperature": 1.0}},
    "optimizer": "Adam",
    "batch_size": 1024,
    "negatives": 16,
    "lr": 0.01,
    "lr_decay": 1.0,
}
"""The soonest at the goal of those tried on the validation split."""


def _factors(model, heads, relations):
    """Queries, points and their offsets, whose products order the tails as PyKEEN's own scores do."""
    import torch

    points, *biases = (each() for each in model.entity_representations)
    maps = [each()[relations] for each in model.relation_representations]
    name = type(model).__name__
    queries = points[heads] * maps[1] + maps[0] if name == "MuRE" else points[heads] * maps[0]
    if points.is_complex():
        queries, points = (torch.view_as_real(x).flatten(1) for x in (queries, points))
    if name in ("ComplEx", "DistMult"):
        return queries, points, torch.zeros(len(points))
    return 2 * queries, points, (biases[1] if biases else 0) - points.square().sum(1)


def validation_mrr(model, train, valid):
    """By our protocol, from triples with their reciprocals. PyKEEN's evaluator would need minutes, so the scores come
    from a matrix product, and a sample's order is checked against the model's own."""
    import pandas as pd
    import torch

    known = pd.DataFrame(torch.cat([train, valid]).numpy(), columns=["head", "relation", "tail"])
    reciprocals = []
    for some in valid.split(256):
        heads, relations, tails = some.T
        queries, points, offsets = _factors(model, heads, relations)
        scores = torch.addmm(offsets, queries, points.T)
        if not reciprocals:
            theirs = model.score_t(some[:2, :2])
            ordered = theirs.gather(1, scores[:2].argsort(1))
            torch.testing.assert_close(ordered, theirs.sort(1).values, rtol=1e-3, atol=1e-3)
        own = scores.gather(1, tails[:, None])
        others = pd.DataFrame({"head": heads, "relation": relations}).reset_index().merge(known)
        scores[others["index"].tolist(), others["tail"].tolist()] = -torch.inf
        reciprocals.append(1 / (1 + (scores > own).sum(1) + (scores == own).sum(1) / 2))
    return float(torch.cat(reciprocals).mean())


class _Finished(Exception):
    pass


def pykeen(folder, began, allowed, given, seed=0):
    """Validates after every epoch and when the time is up, with its clock stopped."""
    import torch
    from pykeen.models import model_resolver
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
    model = model_resolver.make(given["model"], given["options"], triples_factory=factory, random_seed=seed)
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
        optimizer=given["optimizer"],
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


def our_turn(bench, folder, turn):
    out = bench.folder / f"run-{turn}"
    env = {"GEOSWIFT_CACHE": str(bench.folder / f"cache-{turn}"), "NUMBA_CACHE_DIR": str(bench.folder / "kernels")}
    command = ["train", "link", folder, "--out", out, f"--cpus={THREADS}", *assignments(OURS | {"seed": turn})]
    cost = run_command(*command, env=env, until=lambda: best_mrr(out) >= GOAL)
    if best_mrr(out) < GOAL:
        raise RuntimeError(f"Our training ended at {best_mrr(out):.4f}")
    return cost


@row(on_request=True)
def link_race(bench):
    """Wall time from the files to validation MRR .45, start-up included. Each round has another seed."""
    from pipelines.data.datasets import find_data

    folder, ours, theirs = find_data("wn18rr").path, [], {name: [] for name in ALLOCATORS}
    bench.record("ours, compiling the kernels first", our_turn(bench, folder, 0).seconds, "s")
    for turn in range(1, 1 + bench.rounds):
        ours.append(our_turn(bench, folder, turn))
        for name, allocator in ALLOCATORS.items():
            given = folder, time.time(), LIMIT * ours[-1].seconds, PEER, turn
            peer = Contender(pykeen, *given, threads=THREADS, env=allocator | {"PYSTOW_HOME": str(bench.folder)})
            theirs[name].append(bench.compare({"peer": peer}, rounds=1)["peer"])
    taken = np.array([cost.seconds for cost in ours])
    bench.record("ours", taken, "s", peak_gb=ours[-1].peak_gb)
    for name, runs in theirs.items():
        seconds, mrr = (np.concatenate([run[figure] for run in runs]) for figure in ("seconds", "mrr"))
        bench.record(f"PyKEEN, {name}", seconds, "s", peak_gb=runs[-1].peak_gb)
        bench.record(f"PyKEEN, {name}: its best validation MRR", mrr)
        # A peer that was stopped has the ratio LIMIT by construction, which is no measurement.
        if (reached := mrr >= GOAL).any():
            bench.record(f"PyKEEN, {name} / ours", (seconds / taken)[reached], "times", at_least=TIMES)
