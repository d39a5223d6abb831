"""Every ranking model and the jury against implicit's ALS, on MovieLens and Gowalla."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from importlib.util import find_spec

import pyarrow as pa

from geoselect.rank.settings import METRICS, RankSettings
from geoselect.spec import LogSize
from pipelines.api.combining import combine
from pipelines.api.training import train
from pipelines.base.errors import UserError
from pipelines.data.datasets import find_data
from pipelines.data.frames import as_file
from pipelines.reproduce.rank_grids import CONTESTS, Contest
from pipelines.reproduce.study import PROTOCOLS, Given, Line, Pick, Trainings, publish, run_study
from pipelines.runs import Run
from pipelines.runs.layout import subrun
from pipelines.runs.seeds import repeats
from pipelines.tasks.contract import Row
from pipelines.tasks.rank import TASK
from pipelines.tasks.rank.data import code_interactions, interactions
from pipelines.tasks.rank.reading import open_splits

_AT_THE_CUTOFF = ("map", "recall_cut", "ndcg_cut", "coverage", "popularity")


@contextmanager
def unsplit(name: str) -> Iterator[str]:
    """The data as one file. MovieLens has no official split, so a copy that comes split is merged."""
    sources = open_splits(find_data(name), TASK.settings(**PROTOCOLS["rank"]))
    with as_file(pa.concat_tables(s.read() for s in sources.values()) if len(sources) > 1 else name, name) as file:
        yield file


def _tuned(contest: Contest, bench: Trainings, size: LogSize) -> list[tuple[Pick, Given]]:
    """For each model and variant: its pick among the grid's entries, and those settings with the data's defaults."""
    grids, lines = {**contest.grids, **contest.variants}, []
    for name, grid in grids.items():
        common = {"model": name if name in contest.grids else "geoselect", "cutoff": contest.cutoff}
        lines.append(Line({"model": name}, {}, [RankSettings.plan({**common, **entry}, size)[0] for entry in grid]))
    return [
        (replace(pick, entry=grid[pick.line.grid.index(pick.entry)]), pick.entry)
        for pick, grid in zip(run_study(lines, bench), grids.values(), strict=True)
    ]


def _refitted(tuned: Sequence[tuple[Pick, Given]], bench: Trainings, juries: Sequence[Run]) -> list[Pick]:
    """A choice that is the default has been refitted already, as an expert of the juries."""
    picks, done = [], [row for run in juries for row in run.rows()]
    for pick, given in tuned:
        line = Line(pick.line.labels, {**given, "refit": "true"})
        wanted, own = (
            TASK.settings(**{**PROTOCOLS["rank"], **line.settings}).model_dump(),
            subrun(bench.out, f"refitted-{given['model']}"),
        )
        rows = repeats(done, wanted, wanted) or run_study([line], replace(bench, out=own))[0].rows
        picks.append(replace(pick, rows=rows))
    return picks


def _juries(contest: Contest, bench: Trainings) -> list[Run]:
    """Untuned, as `train` makes them."""
    given = {**PROTOCOLS["rank"], "model": "jury", "cutoff": contest.cutoff, "refit": contest.official}
    return [
        train("rank", bench.data, out=subrun(bench.out, f"jury-{seed}"), settings=given | {"seed": seed}, gpu=bench.gpu)
        for seed in range(contest.seeds)
    ]


def _kept(name: str, runs: Sequence[Run]) -> Pick:
    return Pick(Line({"model": name}, {}), {}, [run.best() for run in runs])


def _rows(picks: Sequence[Pick], contest: Contest) -> list[Row]:
    metrics = _AT_THE_CUTOFF if contest.cutoff else METRICS
    return [{**pick.line.labels, "chosen": pick.spelled(), **pick.tested(metrics)} for pick in picks]


def _contest(contest: Contest, bench: Trainings) -> list[Row]:
    from pipelines.reproduce.implicit_als import Fits

    settings = TASK.settings(**PROTOCOLS["rank"])
    coded, _ = code_interactions(open_splits(find_data(bench.data), settings), settings)
    tuned = _tuned(contest, bench, interactions(coded).size)
    picks, models = [pick for pick, _ in tuned], len(contest.grids)
    if contest.variants:
        caption = "geoselect and its variants, not refitted: test metrics after equal tuning on validation"
        publish(bench.out, _rows([picks[0], *picks[models:]], contest), caption=caption)
    juries = _juries(contest, bench)
    picks = _refitted(tuned[:models], bench, juries) if contest.official else picks[:models]
    rival = Line({"model": "implicit's ALS"}, {}, contest.implicit)
    picks += run_study([rival], Fits(coded, bench.out, contest.seeds, contest.cutoff, contest.official))
    if contest.official:
        # Such a set kept only items with enough users, so one that has few in train is likely to be held out.
        blind = {"evidence": "neighbours", "cutoff": contest.cutoff}
        run = combine(juries[0], out=subrun(bench.out, "jury-without-counts"), settings=blind)
        picks.insert(0, _kept("jury without counts", [run]))
    return _rows([_kept("jury", juries), *picks], contest)


def run(out: str, *, gpu: bool) -> None:
    if find_spec("implicit") is None:
        raise UserError("rank-baselines runs the ALS of the implicit package; install it with `pip install implicit`.")
    table = []
    for name, contest in CONTESTS.items():
        with nullcontext(name) if contest.official else unsplit(name) as data:
            rows = _contest(contest, Trainings("rank", data, subrun(out, name), contest.seeds, gpu))
        table += [{"data": name, "refitted": contest.official, "cutoff": contest.cutoff, **row} for row in rows]
    publish(out, table, caption="Test metrics. On each data set, every model but the jury is tuned alike on validation")
