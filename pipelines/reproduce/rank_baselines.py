"""The default ranking model against ALS and EASE on MovieLens, with as many validation trials for each."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product

import pyarrow as pa

from pipelines.base.settings import Value
from pipelines.data.datasets import find_data
from pipelines.data.frames import as_file
from pipelines.reproduce.study import Line, Trainings, publish, run_study
from pipelines.runs.layout import subrun
from pipelines.tasks.rank import TASK
from pipelines.tasks.rank.data import open_splits

DATA, SEEDS = ("ml-100k", "ml-1m"), 3
CHOICES: Mapping[str, Mapping[str, Sequence[Value]]] = {
    "geoselect": {"radius": (0.5, 0.6, 0.7), "curvature": (1, 3), "lr": (0.01, 0.02)},
    "als": {"pool": ("E64", "E128"), "reg": (15, 30, 60), "confidence": (2, 4)},
    "ease": {"reg": (50, 75, 100, 150, 200, 300, 400, 600, 800, 1200, 1600, 2400)},
}


def line(model: str) -> Line:
    grid = [dict(zip(CHOICES[model], values, strict=True)) for values in product(*CHOICES[model].values())]
    return Line({"model": model}, {"model": model, "valid_every": 4, "patience": 3}, grid)


@contextmanager
def unsplit(name: str) -> Iterator[str]:
    """The data as one file. MovieLens has no official split, so a copy that comes split is merged."""
    sources = open_splits(find_data(name), TASK.settings())
    with as_file(pa.concat_tables(s.read() for s in sources.values()) if len(sources) > 1 else name, name) as file:
        yield file


def run(out: str, *, gpu: bool) -> None:
    table = []
    for name in DATA:
        with unsplit(name) as data:
            for pick in run_study([*map(line, CHOICES)], Trainings("rank", data, subrun(out, name), SEEDS, gpu)):
                table.append({"data": name, **pick.line.labels, "chosen": pick.spelled()} | pick.tested(TASK.metrics))
    caption = f"Each user's items split 70/10/20: test metrics over {SEEDS} seeds, after equal tuning on validation"
    publish(out, table, caption=caption)
