"""Run folders that releases wrote, on generated data, with the answers that they gave. Never rewrite an archive.

A new format adds its own: `python -m tests.released.test_runs tests/released/format-N`.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest

import pipelines
from pipelines.runs.layout import setting_columns
from pipelines.tasks.registry import get_task

SMALL = {"link": {"pool": "P2+D2+E2", "k": 2}, "rank": {"pool": "P2+E2", "k": 1}, "tensor": {"rank": 2}}


def searched(task, folder, trials):
    given = json.loads((folder / "given.json").read_text())
    data, settings = folder / given["data"], given["settings"]
    return pipelines.search(task, data, out=folder / "run", settings=settings, trials=trials, seeds=1)


@pytest.mark.usefixtures("trials_in_process")
@pytest.mark.parametrize("task", SMALL)
@pytest.mark.parametrize("release", ["format-1"])
def test_a_released_run_answers_as_it_did_and_its_search_goes_on(release, task, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / f"{release}.zip", tmp_path)
    folder = tmp_path / task
    before = pd.read_parquet(folder / "run" / "results")
    metrics = json.loads((folder / "metrics.json").read_text())
    assert pipelines.evaluate(folder / "run").metrics == pytest.approx(metrics, abs=1e-3)
    assert pipelines.export(folder / "run", out=tmp_path / "export")

    searched(task, folder, trials=2)
    assert len(pd.read_parquet(folder / "run" / "results")) == len(before)
    searched(task, folder, trials=3)
    after = pd.read_parquet(folder / "run" / "results")
    pd.testing.assert_frame_equal(after[: len(before)][before.columns], before)
    assert list(after.stage).count("search") == 3
    assert task != "link" or after.self_answers.all()
    assert set(setting_columns(get_task(task)).values()) <= set(after.columns)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, pipelines.ray_session():
        for task, small in SMALL.items():
            (folder := Path(root, task)).mkdir()
            data, settings = get_task(task).demo(folder)
            (folder / "given.json").write_text(json.dumps({"data": data.name, "settings": settings | small}))
            metrics = pipelines.evaluate(searched(task, folder, trials=2)).metrics
            (folder / "metrics.json").write_text(json.dumps(dict(metrics)))
        shutil.make_archive(sys.argv[1], "zip", root)
