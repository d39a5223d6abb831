"""What a user gets with no settings: `auto` against its time, and a link jury's probabilities against the truth."""

import numpy as np

from tests.benchmarks.commands import run_command
from tests.benchmarks.harness import row

TIMED = [
    ("link", "umls", 1, None),
    ("rank", "ml-1m", 1, None),
    ("tensor", "nyc-taxi", 1, None),
    ("link", "codex-s", 5, 0.49),
    ("link", "wn18rr", 5, 0.56),
    ("link", "fb15k-237", 10, 0.41),
    ("rank", "ml-1m", 20, None),
]
"""A task, its data, the minutes, and a target for the test figure."""
FEWEST_IN_A_TENTH = 50


@row(on_request=True)
def auto(bench):
    """The time that `auto` takes, and what it reaches beside its baseline."""
    import pipelines

    for task, data, minutes, target in TIMED:
        name, folder = f"{data} in {minutes} min", bench.folder / f"{data}-{minutes}"
        cost = run_command("auto", task, data, "--out", folder, "--time", f"{minutes}m")
        bench.record(f"{name}: share of the time", cost.seconds / 60 / minutes, at_least=0.9, at_most=1.1)
        run = pipelines.open_run(folder)
        metric = run.manifest["objective"].replace("valid_", "test_")
        bench.record(f"{name}: {metric}", run.best()[metric], at_least=target)
        bench.record(f"{name}: the baseline's", run.rows()[0][metric])


def tenths(run):
    """Of the top ten answers to each distinct test query: their number, mean probability and true share by tenth."""
    import pandas as pd

    import pipelines
    from pipelines.tasks.link.data import SCHEMA
    from pipelines.tasks.retrieval.coded import Coded

    data = Coded.of_model(pipelines.open_run(run).model(), SCHEMA)
    test = data.by_ids(data.splits["test"])[0].to_pandas()
    queries = pd.concat([test.assign(head="?"), test.assign(tail="?")]).drop_duplicates()
    answers = pipelines.predict(run, queries).merge(test.assign(true=1.0), how="left").fillna({"true": 0})
    groups = answers.groupby(np.minimum(answers.probability * 10, 9).astype(int))
    return groups.agg(answers=("true", "size"), said=("probability", "mean"), true=("true", "mean"))


@row(on_request=True)
def probability(bench):
    """The largest gap between `predict`'s probability and the share of test triples, in a tenth of the scale."""
    for graph in ("umls", "codex-s"):
        run_command("train", "link", graph, "--out", bench.folder / graph, "--set", "model=jury")
        found = tenths(bench.folder / graph).query(f"answers >= {FEWEST_IN_A_TENTH}")
        bench.record(graph, (found.said - found.true).abs().max(), at_most=0.1)
