"""A jury on a planted graph of millions of entities, and the index that serves it."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tests.benchmarks.commands import assignments, run_command
from tests.benchmarks.harness import Contender, row, seconds

ENTITIES = int(os.environ.get("GEOSWIFT_PLANTED_ENTITIES", 2_000_000))
FAMILY, CLAN = 16, 1024
SETTINGS = {"model": "jury", "experts": "geoselect", "pool": "D16+E16", "loss": "logistic", "optimiser": "rowwise"}
SETTINGS |= {"epochs": 3, "valid_every": 3, "lr": 0.05, "lr_decay": 0.5, "scale": 1.0, "batch_size": 5000}
SETTINGS |= {"negatives": 8, "holdout_limit": 2000}


def planted(entities):
    """Ten distinct triples an entity. Six lead into its family, two into its clan, and two compose two others."""
    random, heads = np.random.default_rng(0), np.arange(entities)

    def within(size):
        first = heads - heads % size
        count = np.minimum(size, entities - first)
        return first + (heads - first + random.integers(1, count)) % count

    tails = [within(FAMILY) for _ in range(6)] + [within(CLAN) for _ in range(2)]
    tails += [tails[1][tails[0]], tails[2][tails[6]]]
    names = random.permutation(entities)
    return [np.stack([names, np.full(entities, relation), names[own]]) for relation, own in enumerate(tails)]


def write_planted(folder, entities):
    folder.mkdir()
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t")
    for part, columns in enumerate(planted(entities)):
        pyarrow.csv.write_csv(pa.table(list(columns), ["h", "r", "t"]), folder / f"part-{part}.tsv", options)


def searches(out, entities):
    """The jury's expert over its first entities, which lie all over the graph, for queries that tuned nothing."""
    import torch

    from geoselect import Graph, Jury
    from geoselect.link import index
    from pipelines import open_run

    run = open_run(out)
    jury = Jury.from_arrays(run.model().arrays, run.settings())
    train, (expert,) = jury.graph.train, jury.experts
    rows = {name: torch.tensor(expert.arrays()[name][:entities]) for name in ("embeddings", "biases")}
    model = expert.with_attributes(entities=entities, **rows)
    graph, arrays = Graph(entities, jury.relations, train[(train[:, ::2] < entities).all(1)], []), {}
    building = seconds(lambda: arrays.update(index.build_index(model, graph)))
    indexes, random = [index.Index(model, each) for each in (arrays, {})], np.random.default_rng(1)
    indexes[0].best(np.zeros(1, int), np.zeros(1, int), 100)
    while True:
        heads, relations = random.integers((entities, 2 * jury.relations), size=(512, 2)).T
        asked, found = (heads[np.argsort(relations)], np.sort(relations), 100), []
        times = [seconds(lambda each=each: found.append(each.best(*asked).codes)) / len(heads) for each in indexes]  # noqa: B023
        recall = np.mean([np.isin(*pair) for pair in zip(*found, strict=True)])
        yield {"building": building, "indexed": times[0], "exact": times[1], "recall": recall}


@row(on_request=True)
def jury_large(bench):
    """From text files of 2 million entities and 20 million triples to a jury's answers; and its index at a million."""
    from pipelines import open_run

    data, out, queries = (bench.folder / name for name in ("data", "run", "queries.tsv"))
    write_planted(data, ENTITIES)
    queries.write_text("".join(f"{entity}\t{entity % 10}\t?\n" for entity in range(1000)))
    commands = {
        "train": ("link", data, "--out", out, *assignments(SETTINGS)),
        "predict": (out, queries, "--out", bench.folder / "answers.parquet"),
    }
    for command, arguments in commands.items():
        cost = run_command(command, *arguments)
        bench.record(f"{command}", cost.seconds, "s")
        bench.record(f"{command}, processor time", cost.cpu_seconds, "s")
        bench.record(f"{command}, the largest process", cost.peak_gb, "GB", at_most=4)
    expert, jury = open_run(out).results().test_mrr
    bench.record("test MRR of the expert, among all entities", expert)
    bench.record("test MRR of the jury", jury, at_least=expert)
    found = bench.compare({"both": Contender(searches, out, ENTITIES // 2)})["both"]
    bench.record("building the index", found["building"][0], "s")
    bench.record("the exact top 100", 1000 * found["exact"], "ms a query")
    bench.record("the index's", 1000 * found["indexed"], "ms a query")
    bench.record("the index's share of the exact top 100", found["recall"], at_least=0.95)
    bench.record("its speed", found["exact"] / found["indexed"], "times", at_least=20)
