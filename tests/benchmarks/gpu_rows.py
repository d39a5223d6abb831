"""What `gpu` times. A contender sets itself up and gives a call, which does some work and says how much."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch

import swift
from geoselect import Graph, Interactions, LinkModel, LinkSettings, LinkTraining, RankSettings, RankTraining
from geoselect import evaluate_links as evaluate
from geoselect.link.loss import batch_loss
from swift.fitting import Fit
from swift.tensors import unfold_all
from tests.benchmarks import gpu_plain
from tests.gpu.devices import DEVICE, served_by
from tests.gpu.graphs import captured

FIVEFOLD = {"x torch": 5}


class Row(NamedTuple):
    name: str
    contenders: dict
    targets: dict


def ours(contender, *given):
    """The two backends. One that gave way to the other fails, so no figure stands under the wrong name."""

    def under(backend):
        with served_by(backend):
            call, ran = contender(backend, *given)
        assert ran == backend, f"{ran} would run in place of {backend}"

        def served():
            with served_by(backend):
                return call()

        return served

    return {backend: partial(under, backend) for backend in ("triton", "torch")}


def repeated(step, work):
    """Twenty steps at a time on a GPU, so that waiting for the last one counts for little."""
    times = 20 if DEVICE == "cuda" else 1

    def call():
        for _ in range(times):
            step()
        return times * work

    return call


def products(work, *shapes, backward=True, dtype=torch.float32):
    """For each (groups, rows, depth, columns), that product, and the two that its gradients need."""
    pairs = [
        [torch.randn(groups, size, depth, device=DEVICE, dtype=dtype).squeeze(0) for size in (rows, columns)]
        for groups, rows, depth, columns in shapes
    ]

    def step():
        for a, b in pairs:
            both = a @ b.mT
            if backward:
                _ = both @ b, both.mT @ a

    return repeated(step, work)


def skewed(random, count, size):
    """Codes whose frequencies fall as a power."""
    return (count * random.random(size) ** 2).astype(np.int64)


@cache
def graph_of(entities, relations, triples):
    random = np.random.default_rng(0)
    heads = np.resize(np.arange(entities), triples)
    train = np.stack([heads, skewed(random, relations, triples), skewed(random, entities, triples)], 1)
    return Graph(entities=entities, relations=relations, train=train, valid=train[:0])


def epochs_of(training, backend, batch):
    """The product's own epochs, with their sampling and copying. In torch they are cut short, to end in time."""
    if backend == "torch":
        training._examples = training._examples[: batch * (1 if training._settings.loss == "cross_entropy" else 8)]

    def call():
        training._train_epoch()
        return len(training._examples)

    return call, training.backend


def link_epochs(backend, graph, settings):
    return epochs_of(LinkTraining(graph, settings, device=DEVICE), backend, settings.batch_size)


def rank_epochs(backend, data, settings):
    return epochs_of(RankTraining(data, settings, device=DEVICE), backend, settings.batch_size)


def batch_of(graph, settings):
    return torch.tensor(np.random.default_rng(0).choice(graph.train, settings.batch_size), device=DEVICE)


def link_graph(graph, settings):
    """One batch again and again, as a CUDA graph: what is left without the host. Training does not do this."""
    with served_by("triton"):
        training, triples = LinkTraining(graph, settings, device=DEVICE), batch_of(graph, settings)
        shared = torch.randint(graph.entities, (len(triples) // settings.share, settings.negatives), device=DEVICE)
        assert training.backend == "triton"

        def step():
            batch_loss(training._model, triples, shared, training._tables.lookup).backward()
            training._tables.step(settings.lr)

        return repeated(captured(step) if DEVICE == "cuda" else step, len(triples))


def plain_model(graph, settings):
    with served_by("torch"):
        return LinkModel(graph.entities, graph.relations, settings).to(DEVICE)


def link_plain(graph, settings):
    model, triples = plain_model(graph, settings), batch_of(graph, settings)
    optimiser, shape = torch.optim.Adam(model.parameters(), 1e-4), (len(triples), settings.negatives)

    def step():
        negatives = None if settings.loss == "cross_entropy" else torch.randint(graph.entities, shape, device=DEVICE)
        optimiser.zero_grad()
        gpu_plain.loss(model, triples, negatives).backward()
        optimiser.step()
        return len(triples)

    return step


def link_evaluation(backend, graph, settings, count):
    model = LinkModel(graph.entities, graph.relations, settings).to(DEVICE)
    return lambda: 2 * len(evaluate(model, graph.train[:count], graph.train).triples), model.kernels.name


def plain_evaluation(graph, settings, count):
    """Without the filter, and so with less to do."""
    model, triples = plain_model(graph, settings), torch.tensor(graph.train[: 2 * count], device=DEVICE)

    @torch.no_grad()
    def call():
        found = ((gpu_plain.scores(model, *some.T[:2]), some[:, 2:]) for some in triples.split(256))
        return len(torch.cat([(scores > scores.gather(1, tails)).sum(1) for scores, tails in found]).cpu())

    return call


@cache
def tensor_of(shape, nonzeros):
    random = np.random.default_rng(0)
    cells = np.unique(np.stack([skewed(random, size, nonzeros) for size in shape], 1), axis=0)
    return unfold_all(swift.SparseTensor(cells, random.integers(1, 9, len(cells)).astype(float), shape))


def costs_of(modes, reach):
    random = np.random.default_rng(0)
    for size in (columns.size for columns in modes):
        neighbours = (np.arange(size)[:, None] + np.arange(reach or size)) % size if reach else None
        yield swift.Cost(random.random((size, reach or size)), neighbours)


def swift_steps(backend, modes, reach, options):
    fit = Fit(modes, options, costs=list(costs_of(modes, reach)), team=swift.Team(device=DEVICE))
    return repeated(fit.step, 1), fit.backend


def swift_plain(modes, reach, options):
    each = [gpu_plain.Transport(*pair, options, DEVICE) for pair in zip(modes, costs_of(modes, reach), strict=True)]
    stack = torch.rand(sum(columns.size for columns in modes), options.rank, device=DEVICE)

    def step():
        out = torch.zeros_like(stack)
        for transport in each:
            transport.add_statistics(stack, out)
        return 1

    return step


def rows(*, dry):
    """The graph has the sizes of WN18RR, and the users and items those of MovieLens 1M."""
    graph, width = (graph_of(9, 2, 9), 4) if dry else (graph_of(40_943, 11, 86_835), 500)
    spheres, (share, negatives) = "D2+E2" if dry else "4D100+E100", (9, 3) if dry else (50, 50)
    for batch in (18,) if dry else (500, 5000, 25_000):
        settings = LinkSettings(pool=spheres, k=1 if dry else 2, batch_size=batch, share=share, negatives=negatives)
        rivals = {
            "graph": partial(link_graph, graph, settings),
            "straightforward": partial(link_plain, graph, settings),
            "products": partial(products, batch, (batch // share, share, width, negatives)),
        }
        name = f"Shared negatives, {spheres}, k={settings.k}, batch {batch}: triples/s"
        yield Row(name, ours(link_epochs, graph, settings) | rivals, FIVEFOLD | {"triton": 5_000_000})

    batch = 18 if dry else 1500
    for pool, precision in ((spheres, "float32"), (f"C{width}", "float32"), (f"C{width}", "bfloat16")):
        whole = {"loss": "cross_entropy", "candidates": 0, "reg": 0.0, "products": precision}
        settings, shape = LinkSettings(pool=pool, batch_size=batch, **whole), (1, batch, width, graph.entities)
        rivals = {
            "straightforward": partial(link_plain, graph, settings),
            "products": partial(products, batch, shape, dtype=getattr(torch, precision)),
        }
        name = f"Cross-entropy over all entities, {pool}, {precision}, batch {batch}: triples/s"
        yield Row(name, ours(link_epochs, graph, settings) | rivals, FIVEFOLD | {"x products": 0.5})

    given = graph, LinkSettings(pool=spheres), (count := 2 if dry else 3134)
    rivals = {
        "straightforward": partial(plain_evaluation, *given),
        "products": partial(products, 2 * count, (1, 2 * count, width, graph.entities), backward=False),
    }
    yield Row(f"Filtered evaluation, {spheres}: queries/s", ours(link_evaluation, *given) | rivals, FIVEFOLD)

    users, items, count, batch, width = (5, 7, 20, 5, 3) if dry else (6040, 3706, 1_000_000, 512, 100)
    random = np.random.default_rng(0)
    pairs = np.unique(np.stack([skewed(random, size, count) for size in (users, items)], 1), axis=0)
    data = Interactions(users=users, items=items, train=pairs, valid=pairs[:0])
    contenders = ours(rank_epochs, data, RankSettings(pool=f"P{width}", batch_size=batch, radius=0))
    rivals = {"products": partial(products, batch, (1, batch, width, items))}
    yield Row(f"Item softmax, P{width}, batch {batch}: users/s", contenders | rivals, FIVEFOLD)

    modes = tensor_of((5, 4, 3), 9) if dry else tensor_of((2000, 200, 200), 300_000)
    options = swift.Options(rank=2 if dry else 20, start="random")
    for reach in (0, 2 if dry else 16):
        rivals = {"straightforward": partial(swift_plain, modes, reach, options)}
        if not reach:
            rivals["products"] = partial(products, 1, *((1, len(own), options.rank, own.size) for own in modes))
        name = f"SWIFT, rank {options.rank}, {f'{reach} neighbours' if reach else 'dense costs'}: steps/s"
        yield Row(name, ours(swift_steps, modes, reach, options) | rivals, FIVEFOLD)
