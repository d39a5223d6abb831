"""One trial on Ray Train workers."""

from __future__ import annotations

import logging
import os
import tempfile
import time
from typing import Any

import psutil
import ray
from ray.exceptions import RayError
from ray.train import RunConfig, get_context
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.config import FailureConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.train.v2.api.exceptions import TrainingFailedError

from pipelines.cluster import private
from pipelines.cluster.gpus import require_cuda
from pipelines.cluster.start import environment
from pipelines.engine.trials.loop import run_trial, use_threads
from pipelines.engine.trials.spec import Outcome, Spec, outcome_of
from pipelines.tasks.contract import Worker

_SWITCHES = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    # Another process to start, for a warning that our checkpoints do not wait for.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}
_EXCHANGE = "gloo", "Gloo", "NCCL", "DistNetworkError", "DistStoreError"
_NCCL_ITSELF = "ncclInvalid", "ncclUnhandledCudaError", "Duplicate GPU", "NCCL built in"
"""A wrong set-up or a fault of the worker's own GPU, which another try would meet again."""
_GLOO_CURE = "(let the nodes reach each other on all ports, or set GLOO_SOCKET_IFNAME on them)"


class _NeighboursBackend(Backend):
    share_cuda_visible_devices = True


class _Neighbours(BackendConfig):
    """Workers on one node, which meet through a file.

    Ray Train's own rendezvous is a TCP store that listens on every interface and asks a name server about its clients.
    """

    @property
    def backend_cls(self) -> type[Backend]:
        return _NeighboursBackend


def _use_rays_interface() -> None:
    """gloo would listen where the host's name leads, which is often loopback. A user's own choice stands."""
    own = ray.util.get_node_ip_address()
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address == own for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)


def _across_nodes() -> BackendConfig:
    from ray.train.torch import TorchConfig

    usual: Any = TorchConfig().backend_cls

    class OnRaysInterface(usual):
        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            worker_group.execute(_use_rays_interface)
            super().on_start(worker_group, backend_config)

    class Config(TorchConfig):
        @property
        def backend_cls(self) -> type[Backend]:
            return OnRaysInterface

    return Config()


def _on_worker(config: dict[str, Any]) -> Outcome:
    import torch.distributed

    spec: Spec = config["spec"]
    index, count, device = get_context().get_world_rank(), get_context().get_world_size(), "cpu"
    if spec.demand.gpus:
        from ray.train.torch import get_device

        require_cuda(" on a worker")
        torch.cuda.set_device(device := str(get_device()))
    if count > 1 and not torch.distributed.is_initialized():
        store = torch.distributed.FileStore(config["meeting_file"], count)
        backend = "nccl" if spec.demand.gpus else "gloo"
        torch.distributed.init_process_group(backend, store=store, rank=index, world_size=count)
    use_threads(spec.demand.cpus)
    outcome = run_trial(spec, Worker(device, index, count))
    if count > 1:
        torch.distributed.destroy_process_group()
    return outcome


def run_on_workers(spec: Spec, *, patient: bool = True) -> Outcome:
    """Ray Train asks for the workers anew each minute. Unless `patient`, it gives up after the first."""
    demand, began = spec.demand, time.perf_counter()
    backend = _across_nodes() if demand.workers > 1 and not spec.one_node else _Neighbours()
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    resources = {"CPU": demand.cpus, "GPU": demand.gpus} if demand.gpus else {"CPU": demand.cpus}
    scaling = ScalingConfig(num_workers=demand.workers, use_gpu=bool(demand.gpus), resources_per_worker=resources)
    retries = FailureConfig(controller_failure_limit=-1 if patient else 0)
    # Checkpoints and results go straight to the run folder, so Ray Train's own storage holds nothing that lasts.
    with (
        tempfile.TemporaryDirectory(prefix="geoswift-", ignore_cleanup_errors=True) as scratch,
        environment(_SWITCHES),
    ):
        trainer = DataParallelTrainer(
            _on_worker,
            train_loop_config={"spec": spec, "meeting_file": f"{scratch}/meeting"},
            backend_config=backend,
            scaling_config=scaling,
            run_config=RunConfig(name=f"trial-{spec.trial}", storage_path=scratch, failure_config=retries),
        )
        private.without_helpers(trainer)
        try:
            with private.interruptible(trainer):
                result: Any = trainer.fit()
        except (TrainingFailedError, RayError) as error:
            return _outcome_of_failure(error, time.perf_counter() - began)
    return result.return_value or Outcome("lost", "its workers were stopped")


def _outcome_of_failure(error: Exception, seconds: float) -> Outcome:
    if type(getattr(error, "controller_failure", None)).__name__ == "WorkerGroupStartupTimeoutError":
        return Outcome("unplaced")
    failures = [private.unwrapped(each) for each in getattr(error, "worker_failures", {}).values()]
    reported = [(each, trace) for each, trace in failures if not type(each).__module__.startswith("ray.train.")]
    for failure, trace in reported:
        if not _from_peer(failure):
            return outcome_of(failure, seconds, trace)
    if reported and len(reported) == len(failures):
        return Outcome("lost", str(error), cause=outcome_of(reported[0][0]).error)
    # Across nodes, Ray Train starts the process group itself, and no worker reports that it could not.
    if not failures and any(word in str(error) for word in _EXCHANGE):
        cause = " ".join(str(error).split())[-300:]
        return Outcome("lost", str(error), cause=cause if "NCCL" in str(error) else f"{cause} {_GLOO_CURE}")
    return Outcome("lost", str(error))


def _from_peer(failure: BaseException) -> bool:
    """Whether this may be how the peers of a dead worker fail, in their next exchange with it."""
    text = f"{type(failure).__name__} {failure}"
    return any(word in text for word in _EXCHANGE) and not any(word in text for word in _NCCL_ITSELF)
