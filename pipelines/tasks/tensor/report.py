"""The tensor task's part of a report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from pipelines.base.settings import Value
from pipelines.render.blocks import BLUE, COLOURS, GREY, ORANGE, Bar, Block, Card, Chart, Section, Table
from pipelines.render.charts import label, legend_above, scale_x
from pipelines.tasks.contract import Evidence, Kept, SavedModel
from pipelines.tasks.tensor.costs import date_order_of, label_dates, label_positions
from pipelines.tasks.tensor.filling import error_metrics
from pipelines.tasks.tensor.gaps import measured_cells
from pipelines.tasks.tensor.shards import names_of
from swift.agreement import chance_score, match_scores

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TOP_ENTRIES, _MOST_CARDS, _MOST_CURVES = 8, 100, 24
_FEWEST_POINTS, _MOST_POINTS = 6, 1500


class TensorReporter:
    def traits(self, settings: Mapping[str, Value]) -> Mapping[str, Value]:
        return settings

    def sections(self, evidence: Evidence) -> Sequence[Section]:
        fit = _fit_against_rank(evidence)
        if (kept := evidence.kept) is None:
            return [Section("Rank and stability", fit)]
        factors = [kept.model.arrays[f"factor{mode}"] for mode in range(len(kept.model.tables["modes"]))]
        reruns = [[arrays[f"factor{mode}"] for mode in range(1, len(factors))] for arrays in kept.reruns.values()]
        scores = np.array([match_scores(factors[1:], rerun) for rerun in reruns])
        stability: Block = (
            "Stability across seeds needs the factors of two or more final trials of the kept settings, which this "
            "folder does not hold. A search with a larger --seeds adds them."
        )
        if reruns:
            stability = _stability(kept, scores, float(np.mean([chance_score(factors[1:], rerun) for rerun in reruns])))
        blocks = sorted([*fit, stability], key=lambda block: isinstance(block, str))
        components = Section("Components", [*_curves(kept, factors), *_components(kept.model, factors, scores)])
        return [*_held_out_fit(kept.model), Section("Rank and stability", blocks), components]


def _held_out_fit(model: SavedModel) -> list[Section]:
    if (held := measured_cells(model.arrays).get("test")) is None:
        return []
    found = error_metrics(held, estimates := model.arrays["test.estimates"])
    some = slice(None, None, -(-len(held.values) // _MOST_POINTS))

    def draw(figure: Figure) -> None:
        axes = figure.add_subplot(xlabel="held-out value", ylabel="expected")
        axes.plot(held.values[some], held.means[some], ".", color=GREY, alpha=0.5, label="group means")
        axes.plot(held.values[some], estimates[some, 0], ".", color=BLUE, alpha=0.5, label="the model")
        axes.axline((0, 0), slope=1, color=ORANGE)
        legend_above(figure)

    caption = (
        f"On {len(held.values):,} test cells the RMSE is {found['rmse']:.3g}, and {found['means_rmse']:.3g} by group "
        f"means. The 90% intervals hold {found['coverage']:.0%} of them. A point on the line is exact."
    )
    return [Section("Fit on held-out cells", [Chart("Expected against held-out values", caption, draw)])]


def _curves(kept: Kept, factors: Sequence[np.ndarray]) -> Iterator[Chart]:
    """A mode is ordered if its labels are dates, or are numbers along which the components run smoothly."""
    _, modes, labels = names_of(kept.model)
    for name, own, factor in zip(modes, labels, factors, strict=True):
        own, order = own[: len(factor)], date_order_of(own, kept.settings)
        if len(own) < _FEWEST_POINTS or (places := label_positions(own, order)) is None:
            continue
        rows, seconds = factor[np.argsort(places)], label_dates(own, order)
        if seconds is not None or np.square(np.diff(rows, axis=0)).mean() < rows.var(0).mean():
            along = np.sort(places if seconds is None else seconds.astype("datetime64[s]"))
            count = min(rows.shape[1], _MOST_CURVES)
            caption = f"The factor of {label(name, 40)}, for the first {count} of {rows.shape[1]} components."
            yield Chart(f"Components along {label(name, 40)}", caption, partial(_draw_curves, along, rows[:, :count]))


def _draw_curves(along: np.ndarray, rows: np.ndarray, figure: Figure) -> None:
    figure.set_figheight(1 + 0.45 * rows.shape[1])
    panels = figure.subplots(rows.shape[1], sharex=True, squeeze=False)[:, 0]
    for number, (axes, column) in enumerate(zip(panels, rows.T, strict=True), 1):
        axes.plot(along, column, color=BLUE, linewidth=0.8)
        axes.set(yticks=[], ylabel=str(number))
    figure.autofmt_xdate()


def _fit_against_rank(evidence: Evidence) -> list[Block]:
    objective = evidence.objective
    rows = [row for row in evidence.rows if row["status"] in ("complete", "pruned") and row[objective] is not None]
    # With its reruns, the winner's rank would show the best of several seeds.
    rows = [row for row in rows if row["stage"] == "search"] or rows
    if len({row["rank"] for row in rows}) < 2:
        return ["Fit against rank needs validated trials of two or more ranks, as in a search that leaves rank open."]

    def draw(figure: Figure) -> None:
        axes = figure.add_subplot(xlabel="rank", ylabel=objective)
        models = list(dict.fromkeys(row["model"] for row in rows))
        for model, colour in zip(models, COLOURS, strict=False):
            own = sorted((row["rank"], row[objective]) for row in rows if row["model"] == model)
            best = dict(own)
            axes.plot(*zip(*own, strict=True), "o", color=colour, alpha=0.3, markeredgewidth=0)
            axes.plot(list(best), list(best.values()), "o-", color=colour, label=f"best of {model}")
        scale_x(axes, [row["rank"] for row in rows])
        legend_above(figure, 3)

    caption = (
        "Fit is measured on held-out data, because the training loss has another scale under other settings. Each "
        "point is a trial; their other settings differ too, and some may have been pruned."
    )
    return [Chart("Fit against rank", caption, draw)]


def _stability(kept: Kept, scores: np.ndarray, chance: float) -> Chart:
    numbers = np.arange(1, scores.shape[1] + 1)

    def draw(figure: Figure) -> None:
        axes = figure.add_subplot(xlabel="component", ylabel="match with other seeds", ylim=(0, 1.04))
        axes.bar(numbers, scores.mean(0), color=GREY, label="mean")
        axes.plot(np.tile(numbers, len(scores)), scores.ravel(), ".", color=BLUE, label="one other seed")
        axes.axhline(chance, color=ORANGE, label="by chance")
        axes.set_xlim(0.4, len(numbers) + 0.6)
        scale_x(axes, [0, len(numbers)])
        legend_above(figure)

    caption = (
        f"The mean is {scores.mean():.2f} over {len(scores) + 1} seeds, and {chance:.2f} with shuffled indices. A "
        "component's match is the product of its cosines with its partner in each mode but the samples'; 1 is the same."
    )
    if kept.settings.start == "clusters":
        caption += " Every seed starts from clusters of the samples; start=random is the sterner test."
    return Chart("Stability across seeds", caption, draw)


def _components(model: SavedModel, factors: Sequence[np.ndarray], scores: np.ndarray) -> list[Block]:
    modes, mass = model.tables["modes"]["name"].to_pylist(), np.abs(factors[0])
    weights = mass.sum(0) / (mass.sum() or 1)
    cut = f"The {_MOST_CARDS} heaviest of {len(weights):,}; the export command writes all." * (
        len(weights) > _MOST_CARDS
    )
    blocks: list[Block] = [
        "Numbered as by export and predict. Each mode lists its largest entries, with their "
        f"shares of the component's total size in that mode. {cut}"
    ]
    for r in np.sort(np.argsort(-weights, kind="stable")[:_MOST_CARDS]).tolist():
        facts = [f"{weights[r]:.1%} of the weight", *_leading_class(model, mass[:, r])]
        facts += [f"match across seeds {scores[:, r].mean():.2f}"] if len(scores) else []
        tables = [_top_entries(model, mode, modes[mode], factors[mode][:, r]) for mode in [*range(1, len(modes)), 0]]
        blocks.append(Card(f"Component {r + 1}", " · ".join(facts), tables))
    return blocks


def _leading_class(model: SavedModel, mass: np.ndarray) -> list[str]:
    """The class that is most over-represented, so that a rare outcome can lead too."""
    if "classes" not in model.arrays:
        return []
    classes = model.arrays["classes"][: len(mass)]
    classes, mass = classes[classes >= 0], mass[classes >= 0]
    if not mass.any():
        return []
    here, overall = np.bincount(classes, mass) / mass.sum(), np.bincount(classes) / len(classes)
    leader = int((here - overall).argmax())
    name = label(model.tables["classes"]["name"][leader].as_py(), 40)
    return [f"{here[leader]:.0%} on class {name}, which has {overall[leader]:.0%} of the samples"]


def _top_entries(model: SavedModel, mode: int, name: str, column: np.ndarray) -> Table:
    sizes, labels = np.abs(column), model.tables[f"labels{mode}"]["label"]
    top = [index for index in np.argsort(-sizes, kind="stable")[:_TOP_ENTRIES].tolist() if sizes[index] > 0]
    rows = [
        {
            name or " ": str(labels[index].as_py()),
            "": Bar(
                [(sizes[index] / sizes.max(), BLUE if column[index] > 0 else ORANGE)],
                f"{column[index] / sizes.sum():.1%}",
            ),
        }
        for index in top
    ]
    return Table(name, rows)
