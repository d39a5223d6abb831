"""Whether the gate sends tree-like relations to balls, and cyclic ones to spheres. It runs in the driver."""

import math
import tempfile
from pathlib import Path

import numpy as np

import geoselect
from pipelines.base.settings import Value
from pipelines.reproduce.study import publish
from pipelines.tasks.link.demo import write_demo_graph

SEEDS = 10
POOLS = (("P2+D2+E2", 1), ("2P2+2D2+E2", 2))
TREE_RELATIONS = ("child_of", "parent_of", "sibling_of", "descends_from")
_RECIPE = {"epochs": 60, "valid_every": 60, "lr": 0.02, "lr_decay": 0.97, "curvature": 1.0, "negatives": 32}


def _graph() -> tuple[geoselect.Graph, np.ndarray]:
    """The graph, and which of its relations are the tree's."""
    with tempfile.TemporaryDirectory() as folder:
        named = np.loadtxt(write_demo_graph(Path(folder), trees=1, depth=5, cycles=6, length=60), str)
    entities, ends = np.unique(named[:, ::2], return_inverse=True)
    relations, kinds = np.unique(named[:, 1], return_inverse=True)
    triples = np.random.default_rng(0).permutation(np.stack([ends[:, 0], kinds, ends[:, 1]], 1))
    valid, train = np.split(triples, [len(triples) // 10])
    return geoselect.Graph(len(entities), len(relations), train, valid), np.isin(relations, TREE_RELATIONS)


def table(seeds: int) -> list[dict[str, Value]]:
    (graph, of_tree), rows = _graph(), []
    for pool, k in POOLS:
        kinds, chosen = np.array(geoselect.Pool.parse(pool).kinds), []
        for seed in range(seeds):
            settings = geoselect.LinkSettings.model_validate(_RECIPE | {"pool": pool, "k": k, "seed": seed})
            model = geoselect.LinkTraining(graph, settings).fit()
            assert isinstance(model, geoselect.LinkModel)
            chosen.append(kinds[model.chosen([0] * graph.relations, range(graph.relations))])
        for name, relations, kind in ("tree", of_tree, "P"), ("cycles", ~of_tree, "D"):
            shares = (np.stack(chosen)[:, relations] == kind).mean((1, 2))
            row: dict[str, Value] = {"pool": pool, "k": k, "relations": name, "sent_to": kind}
            row |= {"share": float(shares.mean()), "share_se": float(shares.std(ddof=1)) / math.sqrt(seeds)}
            rows.append(row | {"chance": float(np.mean(kinds == kind))})
    return rows


def run(out: str, *, gpu: bool) -> None:
    caption = (
        f"The share of the gate's choices that went to one kind of space: mean and standard error of {SEEDS} seeds."
    )
    publish(out, table(SEEDS), caption=caption)
