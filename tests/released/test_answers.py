"""Runs that 0.1.0 wrote give the answers that they gave, and can be built on. `cases.py` made the archives."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import pipelines
from tests.released.cases import TRAINED, questions

RELATION_QUERY = 9
"""The row of the link query that asks for a relation."""


@pytest.fixture(params=TRAINED)
def folder(request, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "format-2" / f"{request.param}.zip", tmp_path / request.param)
    return tmp_path / request.param


def assert_same_answers(answers, stored):
    """A jury's probability may be corrected, and with it the scores that are its log-odds."""
    stored = pd.DataFrame(stored)
    if "probability" in stored and "class" not in stored:
        assert answers.probability[stored.probability.notna()].between(0, 1).all()
        if "head" in stored:
            is_log_odds = stored["query"] == RELATION_QUERY if "query" in stored else stored["rank"] > 0
            stored.loc[is_log_odds, "score"] = answers.score
        del stored["probability"]
    pd.testing.assert_frame_equal(answers[stored.columns], stored, check_dtype=False, rtol=1e-3, atol=1e-3)


def test_a_released_run_gives_its_stored_answers(folder):
    stored = json.loads((folder / "answers.json").read_text())["answers"]
    for name, ask in questions(TRAINED[folder.name][0], folder / "run").items():
        assert_same_answers(ask(), stored[name])


def test_a_released_run_repeats_its_figures_and_is_exported(folder, tmp_path):
    for split, stored in json.loads((folder / "answers.json").read_text())["metrics"].items():
        metrics = pipelines.evaluate(folder / "run", split=split).metrics
        assert {name: metrics[name] for name in stored} == pytest.approx(stored, abs=1e-3)
    assert "README.md" in pipelines.export(folder / "run", out=tmp_path / "export")


@pytest.mark.parametrize("task", ["link", "rank", "tensor"])
def test_a_run_of_format_1_gives_the_answers_that_the_release_gave_for_it(task, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    queries = {
        "link": [("cycle0/0", "next", "?"), ("tree0/a", "child_of", "?"), ("?", "opposite", "cycle1/3")],
        "rank": ["user0", "user1", "user2"],
        "tensor": pd.read_csv(tmp_path / "tensor" / "visits.csv")[:20],
    }
    stored = json.loads(Path(__file__).with_name("format-1-answers.json").read_text())
    assert_same_answers(pipelines.predict(tmp_path / task / "run", queries[task], top=3), stored[task])


@pytest.mark.usefixtures("trials_in_process")
@pytest.mark.parametrize("folder", [case for case in TRAINED if "updated" not in case], indirect=True)
def test_a_released_run_is_updated(folder, tmp_path):
    task = TRAINED[folder.name][0]
    updated = pipelines.update(folder / "run", folder / "more.csv", out=tmp_path / "run")
    newcomer = {"link": "more 0", "rank": "user139", "tensor": "p065"}[task]
    if task == "rank":
        assert not pipelines.predict(updated, [newcomer]).fallback.any()
    else:
        assert len(pipelines.similar(updated, [newcomer], top=3)) == 3


@pytest.mark.parametrize("folder", ["link-updated", "rank-updated"], indirect=True)
def test_a_released_run_becomes_a_jury(folder):
    assert pipelines.combine(folder / "run", out=folder / "jury").best()["model"] == "jury"
    assert "probability" in questions(TRAINED[folder.name][0], folder / "jury")["predict"]()
