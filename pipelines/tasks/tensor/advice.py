"""What can be said of a tensor before a run: whether its costs know anything, and which rank suits it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import swift
from pipelines.base import progress
from pipelines.render.blocks import BLUE, GREY, ORANGE, Chart, Section, Table
from pipelines.render.charts import scale_x
from pipelines.tasks.contract import Row, Summary
from pipelines.tasks.tensor.cost_names import FILE_SETTINGS, CostName, cost_names
from pipelines.tasks.tensor.costs import build_cost
from pipelines.tasks.tensor.planning import check, user_errors
from pipelines.tasks.tensor.settings import TensorSettings
from pipelines.tasks.tensor.shards import Outline
from swift.fitting import CostChoice
from swift.ranks import RANKS
from swift.relevance import relevance
from swift.tensors import unfold

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TELLING = 2.0
"""Standard deviations."""


@dataclass(frozen=True)
class Advice:
    """Rows of `rank`, `fit`, `error`, `agreement` and `suggested`, and the same as a page."""

    rows: Sequence[Row]
    section: Section


def _fitted_part(outline: Outline, tensor: swift.SparseTensor) -> swift.SparseTensor:
    (indices, values), trained = tensor.entries(), outline.splits.views[-1].trained
    own = indices[:, 0] < trained
    return swift.SparseTensor(indices[own], values[own], (trained, *tensor.shape[1:]))


def _cost(
    outline: Outline, tensor: swift.SparseTensor, settings: TensorSettings, mode: int, name: CostName
) -> swift.Cost | None:
    labels, kept = outline.labels[mode], outline.splits.views[-1].kept[mode]
    return build_cost(name, mode, unfold(tensor, mode), labels, kept, outline.cost_files, settings, swift.Team())


def idle_costs(
    outline: Outline, tensor: swift.SparseTensor, settings: TensorSettings, summary: Summary
) -> Iterator[str]:
    """Of the files and the named costs. A cosine comes from the data, and so cannot be held against it."""
    check(settings, summary)
    tensor = _fitted_part(outline, tensor)
    for mode, named in enumerate(cost_names(settings.cost, tensor.order)):
        files = [CostName(kind) for kind in FILE_SETTINGS if f"{kind}{mode}" in outline.cost_files]
        for name in dict.fromkeys([named, *files]):
            with user_errors():
                cost = None if name.kind == "cosine" else _cost(outline, tensor, settings, mode, name)
            if cost is not None and relevance(tensor, mode, cost) < _TELLING:
                yield (
                    f"The {name.kind} cost of {outline.modes[mode]} shows no information: its neighbours are no more "
                    "alike in the data than with shuffled labels; compare it with cost=none."
                )


def rank_advice(outline: Outline, tensor: swift.SparseTensor, settings: TensorSettings, ranks: Sequence[int]) -> Advice:
    tensor, options = _fitted_part(outline, tensor), settings.options()
    names = enumerate(cost_names(settings.cost if options.uses_costs else "none", tensor.order))
    with user_errors(), progress.live() as show:
        # A cosine must come from the cells that are fitted, which only `compare_ranks` knows.
        costs: list[CostChoice] = [
            "cosine" if name.kind == "cosine" else _cost(outline, tensor, settings, mode, name) for mode, name in names
        ]
        found = swift.compare_ranks(tensor, ranks or RANKS, options, costs=costs, progress=lambda r: show(f"Rank {r}"))
    rows = [
        {"rank": rank, "fit": fit, "error": error, "agreement": agreement, "suggested": rank == found.suggested}
        for rank, fit, error, agreement in zip(found.ranks, found.fit, found.error, found.agreement, strict=True)
    ]

    def draw(figure: Figure) -> None:
        fit, agreement = figure.subplots(1, 2)
        fit.errorbar(found.ranks, found.fit, found.error, fmt="o-", color=BLUE)
        agreement.plot(found.ranks, found.agreement, "o-", color=GREY)
        for axes, title in ((fit, "held-out fit"), (agreement, "agreement between seeds")):
            axes.set(xlabel="rank", ylabel=title)
            axes.axvline(found.suggested, color=ORANGE)
            scale_x(axes, found.ranks)

    caption = f"Rank {found.suggested} is the lowest whose fit is within two standard errors of the best."
    return Advice(
        rows, Section("Which rank", [Chart("Fit and agreement", caption, draw, wide=True), Table("Ranks", rows)])
    )
