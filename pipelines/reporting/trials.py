"""A run's trials: their ranking, progress, cost, learning curves and failures."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pipelines.render.blocks import BLUE, GREY, ORANGE, Block, Chart, Section, Table, Verbatim
from pipelines.render.charts import legend_above, scale_x
from pipelines.reporting.evidence import traceback_of, unfinished
from pipelines.reporting.tables import brief_results
from pipelines.runs import Run
from pipelines.tasks.contract import Evidence, Row

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FIRST_LINES, _MOST_LINES = 10, 500
_MOST_CURVES = 60
_MOST_REASONS, _MOST_TRACEBACKS = 50, 5


def scored(evidence: Evidence) -> list[Row]:
    """The search trials that were validated."""
    searched = (row for row in evidence.rows if row["stage"] == "search" and row["status"] in ("complete", "pruned"))
    return [row for row in searched if row[evidence.objective] is not None]


def scatter_trials(axes: Axes, x: Sequence[float], rows: Sequence[Row], objective: str) -> None:
    """Complete trials as dots, and pruned ones as rings."""
    for status, face, edge in (("pruned", "white", "#7d8691"), ("complete", BLUE, BLUE)):
        if points := [(at, row[objective]) for at, row in zip(x, rows, strict=True) if row["status"] == status]:
            axes.plot(*zip(*points, strict=True), "o", mfc=face, mec=edge, label=f"{status} trial")


def trials_section(run: Run, evidence: Evidence) -> Section:
    blocks = _ranking(run, evidence) if len(evidence.rows) > 1 else []
    if len(scored(evidence)) > 1:
        blocks += [_best_so_far(evidence), _quality_against_cost(run, evidence)]
    return Section("Trials", blocks + _curves(run, evidence))


def _ranking(run: Run, evidence: Evidence) -> list[Block]:
    # The test metrics that are not the objective's are in the summary, and would push the table off the page.
    tested = evidence.objective.replace("valid_", "test_", 1)
    hidden = {f"test_{name}{end}" for name in run.manifest["metrics"] for end in ("", "_std")} - {
        tested,
        f"{tested}_std",
    }
    lines = [{name: value for name, value in line.items() if name not in hidden} for line in brief_results(run)]
    caption = (
        f"Final trials first, their seeds joined under the first one's number; then the best {evidence.objective}. "
        "Only final trials see the test split. Settings that all trials share are left out."
    )
    if any(row["stage"] == "race" for row in evidence.rows):
        caption += " Trials on cores come last: a race_score compares only with those of the same round."
    blocks: list[Block] = [Table("Ranking", lines[:_FIRST_LINES], caption)]
    if rest := lines[_FIRST_LINES:_MOST_LINES]:
        cut = f"Of {len(lines):,} lines; the results command prints all." if len(lines) > _MOST_LINES else ""
        blocks.append(Table(f"The next {len(rest):,}", rest, cut, folded=True))
    return blocks


def _best_so_far(evidence: Evidence) -> Chart:
    searched = [row for row in evidence.rows if row["stage"] != "final"]
    ends = np.cumsum([row["seconds"] or 0.0 for row in searched])
    unit, seconds = ("hours", 3600) if ends[-1] > 3 * 3600 else ("minutes", 60) if ends[-1] > 180 else ("seconds", 1)
    ended = {row["trial"]: end / seconds for row, end in zip(searched, ends, strict=True)}
    rows, objective = scored(evidence), evidence.objective
    x, best = [ended[row["trial"]] for row in rows], np.maximum.accumulate([row[objective] for row in rows])

    def draw(figure: Figure) -> None:
        axes = figure.add_subplot(xlabel=f"{unit}, summed over the trials in their order", ylabel=objective)
        axes.step(x, best, where="post", color=ORANGE, label="best so far")
        scatter_trials(axes, x, rows, objective)
        axes.set_xlim(left=0)
        legend_above(figure)

    found = rows[int(best.argmax())]["trial"]
    caption = f"The best came with trial {found}. If the line is still rising at the end, a larger --trials may pay."
    return Chart("The best so far", caption, draw)


def _quality_against_cost(run: Run, evidence: Evidence) -> Chart:
    rows, objective = scored(evidence), evidence.objective
    front = brief_results(run, pareto=True)[::-1]

    def draw(figure: Figure) -> None:
        axes, seconds = (
            figure.add_subplot(xlabel="seconds of the trial", ylabel=objective),
            [r["seconds"] for r in rows],
        )
        if points := [(line["seconds"], line[objective]) for line in front if line.get(objective) is not None]:
            axes.step(*zip(*points, strict=True), "o-", where="post", color=ORANGE, markersize=9, label="unbeaten")
            for line, point in zip(front, points, strict=False):
                axes.annotate(str(line["trial"]), point, xytext=(-5, 5), textcoords="offset points", ha="right")
        scatter_trials(axes, seconds, rows, objective)
        scale_x(axes, seconds)
        axes.margins(0.08)
        legend_above(figure)

    caption = (
        "No complete trial is both better and faster than a numbered one. A pruned trial is cheap because it was cut. "
        "The first trial of a process also pays for loading and compiling code."
    )
    return Chart("Quality against cost", caption, draw)


def _curves(run: Run, evidence: Evidence) -> list[Block]:
    history, objective, kept = run.history(), evidence.objective, evidence.kept
    if history.empty or history["epoch"].max() == 1:
        return []
    winning = {row["trial"] for row in [kept.row, *kept.repeats]} if kept else set()
    running = unfinished(run, evidence.rows)
    others = [row["trial"] for row in evidence.rows if row["trial"] not in winning and row["stage"] != "race"]
    step = -(-len(others) // _MOST_CURVES) or 1
    groups = [
        ("other trials", GREY, set(others[::step])),
        ("unfinished", ORANGE, running),
        ("kept settings", BLUE, winning),
    ]
    thinned = f" One in {step} of the other trials is drawn." if step > 1 else ""
    charts = [
        _curve_chart(history, objective, groups, "Validation by epoch", f"One line for each trial.{thinned}"),
        _curve_chart(
            history,
            "loss",
            groups[-1:] if winning else groups,
            "Training loss by epoch",
            "One line for each seed. Losses under other settings are on other scales." if winning else "",
        ),
    ]
    return [chart for chart in charts if chart]


def _curve_chart(
    history: pd.DataFrame, column: str, groups: Sequence[tuple[str, str, set[int]]], title: str, caption: str
) -> Chart | None:
    shown = history["trial"].isin(set().union(*(trials for _, _, trials in groups)))
    taken = history[shown & np.isfinite(history[column].astype(float))]

    def draw(figure: Figure) -> None:
        axes = figure.add_subplot(xlabel="epoch", ylabel=column)
        for name, colour, trials in groups:
            for place, (_, curve) in enumerate(taken[taken["trial"].isin(trials)].groupby("trial")):
                style = ".-" if len(curve) <= 20 else "-"
                axes.plot(curve["epoch"], curve[column], style, color=colour, lw=1.2, label=None if place else name)
        scale_x(axes, [0, int(taken["epoch"].max())])
        legend_above(figure)

    return None if taken.empty else Chart(title, caption, draw)


def failures_section(run: Run, evidence: Evidence) -> Section:
    by_reason: dict[tuple[str, str], list[int]] = defaultdict(list)
    for row in evidence.rows:
        if row["status"] in ("failed", "diverged"):
            by_reason[row["status"], row["error"] or "no reason was recorded"].append(row["trial"])
    reasons = sorted(by_reason.items(), key=lambda item: -len(item[1]))
    rows = [
        {"status": status, "count": len(trials), "trials": _listed(trials), "reason": reason}
        for (status, reason), trials in reasons[:_MOST_REASONS]
    ]
    caption = f"The {_MOST_REASONS} commonest of {len(reasons):,} reasons." if len(reasons) > _MOST_REASONS else ""
    blocks: list[Block] = [Table("", rows, caption)] if rows else []
    for trial in [trials[0] for (status, _), trials in reasons if status == "failed"][:_MOST_TRACEBACKS]:
        if traceback := traceback_of(run, trial):
            blocks.append(Verbatim(f"The traceback of trial {trial}", traceback))
    return Section("Failures", blocks)


def _listed(trials: Sequence[int]) -> str:
    return ", ".join(map(str, trials[:10])) + ", …" * (len(trials) > 10)
