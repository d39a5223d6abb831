"""What goes wrong with GPUs, planted on a machine that needs none."""

import weakref
from dataclasses import replace

import pytest
import torch
from ray.train.v2.api.exceptions import WorkerGroupError

from pipelines import GeoswiftError, UserError, search, train
from pipelines.cluster import start
from pipelines.cluster.resources import Demand
from pipelines.engine.driver import Driver
from pipelines.engine.trials import loop, tuner, workers
from pipelines.engine.trials.spec import Spec
from pipelines.reproduce import reproduce, swift_folds
from pipelines.runs import open_run
from pipelines.tasks.contract import Worker
from pipelines.tasks.registry import get_task
from tests.pipelines import toy

PEER = "NCCL error: remote process exited or there was a network error, ncclRemoteError"


@pytest.fixture
def no_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def failed_with(*errors):
    return workers._outcome_of_failure(WorkerGroupError("the workers failed", dict(enumerate(errors))), 1.0)


def test_a_fault_of_nccl_itself_fails_at_once_under_its_own_name():
    outcome = failed_with(RuntimeError(PEER), RuntimeError("NCCL error: ncclInvalidUsage: Duplicate GPU detected"))
    assert outcome.status == "failed"
    assert "Duplicate GPU" in outcome.error


def test_a_failed_gloo_connection_is_named_with_its_cure():
    cause = workers._outcome_of_failure(RuntimeError("Gloo connectFullMesh failed: Connection refused"), 1.0).cause
    assert "Connection refused" in cause
    assert "GLOO_SOCKET_IFNAME" in cause


def test_the_error_of_one_worker_is_told_from_those_of_its_peers():
    assert failed_with(RuntimeError(PEER), FloatingPointError("not finite")).status == "diverged"


def test_workers_that_keep_losing_each_other_are_not_said_to_lack_memory(ray_instance, numbers, tmp_path, monkeypatch):
    tries = []
    monkeypatch.setattr(
        workers, "run_on_workers", lambda spec, patient: tries.append(spec) or failed_with(RuntimeError(PEER))
    )
    with pytest.raises(GeoswiftError, match="ncclRemoteError"):
        train("toy", numbers, out=tmp_path / "run")
    (error,) = open_run(tmp_path / "run").results().error
    assert len(tries) == 3
    assert "ncclRemoteError" in error
    assert "memory" not in error


def test_a_worker_whose_torch_lacks_cuda_stops_the_search(trials_in_process, no_cuda, numbers, tmp_path, monkeypatch):
    """As on a cluster, where Ray counts the GPUs and the driver's own torch says nothing of the workers'."""
    run_trial = loop.run_trial
    monkeypatch.setattr(loop, "run_trial", lambda spec, _: run_trial(spec, Worker("cuda")))
    with pytest.raises(UserError, match="on a worker finds no CUDA device"):
        search("toy", numbers, out=tmp_path / "run", trials=3)
    assert open_run(tmp_path / "run").results().empty


def test_a_reproduction_asks_torch_too(no_cuda, tmp_path, monkeypatch):
    monkeypatch.setattr(start, "will_embed", lambda: True)
    with pytest.raises(UserError, match="finds no CUDA device"):
        reproduce("swift-bbc", out=tmp_path / "run", gpu=True)
    assert not (tmp_path / "run").exists()
    with pytest.raises(UserError, match="on a worker finds no CUDA device"):
        swift_folds.score(None, 2, {}, "accuracy", "cuda")


def test_a_full_gpu_fails_one_trial_with_a_cure(trials_in_process, numbers, tmp_path, monkeypatch):
    errors = [torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")]

    def misbehave(_):
        if errors:
            raise errors.pop()

    monkeypatch.setattr(toy.Training, "misbehave", misbehave)
    rows = search("toy", numbers, out=tmp_path / "run", trials=2, seeds=0).results().sort_values("trial")
    assert list(rows.status) == ["failed", "complete"]
    assert rows.error.iloc[0].startswith("out of memory: the GPU is full; lower --trials-per-gpu")


def test_a_gpu_that_fell_back_to_torch_is_reported(ray_instance, numbers, tmp_path, monkeypatch, capsys):
    spec = Driver.spec
    monkeypatch.setattr(Driver, "spec", lambda *given: replace(spec(*given), demand=Demand(gpus=1)))
    monkeypatch.setattr(toy.Training, "backend", "torch", raising=False)
    monkeypatch.setattr(workers, "run_on_workers", lambda spec, patient: loop.run_trial(spec, Worker()))
    assert train("toy", numbers, out=tmp_path / "run").best()["backend"] == "torch"
    assert "the GPU ran plain torch" in capsys.readouterr().err


def test_a_trial_that_failed_gives_its_memory_back(monkeypatch):
    held, emptied = [], []

    def run_trial(spec, worker):
        weights = torch.nn.Linear(1, 1)
        weights.circle = [weights]
        held.append(weakref.ref(weights))
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(tuner, "run_trial", run_trial)
    monkeypatch.setattr(tuner, "use_threads", lambda count: None)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: emptied.append(held[0]() is None))
    trial = tuner._Trial.__new__(tuner._Trial)
    trial.config = {
        "spec": tuner._Box(Spec(toy.REFERENCE, 1, "search", {}, "score", None, "", None, Demand(gpus=0.5), True))
    }
    assert trial.step()["outcome"].content.status == "failed"
    assert emptied == [True]


@pytest.mark.parametrize("name", ["link", "tensor"])
def test_the_results_say_which_backend_ran(ray_instance, name, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "run_on_workers", lambda spec, patient: loop.run_trial(spec, Worker()))
    data, settings = get_task(name).demo(tmp_path)
    assert train(name, data, out=tmp_path / "run", settings={**settings, "epochs": 1}).best()["backend"] == "numba"
