"""The next item on Amazon Beauty: the models that read order, tuned alike, and juries of them."""

from pipelines.api.answers import evaluate
from pipelines.api.combining import combine
from pipelines.api.training import train
from pipelines.reproduce.study import PROTOCOLS, Given, grid_of, publish
from pipelines.runs import Run
from pipelines.runs.layout import subrun
from pipelines.tasks.contract import Row

DATA = "amazon-beauty/purchases.csv"
PROTOCOL = {**PROTOCOLS["rank"], "split": "last"}
METRICS = ("ndcg_10", "hits_10")
GRIDS: dict[str, tuple[Given, list[Given]]] = {
    "popularity": ({"model": "popularity"}, [{}]),
    "sparse_ease": ({"model": "sparse_ease"}, grid_of(reg=(4, 12))),
    "transitions": ({"model": "transitions"}, grid_of(time_decay=(0.2, 0.5))),
    "our SASRec variant": ({"model": "sequence", "similarity": "dot"}, grid_of(dropout=(0.4, 0.6))),
    "sequence": ({"model": "sequence"}, grid_of(dropout=(0.4, 0.6))),
}
JURIES = {"jury, on the papers' terms": "neighbours+time", "jury, with counts and trends": "counts+neighbours+time"}
PUBLISHED = {"TIGER": (0.038, 0.065), "SASRec, sampled softmax": (0.053, 0.092), "BSARec": (0.061, 0.101)}


def _tested(run: Run) -> Row:
    found = evaluate(run)
    later = {row["group"]: row["ndcg_10"] for row in found.breakdowns.get("timing", ())}.get("later")
    return {**{metric: found.metrics[metric] for metric in METRICS}, "ndcg_10 on a later day": later}


def run(out: str, *, gpu: bool) -> None:
    table, winners = [], []
    for name, (given, grid) in GRIDS.items():
        runs = [
            train("rank", DATA, out=subrun(out, f"{name}-{number}"), settings={**PROTOCOL, **given, **entry}, gpu=gpu)
            for number, entry in enumerate(grid)
        ]
        winners.append(max(runs, key=lambda run: run.best()["valid_map"]))
        chosen = ", ".join(f"{setting}={value}" for setting, value in grid[runs.index(winners[-1])].items())
        table.append({"model": name, "chosen": chosen or None, **_tested(winners[-1])})
    for name, evidence in JURIES.items():
        jury = combine(*winners[1:], out=subrun(out, f"jury-{evidence}"), settings={"evidence": evidence})
        table.append({"model": name, **_tested(jury)})
    table += [
        {"model": f"Published: {name}", **dict(zip(METRICS, own, strict=True))} for name, own in PUBLISHED.items()
    ]
    publish(out, table, caption="Test metrics for each user's last event, among all items. No model is refitted")
