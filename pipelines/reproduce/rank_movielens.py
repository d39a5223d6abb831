"""Zhang and Jiang's comparison of spaces for item ranking on MovieLens 100K, beside our recipe and two baselines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from pipelines.errors import GeoswiftError
from pipelines.reproduce.table import publish, subrun
from pipelines.runs.layout import Row
from pipelines.task import Value
from pipelines.training import train_many

DATA, SEEDS = "ml-100k", 5
METRICS = ("map", "precision_10", "recall_10", "ndcg_10")
POOL = "2P20+2D20+E20"
PRODUCT: Mapping[str, Value] = {"k": 5, "combine": "sum"}
STOPPING: Mapping[str, Value] = {"valid_every": 5, "patience": 2}


@dataclass(frozen=True)
class Entry:
    """A line of the table. Every line but popularity tries three values of its one regulariser."""

    recipe: str
    spaces: str
    settings: Mapping[str, Value]
    tuned: str = "reg"
    values: Sequence[float] = (0.1, 0.01, 0.001)

    def grid(self) -> list[dict[str, Value]]:
        return [{**self.settings, self.tuned: value} for value in self.values]


def entries() -> list[Entry]:
    ours: dict[str, Mapping[str, Value]] = {
        **{pool: {"pool": pool} for pool in ("E100", "P100", "D100")},
        f"{POOL}, product": {"pool": POOL, **PRODUCT},
        f"{POOL}, gated, K = 2": {"pool": POOL, "k": 2},
    }
    papers: dict[str, Mapping[str, Value]] = {
        "dot product": {"pool": "E100", "similarity": "dot"},
        "4P20+E20, product": {"pool": "4P20+E20", **PRODUCT},
    }
    return [
        *(Entry("paper", name, {"model": "paper", **STOPPING, **given}) for name, given in (ours | papers).items()),
        *(Entry("ours", name, {**STOPPING, **given}, "radius", (0.5, 0.6, 0.7)) for name, given in ours.items()),
        Entry("baseline", "popularity", {"model": "popularity"}, values=(0.0,)),
        Entry("baseline", "EASE", {"model": "ease"}, values=(100.0, 300.0, 1000.0)),
    ]


def _rows_of(rows: Sequence[Row], settings: Mapping[str, Value], count: int) -> list[Row]:
    """The complete trials that these settings gave, whatever their seed."""
    from geoselect import RankSettings

    wanted = RankSettings.model_validate(settings).model_dump(exclude={"seed"})
    found = [row for row in rows if row["status"] == "complete" and wanted.items() <= row.items()]
    if len(found) < count:
        raise GeoswiftError(f"Only {len(found)} of {count} trials with {dict(settings)} completed; see their rows.")
    return found


def run(out: str, *, gpu: bool) -> None:
    lines = entries()
    grid = [settings for line in lines for settings in line.grid()]
    tried = train_many("rank", DATA, out=subrun(out, "tuning"), grid=grid, gpu=gpu).rows()
    chosen = [max(line.grid(), key=lambda settings: _rows_of(tried, settings, 1)[0]["valid_map"]) for line in lines]
    finals = train_many("rank", DATA, out=subrun(out, "final"), grid=chosen, seeds=SEEDS, gpu=gpu).rows()
    table = []
    for line, settings in zip(lines, chosen, strict=True):
        rows = _rows_of(finals, settings, SEEDS)
        cells: dict[str, Value] = {"recipe": line.recipe, "model": line.spaces}
        cells["chosen"] = f"{line.tuned} {settings[line.tuned]:g}" if len(line.values) > 1 else None
        for metric in METRICS:
            values = [row[f"test_{metric}"] for row in rows]
            cells |= {metric: fmean(values), f"{metric}_std": stdev(values)}
        table.append(cells)
    caption = f"MovieLens 100K, each user's items split 70/10/20: test metrics over {SEEDS} seeds, tuned on validation"
    publish(out, table, caption=caption)
