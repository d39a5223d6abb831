"""The untuned jury beside its experts, with an ablation by kind of evidence."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping

from geoselect.registry import JURY
from pipelines.api.combining import combine
from pipelines.api.training import train
from pipelines.reproduce.study import PROTOCOLS, publish
from pipelines.runs.layout import subrun
from pipelines.tasks.contract import Row
from pipelines.tasks.link import TASK

PUBLISHED = {
    "codex-s": "ComplEx-N3-RP .473",
    "wn18rr": "RotH .489, NBFNet .551",
    "fb15k-237": "ComplEx-N3-RP .388, NBFNet .415",
}
ABLATIONS = ("none", "counts", "paths+constants")


def run(out: str, *, gpu: bool, graphs: Mapping[str, str] = PUBLISHED) -> None:
    caption = (
        "Test metrics of train --set model=jury with no other setting, of its experts, and of judges that see less. "
        "One seed. A jury's valid_mrr is cross-fitted, and its seconds leave out the experts'."
    )
    publish(out, [row for graph in graphs for row in _rows(out, graph, graphs[graph], gpu=gpu)], caption=caption)


def _rows(out: str, graph: str, published: str, *, gpu: bool) -> Iterator[Row]:
    name = posixpath.basename(graph)
    whole = train(
        "link", graph, out=subrun(out, f"{name}/jury"), settings={**PROTOCOLS["link"], "model": JURY}, gpu=gpu
    )
    *experts, jury = whole.rows()
    parts = [combine(whole, out=subrun(out, f"{name}/{kinds}"), settings={"evidence": kinds}) for kinds in ABLATIONS]
    for row in (*experts, *(part.best() for part in parts), jury):
        yield {
            "graph": name,
            "model": row["model"],
            "with": row["evidence" if row["model"] == JURY else "pool"],
            "valid_mrr": row["valid_mrr"],
            **{metric: row[f"test_{metric}"] for metric in TASK.metrics},
            "seconds": row["seconds"],
            "published": published if row is jury else None,
        }
