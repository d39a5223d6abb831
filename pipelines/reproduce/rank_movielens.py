"""Zhang and Jiang's comparison of spaces for item ranking on MovieLens 100K, beside our recipe and two baselines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipelines.base.settings import Value
from pipelines.reproduce.study import tuned_and_tested
from pipelines.reproduce.table import publish

DATA, SEEDS = "ml-100k", 5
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


def run(out: str, *, gpu: bool) -> None:
    lines, table = entries(), []
    found = tuned_and_tested(DATA, out, [line.grid() for line in lines], seeds=SEEDS, gpu=gpu)
    for line, (settings, metrics) in zip(lines, found, strict=True):
        chosen = f"{line.tuned} {settings[line.tuned]:g}" if len(line.values) > 1 else None
        table.append({"recipe": line.recipe, "model": line.spaces, "chosen": chosen, **metrics})
    caption = f"MovieLens 100K, each user's items split 70/10/20: test metrics over {SEEDS} seeds, tuned on validation"
    publish(out, table, caption=caption)
