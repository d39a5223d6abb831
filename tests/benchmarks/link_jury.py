"""What a link jury costs: to train, to ask, and beside a hub."""

import time

import numpy as np

from tests.benchmarks.commands import run_command
from tests.benchmarks.harness import Contender, row, seconds

MINUTES = {"codex-s": 5, "wn18rr": 15, "fb15k-237": 45}
QUERIES, LEAVES = 2000, 1_000_000


def answers(run):
    """A round predicts the top 10, with probabilities, for test queries in a random order. Loading counts."""
    import pandas as pd

    import pipelines
    from pipelines.tasks.link.data import SCHEMA
    from pipelines.tasks.retrieval.coded import Coded

    data = Coded.of_model(pipelines.open_run(run).model(), SCHEMA)
    triples = data.splits["test"].T
    named = pd.DataFrame(
        {name: data.ids[SCHEMA[name]].take(codes).to_pylist() for name, codes in zip(SCHEMA, triples, strict=True)}
    )
    queries = pd.concat([named.assign(head="?"), named.assign(tail="?")]).sample(frac=1, random_state=0)[:QUERIES]
    pipelines.predict(run, queries[:10])
    while True:
        yield {"ms": 1000 * seconds(lambda: pipelines.predict(run, queries)) / len(queries)}


@row(on_request=True)
def jury_cost(bench):
    """`train link --set model=jury` and `predict` on three graphs."""
    for graph, minutes in MINUTES.items():
        cost = run_command("train", "link", graph, "--out", run := bench.folder / graph, "--set", "model=jury")
        bench.record(f"{graph}: the command", cost.seconds / 60, "min", at_most=minutes)
        bench.record(f"{graph}: its processor time", cost.cpu_seconds / 60, "min", at_most=10)
        bench.record(f"{graph}: all processes at their peak", cost.total_gb, "GB", at_most=6)
        found = bench.compare({"ours": Contender(answers, str(run), threads=2)})["ours"]
        bench.record(f"{graph}: a query", found["ms"], "ms", at_most=3)


def hub():
    """Every leaf is a member of the hub, and follows two other leaves. A round mines, fits and asks."""
    from geoselect import Graph, LinkSettings, LinkTraining, fit_jury

    def graph_of(leaves):
        random, own = np.random.default_rng(0), np.arange(1, leaves + 1)
        others = [(own, 0, 0), *((own, 1, random.permutation(own)) for _ in range(2))]
        triples = random.permutation(np.concatenate([np.column_stack(np.broadcast_arrays(*each)) for each in others]))
        graph = Graph(leaves + 1, 2, triples[300:], triples[:300])
        return graph, LinkTraining(graph, LinkSettings(pool="E8", epochs=1, batch_size=5000, negatives=4)).fit()

    small, expert = graph_of(2000)
    fit_jury(small, [expert])
    graph, expert = graph_of(LEAVES)
    while True:
        began = time.perf_counter()
        jury = fit_jury(graph, [expert])
        fitted = time.perf_counter() - began
        yield {
            "fit": fitted,
            "hub": seconds(lambda jury=jury: jury.scores([0], [2])),
            "leaf": seconds(lambda jury=jury: jury.scores([5], [1])),
        }


@row
def jury_hub(bench):
    """A jury on a graph in which one entity has a million neighbours."""
    found = bench.compare({"ours": Contender(hub)})["ours"]
    bench.record("mining and fitting", found["fit"], "s", at_most=120)
    bench.record("the process at its peak", found.peak_gb, "GB", at_most=4)
    for name in ("hub", "leaf"):
        bench.record(f"a query of the {name}", 1000 * found[name], "ms", at_most=250)
