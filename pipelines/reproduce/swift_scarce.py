"""SWIFT beside CP-APR and its cheap rival where data is scarce, with the same costs and the same tuning."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pipelines.base import progress, storage
from pipelines.base.version import own_version
from pipelines.data import encoders
from pipelines.data.datasets import find_data
from pipelines.reproduce.study import Given, Line, Pick, grid_of, publish, run_study
from pipelines.reproduce.swift_jobs import Draw, Titles, bump_draw, title_draws, trip_draws
from pipelines.runs.layout import subrun
from pipelines.runs.seeds import spread
from pipelines.tasks.contract import Row
from pipelines.tasks.tensor.cells import Cells
from pipelines.tasks.tensor.settings import TensorData
from pipelines.tasks.tensor.sources import read_corpus
from swift import UNTUNED, Options, Team, factorise

TUNING, REPORTED, STEPS = 3, 5, 50
Job = tuple[Sequence[Draw], Sequence[Draw]]
"""The draws that choose settings, and those that are reported."""


LINES = (
    Line({"model": "CP-APR"}, {"model": "cp-apr"}, grid_of(steps=(1, 2, 3, 4, 6, 8, 12, 18, 25, 50, 100, 200))),
    Line({"model": "SWIFT, untuned"}, UNTUNED),
    Line({"model": "SWIFT"}, {"deblur": 20}, grid_of(blur=(0.7, 1.4), lam=(0.03, 0.15, 0.5), steps=(15, 50))),
    Line({"model": "Blurred CP-APR"}, {"model": "cp-blur"}, grid_of(blur=(0.5, 1, 2), deblur=(10, 40), steps=(15, 50))),
)
"""Twelve candidates for each that is tuned. The rival comes last."""
UNFACTORISED = Line(
    {"model": "Logistic regression on the vectors"}, {}, grid_of(c=np.geomspace(0.1, 200, 12).round(1).tolist())
)


def scored(draw: Draw, given: Given) -> float:
    if "c" in given and isinstance(draw, Titles):
        return draw.unfactorised(given["c"])
    options = Options(**{"rank": draw.rank, "steps": STEPS, **given})
    return draw.score(factorise(draw.tensor, options, costs=draw.costs(), team=Team(threads=1)))


@dataclass(frozen=True)
class Draws:
    """A `Benchmark` that keeps its scores in the JSON file `kept`."""

    job: Job
    kept: storage.Location

    def _scores(self, part: int, given: Given) -> list[float]:
        known, key = storage.read_hint(self.kept) or {}, json.dumps([own_version(), part, given])
        if key not in known:
            known[key] = [scored(draw, given) for draw in self.job[part]]
            storage.write_json(self.kept, known)
        return known[key]

    def validate(self, lines: Sequence[Line]) -> Iterable[Sequence[float]]:
        return [[float(np.mean(self._scores(0, given))) for given in line.candidates()] for line in lines]

    def repeat(self, chosen: Sequence[Given]) -> Iterable[Sequence[Row]]:
        return [[{"score": score} for score in self._scores(1, given)] for given in chosen]


def jobs() -> Iterator[tuple[str, Job]]:
    articles = read_corpus(find_data("bbc"), TensorData(source="documents"))
    for count in (100, 400):
        yield f"{count} titles", title_draws(articles, count, TUNING, REPORTED)
    taxi = read_corpus(find_data("nyc-taxi"), TensorData()).content
    assert isinstance(taxi, Cells)
    yield "1,000 trips", trip_draws(taxi.whole, TUNING, REPORTED)
    for name, shift in (("shifted bumps", 4), ("bumps in place", 0)):
        draws = [bump_draw(seed, shift) for seed in range(TUNING + REPORTED)]
        yield name, (draws[:TUNING], draws[TUNING:])


def lead(pick: Pick, rival: Pick) -> Row:
    """The mean gap to the rival on the same draws, and its standard error."""
    gaps = [own["score"] - other["score"] for own, other in zip(pick.rows, rival.rows, strict=True)]
    return {"lead": float(np.mean(gaps)), "lead_se": float(np.std(gaps, ddof=1) / np.sqrt(len(gaps)))}


def run(out: str, *, gpu: bool) -> None:
    scores = "The scores are accuracy for titles, nats a trip over uniform, and the factor match for bumps."
    _compare(out, jobs(), LINES, scores)


def run_with_text(out: str, *, gpu: bool) -> None:
    articles = read_corpus(find_data("bbc"), TensorData(source="documents"))
    encoder, words = encoders.chosen(encoders.AUTO)
    both = {
        name: title_draws(articles, 100, TUNING, REPORTED, learned=learned, encoder=encoder)
        for name, learned in (("encoder", False), ("encoder and context", True))
    }
    _compare(
        out, both.items(), (UNFACTORISED, *LINES[1:]), f"The score is accuracy from 100 titles, encoded by {words}."
    )


def _compare(out: str, named: Iterable[tuple[str, Job]], lines: Sequence[Line], scores: str) -> None:
    table, parts = [], storage.locate(subrun(out, "parts"))
    for number, (name, job) in enumerate(named):
        progress.say(f"Tuning and scoring: {name}")
        picks = run_study(lines, Draws(job, storage.child(parts, f"{number}.json")))
        for pick in picks:
            cells = {**spread(pick.rows, "score"), **lead(pick, picks[-1]), "chosen": pick.spelled()}
            table.append({"job": name, **pick.line.labels, **cells})
    caption = (
        f"Scarce data: mean and deviation over {REPORTED} draws. Settings were chosen from 12 candidates on {TUNING} "
        f"other draws. {scores} The lead is over blurred CP-APR on the same draws, with its standard error."
    )
    publish(out, table, caption=caption)
