"""Which settings mattered in a search."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pipelines.base.settings import Value
from pipelines.render.blocks import BLUE, Bar, Block, Chart, Section, Table
from pipelines.render.charts import label, legend_above, scale_x
from pipelines.render.formats import columns_of
from pipelines.reporting.trials import scatter_trials, scored
from pipelines.runs import Run
from pipelines.tasks.contract import Evidence, Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEWEST_TRIALS = 10
_LEAST_EXPLAINED = 0.2
"""Below this, the order of the settings is mostly chance."""
_FOLDS, _TREES, _SHUFFLES = 5, 40, 8
_MOST_PANELS, _PANELS_ACROSS, _MOST_LEVELS = 8, 4, 6

Columns = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Importance:
    explained: float
    """R squared of the trials' order, predicted by forests that had not seen them."""
    losses: Mapping[str, float]
    """How much of it is lost when a setting is shuffled, largest first."""


def importance(columns: Columns, scores: Sequence[float]) -> Importance:
    """Permutation importance in cross-validation. It takes the scores' order, so that one disaster cannot rule it."""
    from scipy.stats import rankdata
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.model_selection import KFold

    target, random = rankdata(scores), np.random.default_rng(0)
    if target.var() == 0:
        return Importance(0.0, dict.fromkeys(columns, 0.0))
    parts = [_encoded(values) for values in columns.values()]
    features, owner = np.hstack(parts), np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
    shuffled = [
        np.where(owner == setting, random.permutation(features), features)
        for setting in range(len(parts))
        for _ in range(_SHUFFLES)
    ]
    versions = np.stack([features, *shuffled])
    predicted = np.empty(versions.shape[:2])
    for seen, unseen in KFold(_FOLDS, shuffle=True, random_state=0).split(features):
        forest = RandomForestRegressor(_TREES, random_state=0).fit(features[seen], target[seen])
        predicted[:, unseen] = forest.predict(np.concatenate(versions[:, unseen])).reshape(len(versions), -1)
    errors = np.square(predicted - target).mean(1) / target.var()
    losses = dict(zip(columns, (errors[1:].reshape(-1, _SHUFFLES).mean(1) - errors[0]).tolist(), strict=True))
    return Importance(float(1 - errors[0]), dict(sorted(losses.items(), key=lambda item: -item[1])))


def _is_numeric(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _encoded(values: Sequence[Any]) -> np.ndarray:
    if _is_numeric([value for value in values if value is not None]):
        return np.array(values, float)[:, None]
    return np.array([[value == level for level in dict.fromkeys(values)] for value in values], float)


def settings_section(
    run: Run, evidence: Evidence, traits: Callable[[Mapping[str, Value]], Mapping[str, Value]]
) -> Section:
    validated, objective = scored(evidence), evidence.objective
    rows = validated + [row for row in evidence.rows if row["stage"] == "search" and row["status"] == "diverged"]
    described = [traits({name: row.get(column) for name, column in run.manifest["columns"].items()}) for row in rows]
    columns = {name: [each.get(name) for each in described] for name in columns_of(described)}
    columns = {name: values for name, values in columns.items() if len(set(values[: len(validated)])) > 1}
    blocks: list[Block] = []
    if columns and len(rows) < _FEWEST_TRIALS:
        blocks.append(f"{len(rows)} trials are too few to rank the settings; that takes {_FEWEST_TRIALS} or more.")
    elif columns:
        found = importance(columns, [row[objective] for row in validated] + [-np.inf] * (len(rows) - len(validated)))
        blocks.append(_ranking(found, len(rows)))
        columns = {name: columns[name] for name in found.losses}
    if columns:
        blocks.append(
            _panels({name: values[: len(validated)] for name, values in columns.items()}, validated, objective)
        )
    return Section("Which settings mattered", blocks)


def _ranking(found: Importance, trials: int) -> Block:
    total = sum(max(loss, 0) for loss in found.losses.values())
    if found.explained < _LEAST_EXPLAINED or not total:
        return f"The settings barely predict the order of these {trials:,} trials, so none can be said to matter most."
    shares = {name: max(loss, 0) / total for name, loss in found.losses.items()}
    caption = (
        f"From the settings, a random forest explains {found.explained:.0%} of the variance in the order of "
        f"{trials:,} trials that it had not seen. A setting's share is what is lost by shuffling it. Diverged trials "
        "count as the worst. This holds for the ranges that were searched."
    )
    rows = [{"setting": name, "share": Bar([(share, BLUE)], f"{share:.0%}")} for name, share in shares.items()]
    return Table("", rows, caption)


def _panels(columns: Columns, rows: Sequence[Row], objective: str) -> Chart:
    names = list(columns)[:_MOST_PANELS]
    lines = -(-len(names) // _PANELS_ACROSS)

    def draw(figure: Figure) -> None:
        grid = figure.subplots(lines, -(-len(names) // lines), sharey=True, squeeze=False)
        for axes, name in zip(grid.flat, names, strict=False):
            values = list(columns[name])
            if _is_numeric(values):
                scatter_trials(axes, values, rows, objective)
                scale_x(axes, values)
            else:
                common = Counter(values).most_common()
                levels = sorted((level for level, _ in common[:_MOST_LEVELS]), key=str)
                scatter_trials(axes, [levels.index(v) if v in levels else len(levels) for v in values], rows, objective)
                ticks = [label("unset" if level is None else level, 20) for level in levels]
                ticks += ["others"] * (len(common) > len(levels))
                axes.set_xticks(range(len(ticks)), ticks, rotation=20, ha="right", rotation_mode="anchor")
                axes.set_xlim(-0.5, len(ticks) - 0.5)
            axes.set_xlabel(name)
        for axes in grid[:, 0]:
            axes.set_ylabel(objective)
        for axes in grid.flat[len(names) :]:
            axes.remove()
        legend_above(figure)

    caption = "The other settings differ between the points too."
    if len(columns) > len(names):
        caption += f" Not drawn: {', '.join(list(columns)[len(names) :])}."
    return Chart("Quality against each setting", caption, draw, wide=len(names) > 1, height=0.5 + 2.1 * lines)
