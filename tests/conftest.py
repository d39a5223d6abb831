import os
import shutil
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from pipelines.cluster.start import environment, ray_session
from pipelines.tasks.registry import TASKS

ROOT = Path(__file__).parent.parent
_FIRST = ("geoselect", "swift", "test_several_nodes", "test_searching", "test_start", "test_training", "test_demo")
_FIRST += ("test_jury", "test_damage", "test_answers", "test_task", "test_tutorial", "test_seams", "test_serving")
"""The libraries leave their compiled kernels to the other tests; and a long file must not be the last to start."""

# Two test processes share the cores, so an idle thread must not spin. Read when torch and NumPy are imported.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
# Read when Triton is imported, which torch may do.
os.environ.setdefault("TRITON_INTERPRET", "0" if shutil.which("nvidia-smi") else "1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests stay in one process with their fixtures, and a library's with its kernels."""

    def group(item):
        folder = item.path.relative_to(ROOT / "tests").parts[0]
        return folder if folder in _FIRST else item.path.stem

    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))
    items.sort(key=lambda item: (*_FIRST, group(item)).index(group(item)))


@pytest.fixture(scope="session", autouse=True)
def _sandbox(tmp_path_factory):
    """No test touches the user's cache, cluster or cloud account."""
    os.environ.pop("RAY_ADDRESS", None)
    values = {
        "GEOSWIFT_CACHE": str(tmp_path_factory.mktemp("cache")),
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests" / "startup")]),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "test-key-id",
        "AWS_SECRET_ACCESS_KEY": "test-secret-key",
        "HF_HUB_OFFLINE": "1",
        "RES_OPTIONS": "attempts:0",
    }
    with environment(values):
        yield


@pytest.fixture(scope="session")
def ray_instance(_sandbox):
    """One embedded Ray for all tests, with two CPUs on any machine."""
    with ray_session(num_cpus=2):
        yield


def _keep_trials_here(patch):
    from pipelines.engine import executors
    from pipelines.engine.trials import loop, workers
    from pipelines.tasks.contract import Worker

    def unless_alone(spec, on_workers=workers.run_on_workers, **options):
        return on_workers(spec, **options) if spec.demand.workers > 1 else loop.run_trial(spec, Worker())

    patch.setattr(executors, "on_ray_tune", lambda schedule, *_: executors.in_this_process(schedule))
    patch.setattr(workers, "run_on_workers", unless_alone)


@pytest.fixture(scope="session")
def in_process(ray_instance):
    """A context in which searches, grids and lone workers run their trials here, one at a time.

    Ray's processes take seconds to start. This is for tests of what trials compute, not of where they run.
    """

    @contextmanager
    def patched():
        with pytest.MonkeyPatch.context() as patch:
            _keep_trials_here(patch)
            yield

    return patched


@pytest.fixture
def trials_in_process(ray_instance, monkeypatch):
    """Through the test's own `monkeypatch`: two that patch one name may be undone in the wrong order."""
    _keep_trials_here(monkeypatch)


@pytest.fixture
def clock(trials_in_process, monkeypatch):
    """It stands still but for a fixed time for each piece of work, and may stop a piece that `stops` names."""
    from pipelines.engine.trials import loop

    state, run_trial = SimpleNamespace(now=time.time(), training_s=20, stops=lambda spec: False), loop.run_trial
    state.began = state.now

    def timed(spec, worker):
        if state.stops(spec):
            raise KeyboardInterrupt
        outcome, seconds = run_trial(spec, worker), 1 if spec.piece else state.training_s
        state.now += seconds
        return type(outcome)(**vars(outcome) | {"seconds": seconds})

    fake = SimpleNamespace(time=lambda: state.now, perf_counter=time.perf_counter)
    for module in ("auto", "clock", "ensemble", "search", "study", "trials.loop"):
        monkeypatch.setattr(f"pipelines.engine.{module}.time", fake)
    for module in ("api.auto", "cli.commands"):
        monkeypatch.setattr(f"pipelines.{module}.now", fake.time)
    monkeypatch.setattr(loop, "run_trial", timed)
    return state


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets."""
    folder = os.environ.get("GEOSWIFT_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set GEOSWIFT_DATA to a folder of the public data sets")
    return Path(folder)


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    """Registers the toy task, and gives a data file for it."""
    file = tmp_path_factory.mktemp("toy") / "numbers.txt"
    file.write_text("1 2 3")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(TASKS, "toy", "tests.pipelines.toy:TASK")
        yield file
