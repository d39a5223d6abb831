"""A task whose results are known beforehand, and which fails on request. `python -m` runs the command with it."""

import json
import os
import signal
import sys
import time
from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field, model_validator

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.tasks.contract import Epoch, SavedModel, Summary, Task
from pipelines.tasks.registry import TASKS

REFERENCE = "tests.pipelines.toy:TASK"


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    model: Literal["good", "raises", "allocates", "dies", "diverges", "nan"] = "good"
    epochs: int = Field(4, ge=1)
    seed: int = 0
    x: float = Field(0.5, ge=0, le=1)
    size: int = 5
    k: int = 2
    peak: int | None = None
    """The best epoch; the last if None."""
    pause: float = 0.0
    trace: str | None = None
    """A file to which every epoch and every test adds a line."""
    scale: int = 1
    task: str = "collides with a result column"

    @model_validator(mode="after")
    def _k_fits(self):
        if self.k > self.size:
            raise ValueError(f"k is {self.k} but size is {self.size}")
        return self


def quality(x, epoch, peak, seed=0):
    return x - abs(epoch - peak) / 1000 + seed / 100


class Training:
    backend = partitions = None

    def __init__(self, total, settings, worker):
        self.total, self.settings, self.worker = total, settings, worker
        self.epoch, self.best_epoch, self.weights, self.best_weights = 0, 0, np.zeros(3), np.zeros(3)

    def note(self, event):
        if self.settings.trace:
            import numba
            import threadpoolctl
            import torch

            pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
            line = {"event": event, "x": self.settings.x, "epoch": self.epoch, "pid": os.getpid()}
            line |= {"threads": sorted({torch.get_num_threads(), numba.get_num_threads(), *pools})}
            line |= {"worker": self.worker.index, "device": self.worker.device, "home": os.environ["HOME"]}
            line |= {"gpus": os.environ.get("CUDA_VISIBLE_DEVICES"), "node": os.getppid()}
            with open(self.settings.trace, "a") as file:
                file.write(json.dumps(line) + "\n")

    def valid(self, epoch):
        settings = self.settings
        score = quality(settings.x, epoch, settings.peak or settings.epochs, settings.seed)
        return {"score": float("nan") if settings.model == "nan" else score}

    def epochs(self):
        while self.epoch < self.settings.epochs:
            time.sleep(self.settings.pause)
            self.epoch += 1
            if self.epoch == 2:
                self.misbehave()
            step = np.random.default_rng([self.settings.seed, self.epoch, self.worker.index]).random(3)
            if self.worker.count > 1:
                import torch

                torch.distributed.all_reduce(torch.from_numpy(step))
            self.weights = self.weights + step * self.total
            if self.epoch <= (self.settings.peak or self.epoch):
                self.best_epoch, self.best_weights = self.epoch, self.weights
            self.note("epoch")
            yield Epoch(self.epoch, 1 / self.epoch, self.settings.pause, self.valid(self.epoch))

    def misbehave(self):
        if self.worker.index < self.worker.count - 1:
            return
        if self.settings.model == "raises":
            raise KeyError("planted")
        if self.settings.model == "allocates":
            np.empty(2**60, np.uint8)
        if self.settings.model == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.settings.model == "diverges":
            raise FloatingPointError("the loss is not finite")

    def best(self):
        return Epoch(self.best_epoch, 0.0, 0.0, self.valid(self.best_epoch))

    def state(self):
        return {"epochs": np.array([self.epoch, self.best_epoch]), "now": self.weights, "best": self.best_weights}

    def restore(self, state):
        self.epoch, self.best_epoch = state["epochs"].tolist()
        self.weights, self.best_weights = state["now"], state["best"]

    def model(self):
        arrays = {"weights": self.best_weights, "epoch": np.array(self.best_epoch), "x": np.array(self.settings.x)}
        return SavedModel(arrays, {"ids": pa.table({"id": ["007", "NA"]})})

    def parameters(self):
        return self.settings.size

    def test(self):
        self.note("test")
        return {"score": self.valid(self.best_epoch)["score"] - 0.25}


class Toy(Task):
    name = "toy"
    settings = Settings
    data_settings = frozenset({"scale"})
    metrics = ("score",)

    def objective(self, summary):
        return "score"

    def inputs(self, data, settings):
        return [data]

    def inspect(self, data, settings):
        return Summary({"total": settings.scale * sum(map(int, storage.read_bytes(data).split()))})

    def prepare(self, data, settings, out):
        summary = self.inspect(data, settings)
        storage.write_json(storage.child(out, "shards", "total.json"), summary.counts["total"])
        return summary

    def is_small(self, data, settings):
        return True

    def check(self, settings, summary):
        if settings.size > 100:
            raise UserError("size is above 100; lower it.")

    def load(self, prepared, worker):
        return storage.read_json(storage.child(prepared, "shards", "total.json"))

    def start(self, data, settings, worker):
        return Training(data, settings, worker)

    def suggest(self, trial, fixed, summary):
        return {} if "x" in fixed else {"x": trial.suggest_float("percent", 0, 100) / 100}

    def answers(self, model, settings):
        raise NotImplementedError

    def demo(self, folder):
        (folder / "numbers.txt").write_text("1 2 3")
        return folder / "numbers.txt", {}


TASK = Toy()

if os.environ.get("CUDA_VISIBLE_DEVICES") and "pytest" not in sys.modules:
    # A worker on a GPU that was only declared to Ray. The toy computes nothing there.
    import pipelines.engine.trials.loop

    pipelines.engine.trials.loop.require_cuda = lambda where: None

if __name__ == "__main__":
    from pipelines.cli import main

    TASKS["toy"] = REFERENCE
    main()
