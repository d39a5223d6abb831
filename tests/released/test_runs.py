"""Searches of format 1, on generated data, repeat their figures and can be extended. Never rewrite an archive."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import pipelines
from pipelines.runs.layout import setting_columns
from pipelines.tasks.registry import get_task


def searched(task, folder, trials):
    given = json.loads((folder / "given.json").read_text())
    data, settings = folder / given["data"], given["settings"]
    return pipelines.search(task, data, out=folder / "run", settings=settings, trials=trials, seeds=1)


@pytest.mark.usefixtures("trials_in_process")
@pytest.mark.parametrize("task", ["link", "rank", "tensor"])
@pytest.mark.parametrize("release", ["format-1"])
def test_a_released_run_answers_as_it_did_and_its_search_goes_on(release, task, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / f"{release}.zip", tmp_path)
    folder = tmp_path / task
    before = pd.read_parquet(folder / "run" / "results")
    metrics = json.loads((folder / "metrics.json").read_text())
    repeated = pipelines.evaluate(folder / "run").metrics
    assert {name: repeated[name] for name in metrics} == pytest.approx(metrics, abs=1e-3)
    assert pipelines.export(folder / "run", out=tmp_path / "export")

    searched(task, folder, trials=2)
    assert len(pd.read_parquet(folder / "run" / "results")) == len(before)
    searched(task, folder, trials=3)
    after = pd.read_parquet(folder / "run" / "results")
    pd.testing.assert_frame_equal(after[: len(before)][before.columns], before)
    assert list(after.stage).count("search") == 3
    assert task != "link" or after.self_answers.all()
    assert set(setting_columns(get_task(task)).values()) <= set(after.columns)
