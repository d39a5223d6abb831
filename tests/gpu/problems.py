"""Tiny trainings and fits that between them take every way through the GPU kernels."""

import numpy as np

import swift
from geoselect import Graph, Interactions, LinkSettings, LinkTraining, RankSettings, RankTraining
from swift.fitting import Fit
from swift.tensors import unfold_all

_BASELINE = {"pool": "E6", "batch_size": 6, "share": 3, "negatives": 3, "init_scale": 0.2}
_LINK = _BASELINE | {"pool": "P3+E2+D5", "curvature": 1.0}
_RANK = {"pool": "P3+D2", "batch_size": 6, "init_scale": 0.2}
TRAININGS = {
    "link gated": _LINK | {"k": 2, "hard_negatives": 1, "adversarial": 1.0},
    "link paper": _LINK | {"model": "paper", "k": 2},
    "link cross-entropy": _LINK | {"pool": "D3+C4", "k": 1, "candidates": 3, "relation_loss": 0.1, "dropout": 0.2},
    "link complex": _BASELINE | {"model": "complex", "loss": "cross_entropy", "self_answers": False},
    "link rotate": _BASELINE | {"model": "rotate"},
    "rank softmax": _RANK | {"k": 1, "candidates": 3},
    "rank smoothed": _RANK | {"pool": "E4", "similarity": "dot", "smoothing": 1},
    "rank paper": _RANK | {"model": "paper", "pool": "P3+D2+E1"},
}
FITS = {
    "all modes": {},
    "moved modes": {"blur": 1.0},
    "missing cells": {"blur": 1.0, "missing": True},
    "missing cells in all modes": {"missing": True},
}


def training(name, device, *, rows=3, entities=7, valid=3, **changes):
    """One epoch, which by default is one step."""
    random, values = np.random.default_rng(0), TRAININGS[name] | {"epochs": 1} | changes
    if name.startswith("link"):
        triples = random.integers([entities, 2, entities], size=(rows + valid, 3))
        graph = Graph(entities=entities, relations=2, train=triples[valid:], valid=triples[:valid])
        return LinkTraining(graph, LinkSettings(**values), device=device)
    pairs = np.stack(np.divmod(random.choice(entities**2, 2 * rows + valid, replace=False), entities), 1)
    data = Interactions(users=entities, items=entities, train=pairs[valid:], valid=pairs[:valid])
    return RankTraining(data, RankSettings(**values), device=device)


def fit(name, device, *, shape=(7, 5, 3), rank=3, precision="float64"):
    """The first mode has a dense cost, the second has neighbours, and the third none."""
    random, values = np.random.default_rng(0), dict(FITS[name])
    counts = random.integers(1, 9, shape) * (random.random(shape) < 0.2)
    tensor = swift.as_tensor(counts, observed=random.random(shape) > 0.2 * values.pop("missing", False))
    costs = ["cosine", swift.cosine_cost(tensor, 1, dense=False, neighbours=2), None]
    options = swift.Options(rank=rank, precision=precision, sweeps=2, start="random", **values)
    return Fit(unfold_all(tensor), options, costs=costs, team=swift.Team(device=device))
