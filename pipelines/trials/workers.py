"""One trial on Ray Train workers."""

from __future__ import annotations

import logging
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pipelines.cluster.start import environment
from pipelines.task import Worker
from pipelines.trials.loop import run_trial
from pipelines.trials.spec import Outcome, Spec, outcome_of


def _on_worker(config: dict[str, Spec]) -> Outcome:
    import ray.train
    import ray.train.torch

    spec, context = config["spec"], ray.train.get_context()
    device = str(ray.train.torch.get_device()) if spec.demand.gpus else "cpu"
    return run_trial(spec, Worker(device, context.get_world_rank(), context.get_world_size()))


def run_on_workers(spec: Spec) -> Outcome:
    from ray.exceptions import RayError
    from ray.train import RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.torch import TorchTrainer

    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    demand, began = spec.demand, time.perf_counter()
    resources = {"CPU": demand.cpus, "GPU": demand.gpus} if demand.gpus else {"CPU": demand.cpus}
    scaling = ScalingConfig(num_workers=demand.workers, use_gpu=bool(demand.gpus), resources_per_worker=resources)
    # Checkpoints and results go straight to the run folder, so Ray Train's own storage holds nothing that lasts.
    with (
        tempfile.TemporaryDirectory(prefix="geoswift-", ignore_cleanup_errors=True) as scratch,
        environment({"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25", "RAY_TRAIN_METRICS_ENABLED": "0"}),
        _interruptible(),
    ):
        trainer = TorchTrainer(
            _on_worker,
            train_loop_config={"spec": spec},
            scaling_config=scaling,
            run_config=RunConfig(name=f"trial-{spec.trial}", storage_path=scratch),
        )
        try:
            outcome = trainer.fit().return_value
        except (TrainingFailedError, RayError) as error:
            return _outcome_of_failure(error, time.perf_counter() - began)
    return outcome or Outcome("lost", "its workers were stopped")


def _outcome_of_failure(error: Exception, seconds: float) -> Outcome:
    from ray.train.v2._internal.exceptions import RayTrainError, UserExceptionWithTraceback

    for failure in getattr(error, "worker_failures", {}).values():
        trace = None
        if isinstance(failure, UserExceptionWithTraceback):
            failure, trace = failure._base_exc, failure._traceback_str
        # The peers of a dead worker fail too, in their next exchange with it.
        from_peer = any(word in f"{type(failure).__name__} {failure}" for word in ("gloo", "NCCL", "DistNetworkError"))
        if not from_peer and not isinstance(failure, RayTrainError):
            return outcome_of(failure, seconds, trace)
    return Outcome("lost", str(error))


@contextmanager
def _interruptible() -> Iterator[None]:
    """On Ctrl-C, Ray Train frees its workers and then exits as if all were well. It also leaves its handler behind."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as stop:
        if stop.code == 0:
            raise KeyboardInterrupt from None
        raise
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)
