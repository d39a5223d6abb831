"""The next item on Amazon Beauty: the models that read order, tuned alike, and the jury."""

from geoselect.rank.settings import RankSettings
from pipelines.api.answers import evaluate
from pipelines.api.combining import combine
from pipelines.api.inspection import inspect
from pipelines.api.training import train
from pipelines.reproduce.study import PROTOCOLS, Line, Trainings, grid_of, publish, run_study
from pipelines.runs import Run
from pipelines.runs.layout import subrun
from pipelines.tasks.contract import Row
from pipelines.tasks.rank import TASK

DATA = "amazon-beauty/purchases.csv"
PROTOCOL = {**PROTOCOLS["rank"], "split": "last"}
METRICS = ("ndcg_10", "hits_10")
GRIDS = {
    "popularity": ({"model": "popularity"}, [{}]),
    "transitions": ({"model": "transitions"}, grid_of(time_decay=(0.2, 0.5))),
    "SASRec": ({"model": "sequence", "similarity": "dot"}, grid_of(dropout=(0.3, 0.5))),
    "sequence": ({"model": "sequence"}, grid_of(dropout=(0.3, 0.5))),
}
PUBLISHED = {"TIGER": (0.038, 0.065), "SASRec, sampled softmax": (0.053, 0.092), "BSARec": (0.061, 0.101)}


def _of_jury(name: str, run: Run) -> Row:
    found = evaluate(run)
    later = {row["group"]: row["ndcg_10"] for row in found.breakdowns.get("timing", ())}.get("later")
    return {"model": name, **{metric: found.metrics[metric] for metric in METRICS}, "ndcg_10 on a later day": later}


def run(out: str, *, gpu: bool) -> None:
    size = TASK.size(inspect("rank", DATA, settings=PROTOCOL))
    lines = []
    for name, (given, grid) in GRIDS.items():
        lines.append(Line({"model": name}, PROTOCOL, [RankSettings.plan({**given, **each}, size)[0] for each in grid]))
    table: list[Row] = []
    for pick, (_, grid) in zip(run_study(lines, Trainings("rank", DATA, out, 1, gpu)), GRIDS.values(), strict=True):
        chosen = ", ".join(f"{name}={value}" for name, value in grid[pick.line.grid.index(pick.entry)].items())
        table.append({**pick.line.labels, "chosen": chosen or None, **pick.tested(METRICS)})
    terms = PROTOCOL | {"model": "jury", "evidence": "neighbours+time"}
    blind = train("rank", DATA, out=subrun(out, "jury-without-counts"), settings=terms, gpu=gpu)
    table.append(_of_jury("jury, on the papers' terms", blind))
    jury = combine(blind, out=subrun(out, "jury"), settings={"evidence": "counts+neighbours+time"})
    table.append(_of_jury("jury, with popularity and trends", jury))
    table += [
        {"model": f"Published: {name}", **dict(zip(METRICS, own, strict=True))} for name, own in PUBLISHED.items()
    ]
    publish(out, table, caption="Test metrics for each user's last event, among all items. No model is refitted")
