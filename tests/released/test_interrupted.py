"""Searches that a release left half-finished: one trial has ended, and the second has a checkpoint.

Never rewrite an archive. To add a release's: `python -m tests.released.test_interrupted tests/released/interrupted-X`.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest

import pipelines
from pipelines.engine.trials import checkpoint, loop, tuner
from pipelines.tasks.contract import Worker
from pipelines.tasks.registry import get_task

SMALL = {"link": {"pool": "P2+D2+E2", "k": 2}, "rank": {"pool": "P2+E2", "k": 1}, "tensor": {"rank": 2}}
EPOCHS, SAVED = 6, 3


def searched(task, folder):
    given = json.loads((folder / "given.json").read_text())
    data, settings = folder / given["data"], given["settings"]
    return pipelines.search(task, data, out=folder / "run", settings=settings, trials=3, seeds=1)


@pytest.mark.usefixtures("trials_in_process")
@pytest.mark.parametrize("task", SMALL)
@pytest.mark.parametrize("release", ["0.1.0"])
def test_a_releases_interrupted_search_goes_on_from_its_checkpoint(release, task, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"interrupted-{release}.zip"), tmp_path)
    folder = tmp_path / task
    stopped = pipelines.open_run(folder / "run")
    rows, history = stopped.results(), stopped.history()
    assert (list(rows.trial), list(history.trial)) == ([1], [1] * EPOCHS + [2] * SAVED)

    run = searched(task, folder)
    after = run.results()
    assert (list(after.stage), set(after.status)) == (["search"] * 3 + ["final"], {"complete"})
    assert task == "tensor" or set(after.scheme) == {"exact"}
    pd.testing.assert_frame_equal(after[:1][rows.columns], rows, check_dtype=False)
    # Equal timings show that the saved epochs were not run again.
    assert list(run.history().train_seconds[: len(history)]) == list(history.train_seconds)
    losses = json.loads((folder / "losses.json").read_text())
    assert list(run.history().query("trial == 2").loss) == pytest.approx(losses, rel=1e-3)


def _run_here(schedule, demand, concurrency):
    while (spec := schedule.next()) is not None:
        schedule.ended(spec, loop.run_trial(spec, Worker()))


def _save_then_stop(folder, training, worker, history, seconds, save=checkpoint.save):
    save(folder, training, worker, history, seconds)
    if folder.path.endswith("run/checkpoints/000002") and len(history) == SAVED:
        raise KeyboardInterrupt


if __name__ == "__main__":
    tuner.run_trials, checkpoint.save = _run_here, _save_then_stop
    loop._LEAST_GAP_S = loop._WORK_PER_WRITE = 0
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory() as copies, pipelines.ray_session():
        for task, small in SMALL.items():
            (folder := Path(root, task)).mkdir()
            data, settings = get_task(task).demo(folder)
            given = {"data": data.name, "settings": settings | small | {"epochs": EPOCHS}}
            (folder / "given.json").write_text(json.dumps(given))
            with pytest.raises(KeyboardInterrupt):
                searched(task, folder)
            finished = searched(task, shutil.copytree(folder, Path(copies, task))).history()
            (folder / "losses.json").write_text(json.dumps(list(finished.query("trial == 2").loss)))
        shutil.make_archive(sys.argv[1], "zip", root)
