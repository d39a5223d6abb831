"""What the ranking reproductions share: each line tunes on validation data, and then repeats its choice over seeds."""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

from pipelines.api.training import train_many
from pipelines.base.errors import GeoswiftError
from pipelines.base.settings import Value
from pipelines.runs.layout import subrun
from pipelines.tasks.contract import Row
from pipelines.tasks.rank import TASK

Given = Mapping[str, Value]


def _rows_of(rows: Sequence[Row], settings: Given, count: int) -> list[Row]:
    """The complete trials that these settings gave, whatever their seed."""
    wanted = TASK.settings.model_validate(settings).model_dump(exclude={"seed"})
    found = [row for row in rows if row["status"] == "complete" and wanted.items() <= row.items()]
    if len(found) < count:
        raise GeoswiftError(f"Only {len(found)} of {count} trials with {dict(settings)} completed; see their rows.")
    return found


def tuned_and_tested(
    data: str, out: str, grids: Sequence[Sequence[Given]], *, seeds: int, gpu: bool
) -> list[tuple[Given, dict[str, Value]]]:
    """For each grid, the settings with the best validation MAP, and their test metrics' means and deviations."""
    candidates = [settings for grid in grids for settings in grid]
    tried = train_many("rank", data, out=subrun(out, "tuning"), grid=candidates, gpu=gpu).rows()
    chosen = [max(grid, key=lambda settings: _rows_of(tried, settings, 1)[0]["valid_map"]) for grid in grids]
    finals = train_many("rank", data, out=subrun(out, "final"), grid=chosen, seeds=seeds, gpu=gpu).rows()
    found = []
    for settings in chosen:
        rows = _rows_of(finals, settings, seeds)
        cells: dict[str, Value] = {}
        for metric in TASK.metrics:
            values = [row[f"test_{metric}"] for row in rows]
            cells |= {metric: fmean(values), f"{metric}_std": stdev(values)}
        found.append((settings, cells))
    return found
