"""`results`: the trials of one run or many, with final trials joined over their seeds."""

from __future__ import annotations

import difflib
import math
import operator
import textwrap
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING, Any, Literal

from pipelines.base import storage
from pipelines.base.conditions import parsed
from pipelines.base.errors import UserError, require_counts
from pipelines.render.formats import FORMATS
from pipelines.runs import Run, open_runs
from pipelines.runs.layout import members_of
from pipelines.runs.seeds import recipe, spread
from pipelines.tasks.contract import Row, is_refitted

if TYPE_CHECKING:
    import pandas as pd

GAP = (
    "Validation figures are often lower than the test's: validation is blind to the test rows, so a true answer among "
    "them counts as a wrong one."
)


@dataclass(frozen=True)
class _Table:
    lines: list[Row]
    settings: list[str]
    metrics: list[str]
    objectives: set[str]
    by_model: bool
    """Whether a run is a search over several models."""


def results(
    *runs: storage.PathOrUri | Run,
    top: int | None = None,
    where: Sequence[str] = (),
    group_by: Sequence[str] = (),
    pareto: bool = False,
    compare: bool = False,
    split: Literal["valid", "test"] | None = None,
) -> pd.DataFrame:
    """One line for each search trial, and one for each set of final trials that differ only in their seed.

    Such a line holds means, and each metric's sample deviation as `<metric>_std`. Finals come first, then the best on
    validation, then a race's trials on cores; refitted lines follow all others.
    `where` keeps the trials that meet conditions such as `"lr<0.1"`; `group_by` keeps the first line for
    each value of the named columns; `pareto` keeps the search trials that no other beats in both quality and seconds.

    `compare` gives instead the first run's lead over each other run on the `split`'s queries (by default the test's),
    with a paired bootstrap interval. One run alone is compared within: a jury with its experts, or a search's `models`.
    """
    import pandas as pd

    if compare or split:
        return pd.DataFrame(_compared(runs, compare, split, top is not None or where or group_by or pareto))
    return pd.DataFrame(_table(runs, top, where, group_by, pareto).lines)


def results_text(
    *runs: storage.PathOrUri | Run,
    style: str = "table",
    top: int | None = None,
    where: Sequence[str] = (),
    group_by: Sequence[str] = (),
    pareto: bool = False,
    compare: bool = False,
    split: str | None = None,
    columns: Sequence[str] = (),
) -> str:
    """`results` as text. Without `columns`, CSV and JSON have all; the other formats leave out what all lines share.

    In those, refitted lines have a table of their own.
    """
    if compare or split:
        picks = top is not None or where or group_by or pareto or columns
        return FORMATS[style](_compared(runs, compare, split, picks))
    table = _table(runs, top, where, group_by, pareto)
    if style in ("csv", "json"):
        return FORMATS[style](_only(table.lines, columns) or table.lines)
    apart = (replace(table, lines=list(lines)) for _, lines in groupby(table.lines, is_refitted))
    return "\n\n".join(FORMATS[style](_only(each.lines, columns) or _brief(each, group_by)) for each in apart)


def _only(lines: Sequence[Row], columns: Sequence[str]) -> list[Row]:
    """A metric brings its deviation."""
    names = [_column(name, line) + end for line in lines[:1] for name in columns for end in ("", "_std")]
    return [{name: line[name] for name in names if name in line} for line in lines if names]


def gap_note(*runs: storage.PathOrUri | Run) -> str:
    """Why validation figures are below the test's, where they are."""
    opened = open_runs(runs).values()
    tested = any(run.task != "tensor" and any(row["stage"] == "final" for row in run.rows()) for run in opened)
    return textwrap.fill(GAP, 80) if tested else ""


def update_text(run: Run) -> str:
    """What was added, and the figures of the parent and of the update on the update's test split."""
    counts, row = run.summary.counts, run.best()
    added = ", ".join(f"{n:,} {name[6:]}" for name, n in counts.items() if name.startswith("added_") and n)
    after = {name: row[f"test_{name}"] for name in counts["before"]}
    lines = [{"test": "before", **counts["before"]}, {"test": "after", **after}]
    return f"Added: {added}" + f"\n\n{FORMATS['table'](lines)}" * bool(after)


def _compared(runs: Sequence[storage.PathOrUri | Run], compare: bool, split: str | None, picks: object) -> list[Row]:
    from pipelines.reporting.comparing import comparison

    if not compare:
        raise UserError("--split chooses the queries of --compare; add --compare, or leave it out.")
    if picks:
        raise UserError("--compare takes kept models, and picks no trials; leave out the options that do.")
    return comparison(open_runs(runs), split or "test")


def brief_results(run: Run, *, pareto: bool = False) -> list[Row]:
    """The lines of `results`, without the columns that all of them share."""
    return _brief(_table([run], None, (), (), pareto), ())


def _brief(table: _Table, group_by: Sequence[str]) -> list[Row]:
    lines = table.lines

    def varies(name: str) -> bool:
        # An ensemble's row is empty where only its members have a setting.
        return len({line[name] for line in lines if line[name] is not None or not members_of(line)}) > 1

    labels = [name for name in ("run", "task", "dataset") if varies(name)] + ["trial", "stage", "status", "seeds"]
    settings = [name for name in table.settings if varies(name) and (name != "seed" or name in group_by)]
    many = any(map(members_of, lines)) or (table.by_model and varies("model"))
    labels += _telling(lines, settings) if many else settings
    labels += ["refit"] * any(map(is_refitted, lines))
    wanted = [name for name in table.metrics if name in table.objectives or name.startswith("test_")]
    metrics = [
        column for name in wanted if any(line[name] is not None for line in lines) for column in (name, f"{name}_std")
    ]
    metrics += ["fidelity", "race_score"] * any(line["stage"] == "race" for line in lines)
    costs = ["parameters"] * any(line["parameters"] is not None for line in lines) + ["epochs_run", "seconds"]
    shown = dict.fromkeys([*(_column(name, lines[0]) for name in group_by if lines), *labels, *metrics, *costs])
    return [{name: line[name] for name in shown} for line in lines]


def _telling(lines: Sequence[Row], settings: Sequence[str]) -> list[str]:
    """Models differ in a dozen settings. These are the models, and what else it takes to tell lines apart."""
    kept = [name for name in settings if name in ("model", "pool")]
    for name in settings:
        if len({recipe(line, [*kept, name]) for line in lines}) > len({recipe(line, kept) for line in lines}):
            kept.append(name)
    return kept


def _table(
    places: Sequence[storage.PathOrUri | Run],
    top: int | None,
    where: Sequence[str],
    group_by: Sequence[str],
    pareto: bool,
) -> _Table:
    require_counts(top=top)
    runs = open_runs(places)
    manifests = [run.manifest for run in runs.values()]
    settings = list(dict.fromkeys(column for manifest in manifests for column in manifest["columns"].values()))
    names = dict.fromkeys(name for manifest in manifests for name in manifest["metrics"])
    metrics = [f"{split}_{name}" for split in ("valid", "test") for name in names]
    objective = {label: run.manifest["objective"] for label, run in runs.items()}

    stored = {label: run.rows() for label, run in runs.items()}
    blank = dict.fromkeys(
        [
            "run",
            *(name for rows in stored.values() for row in rows[:1] for name in row),
            *settings,
            *metrics,
            "parameters",
            "fidelity",
            "race_score",
        ]
    )
    rows = [{**blank, "fidelity": 1.0, **row, "run": label} for label, rows in stored.items() for row in rows]
    for condition in where if rows else ():
        rows = _filtered(rows, condition, blank)
    lines = [_line(group, metrics) for group in _over_seeds(rows, settings, stored)]

    def quality(line: Row) -> float:
        value = line[objective[line["run"]]]
        return -math.inf if value is None else value

    def standing(line: Row) -> tuple[Any, ...]:
        """Trials on cores come last, the later rounds first."""
        if line["stage"] == "race":
            score = line["race_score"]
            return is_refitted(line), 2, score is None, -line["fidelity"], -(score or 0)
        return is_refitted(line), line["stage"] != "final", -quality(line)

    lines.sort(key=standing)
    if pareto:
        lines = _front(lines, quality)
    if group_by and lines:
        columns = [_column(name, lines[0]) for name in group_by]
        first: dict[tuple[Any, ...], Row] = {}
        for line in lines:
            first.setdefault((is_refitted(line), *(line[name] for name in columns)), line)
        lines = list(first.values())
    return _Table(
        lines[:top], settings, metrics, set(objective.values()), any(each.get("models") for each in manifests)
    )


def _column(name: str, row: Row) -> str:
    if (spelled := name.strip().lower()) in row:
        return spelled
    close = difflib.get_close_matches(spelled, row, n=1)
    cure = f"did you mean {close[0]}?" if close else f"the columns are {', '.join(row)}."
    raise UserError(f"The results have no column {name!r}; {cure}")


def _filtered(rows: Sequence[Row], condition: str, columns: Row) -> list[Row]:
    name, compare, text = parsed(condition, "model=ease or 'lr<0.1'")
    name = _column(name, columns)

    def meets(value: Any) -> bool:
        if value is None:
            return compare in (operator.eq, operator.ne) and compare(text.lower() in ("", "null", "none"), True)
        if isinstance(value, str | bool):
            return compare(str(value).lower(), text.lower())
        if text.lower() in ("", "null", "none"):
            return compare is operator.ne
        try:
            return compare(value, float(text))
        except ValueError:
            raise UserError(f"--where {condition}: {name} holds numbers, and {text!r} is not one.") from None

    return [row for row in rows if meets(row[name])]


def _over_seeds(rows: Sequence[Row], settings: Sequence[str], runs: Mapping[str, Sequence[Row]]) -> list[list[Row]]:
    same = ["task", "data_hash", "status", "workers", *settings]
    groups: dict[tuple[Any, ...], dict[Any, Row]] = defaultdict(dict)
    for row in rows:
        key = recipe(row, same) if row["stage"] == "final" else (row["run"], row["trial"])
        # Ensembles are alike only if their members are.
        members = [part for part in runs[row["run"]] if part["trial"] in members_of(row)] if row.get("members") else []
        key += tuple(recipe(part, same) for part in members)
        # The same seed in two runs is one measurement, not two.
        groups[key].setdefault(tuple(part["seed"] for part in (*members, row)), row)
    return [list(group.values()) for group in groups.values()]


def _line(group: Sequence[Row], metrics: Sequence[str]) -> Row:
    line = {**group[0], "seeds": len(group)}
    for name in metrics:
        line |= spread(group, name)
    if len(group) > 1:
        line |= {name: spread(group, name)[name] for name in ("best_epoch", "epochs_run", "seconds")}
    return line


def _front(lines: Sequence[Row], quality: Callable[[Row], float]) -> list[Row]:
    complete = [line for line in lines if line["stage"] == "search" and line["status"] == "complete"]
    front: list[Row] = []
    for line in sorted(complete, key=lambda line: (-quality(line), line["seconds"])):
        if not front or line["seconds"] < front[-1]["seconds"]:
            front.append(line)
    return front
