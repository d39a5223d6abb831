import json
import shutil

import numpy as np
import pandas as pd
import pytest
import ray
from pydantic import create_model

from pipelines.api.training import train, train_many
from pipelines.base import storage
from pipelines.base.errors import GeoswiftError, UserError
from pipelines.base.settings import defaults, resolve
from pipelines.cluster.resources import Demand
from pipelines.engine import executors
from pipelines.engine.driver import Order, driving
from pipelines.engine.trials import checkpoint, loop
from pipelines.engine.trials.spec import Spec
from pipelines.runs import open_run
from pipelines.runs.layout import FORMAT, RunLayout
from pipelines.tasks.contract import Worker
from pipelines.tasks.model_files import read_model
from pipelines.tasks.registry import get_task, task_reference
from tests.pipelines import toy
from tests.pipelines.cluster.harness import wait_until
from tests.pipelines.toy_runs import events

pytestmark = pytest.mark.usefixtures("ray_instance")


def expected_weights(workers, epochs=4, total=6):
    draws = [np.random.default_rng([0, e, w]).random(3) for e in range(1, epochs + 1) for w in range(workers)]
    return total * np.sum(draws, axis=0)


@pytest.fixture(scope="module")
def trained(numbers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("train")
    train("toy", numbers, out=folder / "run", settings={"trace": str(folder / "trace")})
    return folder


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained / "run", tmp_path / "moved")


def test_train_writes_one_final_row_its_history_and_its_model(copy):
    run = open_run(copy)
    (row,) = run.rows()
    assert (row["stage"], row["status"], row["dataset"]) == ("final", "complete", "numbers.txt")
    assert (row["valid_score"], row["test_score"]) == (0.5, 0.25)
    assert run.history()["loss"].tolist() == [1, 1 / 2, 1 / 3, 1 / 4]
    np.testing.assert_allclose(run.model().arrays["weights"], expected_weights(1))
    assert {file.suffix for file in copy.rglob("*.*") if file.name != ".lock"} == {".json", ".parquet", ".safetensors"}


def test_a_lone_worker_uses_all_the_cpus(trained):
    assert {tuple(event["threads"]) for event in events(trained / "trace")} == {(2,)}


def test_a_lone_worker_does_not_wait_for_a_cpu_that_other_work_holds(numbers, tmp_path, monkeypatch):
    # As if the CPU had been taken after the first count.
    counts = iter([lambda demand: demand, executors.narrowed_to_free])
    monkeypatch.setattr(executors, "narrowed_to_free", lambda demand: next(counts)(demand))
    monkeypatch.setenv("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "4")
    held = ray.util.placement_group([{"CPU": 1}])
    try:
        assert held.wait(60)
        # Ray's count of free CPUs follows a moment later.
        wait_until(lambda: ray.available_resources().get("CPU") == 1)
        train("toy", numbers, out=tmp_path / "run", settings={"trace": str(tmp_path / "trace")})
    finally:
        ray.util.remove_placement_group(held)
    assert {tuple(event["threads"]) for event in events(tmp_path / "trace")} == {(1,)}


def test_spelling_out_a_default_is_the_same_training(trained, copy, numbers):
    train("toy", numbers, out=copy, settings={"trace": str(trained / "trace"), "epochs": "4"})
    assert len(events(trained / "trace")) == 4


def test_a_declared_default_is_a_change_where_the_model_implies_another(tmp_path):
    data, _ = get_task("link").demo(tmp_path)
    task, given = get_task("link"), {"model": "paper"}
    implied = task.settings(**given).model_dump()
    name, default = next((k, v) for k, v in defaults(task).items() if k != "model" and implied[k] != v)
    with driving(Order(task, "train", tmp_path / "run", [given], resolve, Demand()), data) as driver:
        driver.begin()
        driver.finals([implied])
    with pytest.raises(UserError, match=f"{name} was not set, now {default}"):
        train("link", data, out=tmp_path / "run", settings=given | {name: default})


def test_a_new_training_suits_its_graph_and_one_that_has_begun_keeps_its_settings(tmp_path):
    task = get_task("link")
    data, _ = task.demo(tmp_path)

    def planned(out, given, suit=True):
        with driving(Order(task, "train", tmp_path / out, [given], resolve, Demand(), by_data=suit), data) as driver:
            driver.begin()
            (plan,) = driver.finals(driver.recipe() if suit else driver.with_members(given))
            return plan.trial, driver.spec(plan).settings

    _, suited = first = planned("new", {})
    assert (suited["self_answers"], suited["hard_negatives"] > 0) == (False, True)
    assert planned("new", {"epochs": suited["epochs"]}) == first
    with pytest.raises(UserError, match="hard_negatives was not set, now 0"):
        planned("new", {"hard_negatives": 0})

    # The release knew neither these settings nor any recipe.
    plain, file = planned("old", {}, suit=False), tmp_path / "old" / "trials" / "000001.json"
    plan = storage.read_json(storage.locate(file))
    del plan["settings"]["self_answers"], plan["settings"]["candidates"]
    file.write_text(json.dumps(plan))
    assert planned("old", {}) == plain
    with pytest.raises(UserError, match="self_answers was not set"):
        planned("old", {"self_answers": False})


def test_a_later_version_with_new_settings_columns_and_defaults_resumes_a_run(trained, copy, numbers, monkeypatch):
    monkeypatch.setattr(
        toy.TASK, "settings", create_model("Later", __base__=toy.Settings, new=(int, 7), x=(float, 0.9))
    )
    monkeypatch.setattr(toy.TASK, "metrics", ("score", "other"))
    assert open_run(copy).settings().new == 7
    train("toy", numbers, out=copy, settings={"trace": str(trained / "trace")})
    (row,) = pd.read_parquet(copy / "results").to_dict("records")
    assert (row["x"], row["new"], row["test_score"]) == (0.5, 7, 0.25)
    assert np.isnan(row["valid_other"])
    assert "valid_other" in pd.read_parquet(copy / "history" / "000001.parquet")


def test_a_newer_format_is_refused(copy):
    manifest = storage.read_json(storage.locate(copy / "run.json"))
    (copy / "run.json").write_text(json.dumps(manifest | {"format": FORMAT + 1, "version": "9.0"}))
    with pytest.raises(UserError, match=r"geoswift 9\.0; upgrade"):
        open_run(copy)


def test_a_folder_with_someones_own_results_is_left_alone(numbers, tmp_path):
    (tmp_path / "results").mkdir()
    with pytest.raises(UserError, match="not a run"):
        train("toy", numbers, out=tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["results"]


def test_two_workers_train_together_with_a_thread_each(numbers, tmp_path):
    settings = {"trace": str(tmp_path / "trace"), "pause": 0.4}
    run = train("toy", numbers, out=tmp_path / "run", settings=settings, workers=2)
    np.testing.assert_allclose(run.model().arrays["weights"], expected_weights(2))
    assert {(event["worker"], *event["threads"]) for event in events(tmp_path / "trace")} == {(0, 1), (1, 1)}


def test_two_workers_train_a_gated_model_as_one_does(tmp_path, capsys):
    task = get_task("link")
    data, values = task.demo(tmp_path)
    settings = values | {"pool": "P4+D4+E4", "k": 2, "epochs": 2}
    shared = train("link", data, out=tmp_path / "shared", settings=settings, workers=2)
    assert "Warning: this Ray" not in capsys.readouterr().err
    (tmp_path / "prepared").mkdir()
    task.prepare(storage.locate(data), shared.settings(), prepared := storage.locate(tmp_path / "prepared"))
    alone = task.start(task.load(prepared, Worker()), shared.settings(), Worker())
    losses = [epoch.loss for epoch in alone.epochs()]
    assert (shared.best()["workers"], list(shared.history().loss)) == (2, pytest.approx(losses, rel=1e-3))
    for key, array in alone.model().arrays.items():
        np.testing.assert_allclose(shared.model().arrays[key], array, atol=1e-3, err_msg=key)


def test_one_workers_divergence_ends_the_training_with_its_reason(numbers, tmp_path):
    with pytest.raises(GeoswiftError, match=r"diverged \(the loss is not finite\)"):
        train("toy", numbers, out=tmp_path, settings={"model": "diverges"}, workers=2)
    assert [row["status"] for row in open_run(tmp_path).rows()] == ["diverged"]
    with pytest.raises(UserError, match="no model"):
        open_run(tmp_path).model()


@pytest.mark.usefixtures("trials_in_process")
def test_a_grid_prepares_each_kind_of_data_once(numbers, tmp_path, monkeypatch):
    monkeypatch.setenv("GEOSWIFT_CACHE", str(tmp_path / "cache"))
    scales, prepare = [], toy.TASK.prepare
    monkeypatch.setattr(toy.TASK, "prepare", lambda d, s, out: scales.append(s.scale) or prepare(d, s, out))
    grid = [{"x": 0.1}, {"x": 0.2}, {"x": 0.3, "scale": 2}]
    run = train_many("toy", numbers, out=tmp_path / "run", grid=grid)
    assert [row["x"] for row in run.rows()] == [0.1, 0.2, 0.3]
    np.testing.assert_allclose(run.model().arrays["weights"], expected_weights(1, total=12))
    moved = shutil.copy(numbers, tmp_path)
    assert train_many("toy", moved, out=tmp_path / "run", grid=grid).rows() == run.rows()
    assert scales == [1, 2]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("name", ["link", "rank", "tensor"])
def test_a_resumed_training_ends_with_the_same_weights(name, tmp_path, monkeypatch):
    task = get_task(name)
    data, values = task.demo(tmp_path)
    settings, prepared = task.settings(**values | {"epochs": 6}), storage.locate(tmp_path / "prepared")
    (tmp_path / "prepared").mkdir()
    objective = task.objective(task.prepare(storage.locate(data), settings, prepared))

    def spec(folder):
        layout = RunLayout(storage.locate(tmp_path / folder))
        storage.write_json(layout.manifest, {})
        return Spec(task_reference(name), 1, "final", settings.model_dump(), objective, prepared, "", layout, Demand())

    def save_then_die(folder, training, worker, history, seconds, save=checkpoint.save):
        save(folder, training, worker, history, seconds)
        if len(history) == 3:
            raise Killed

    straight = loop.run_trial(spec("straight"), Worker())
    with monkeypatch.context() as patch:
        patch.setattr(loop, "_LEAST_GAP_S", 0)
        patch.setattr(loop, "_WORK_PER_WRITE", 0)
        patch.setattr(checkpoint, "save", save_then_die)
        with pytest.raises(Killed):
            loop.run_trial(spec("resumed"), Worker())
    before = storage.read_table(spec("resumed").layout.history(1))
    resumed = loop.run_trial(spec("resumed"), Worker())

    # Equal timings show that the first epochs were not run again.
    assert storage.read_table(spec("resumed").layout.history(1)).slice(0, 3) == before
    assert (resumed.valid, resumed.test) == (straight.valid, straight.test)
    models = [read_model(spec(folder).layout.model(1)).arrays for folder in ("straight", "resumed")]
    np.testing.assert_equal(*models)


@pytest.mark.parametrize("name", ["link", "rank", "tensor"])
def test_every_task_trains_on_a_real_gpu(name, tmp_path):
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    data, settings = get_task(name).demo(tmp_path)
    assert train(name, data, out=tmp_path / "run", settings=settings, gpu=True).best()["status"] == "complete"
