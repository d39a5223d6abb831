"""`doctor`: what is installed, and whether it works."""

from __future__ import annotations

import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from geoselect.tables.folders import cache_folder
from pipelines.base import progress
from pipelines.base.version import own_version
from pipelines.cluster.gpus import require_cuda
from pipelines.cluster.start import ray_session, will_embed
from swift.memory import machine_memory

_PACKAGES = ("torch", "triton", "numba", "numpy", "scipy", "ray", "optuna", "pyarrow")
_FEATURES = ("avx2", "fma", "avx512f", "avx512bf16", "amx-bf16", "neon", "sve")
_TASK_S = 120


@dataclass(frozen=True)
class Finding:
    """One line of `doctor`."""

    topic: str
    name: str
    value: str
    ok: bool | None = None
    """None for a fact that is no check."""


def doctor(*, gpu: bool = False, compile: bool = False) -> list[Finding]:
    """Versions, processor, kernels and devices, and whether folders and Ray work. A failed check raises nothing.

    With `gpu`, every GPU kernel runs against its plain twin on each of this machine's GPUs; without one that is a
    `UserError`. With `compile`, the default models' CPU kernels are compiled, so that no training waits for that.
    """
    if gpu:
        require_cuda()
    return [
        *_versions(),
        *_processor(),
        *_devices(),
        _checked("checks", "temporary folder", lambda: _writable(Path(tempfile.gettempdir())), "set TMPDIR"),
        _checked("checks", "cache folder", lambda: _writable(cache_folder()), "set GEOSWIFT_CACHE"),
        _checked("checks", "ray", _ray),
        *([_checked("checks", "cpu kernels", _compiled)] if compile else ()),
        *(_twins() if gpu else ()),
    ]


def _versions() -> Iterator[Finding]:
    yield Finding("versions", "geoswift", own_version())
    yield Finding("versions", "python", f"{platform.python_version()} on {platform.platform()}")
    for name in _PACKAGES:
        found = next(iter(metadata.distributions(name=name)), None)
        yield Finding("versions", name, found.version if found else "not installed")


def _processor() -> Iterator[Finding]:
    from llvmlite import binding

    features = binding.get_host_cpu_features()
    yield Finding("processor", "name", f"{binding.get_host_cpu_name()} ({platform.machine()})")
    yield Finding("processor", "cores", str(os.cpu_count()))
    yield Finding("processor", "features", " ".join(name for name in _FEATURES if features.get(name)) or "none")
    yield Finding("processor", "memory", f"{machine_memory() / 1e9:,.1f} GB")


def _devices() -> Iterator[Finding]:
    import torch

    gpus, kernels = torch.cuda.device_count() if torch.cuda.is_available() else 0, "triton, if --gpu's checks pass"
    if not gpus:
        kernels = "none, as there is no CUDA device"
    elif os.environ.get("GEOSWIFT_KERNELS") == "torch":
        kernels = "torch, as GEOSWIFT_KERNELS says"
    elif not find_spec("triton"):
        kernels = "torch, as Triton is not installed"
    yield Finding("kernels", "cpu", "numba")
    yield Finding("kernels", "gpu", kernels)
    yield Finding("devices", "cuda", torch.version.cuda or "not in this build of torch")
    for number in range(gpus):
        own = torch.cuda.get_device_properties(number)
        described = f"{own.name}, sm_{own.major}{own.minor}, {own.total_memory / 1e9:,.1f} GB"
        yield Finding("devices", f"cuda:{number}", described)


def _checked(topic: str, name: str, check: Callable[[], str], cure: str = "") -> Finding:
    try:
        return Finding(topic, name, check(), ok=True)
    except Exception as error:
        message = f"{type(error).__name__}: {' '.join(str(error).split())[-300:]}"
        return Finding(topic, name, f"{message}; {cure}" if cure else message, ok=False)


def _writable(folder: Path) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="geoswift-", dir=folder) as own:
        Path(own, "probe").write_bytes(bytes(1 << 20))
    return f"{folder}, {shutil.disk_usage(folder).free / 1e9:,.1f} GB free"


def _ray() -> str:
    import ray

    how = "started" if will_embed() else "joined"
    with redirect_stdout(sys.stderr), ray_session():
        ray.get(ray.remote(num_cpus=0)(lambda: None).remote(), timeout=_TASK_S)
        held = ray.cluster_resources()
    return f"{how} with {held.get('CPU', 0):g} CPU(s) and {held.get('GPU', 0):g} GPU(s), and ran a task"


def _compiled() -> str:
    from pipelines.engine.trials.compiling import compile_defaults

    with redirect_stdout(sys.stderr):
        compile_defaults()
    return "compiled"


def _gpus() -> list[str]:
    import torch

    return [f"cuda:{number}" for number in range(torch.cuda.device_count())]


def _within(compare: Callable[[], float]) -> str:
    return f"within {compare():.1e} of its twin"


def _twins() -> Iterator[Finding]:
    from geoselect.kernels.gpu import contact as geoselect
    from swift.kernels.gpu import contact as swift

    if not find_spec("triton"):
        yield Finding("checks", "triton", "not installed, so a GPU runs plain torch; pip install triton", ok=False)
        return
    for device in _gpus():
        progress.say(f"Running the kernels on {device}. The first time, they are compiled")
        for name, library in (("geoselect", geoselect), ("swift", swift)):
            for kernel, compare in library.comparisons(device).items():
                yield _checked(device, f"{name} {kernel}", partial(_within, compare))
