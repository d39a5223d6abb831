import os
from pathlib import Path

import pytest

from pipelines.cluster.start import environment, ray_session
from pipelines.registry import TASKS

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def _sandbox(tmp_path_factory):
    """No test touches the user's cache, cluster or cloud account."""
    os.environ.pop("RAY_ADDRESS", None)
    values = {
        "GEOSWIFT_CACHE": str(tmp_path_factory.mktemp("cache")),
        "PYTHONPATH": str(ROOT),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "test-key-id",
        "AWS_SECRET_ACCESS_KEY": "test-secret-key",
        "RES_OPTIONS": "attempts:0",
    }
    with environment(values):
        yield


@pytest.fixture(scope="session")
def ray_instance(_sandbox):
    """One embedded Ray for all tests, with two CPUs on any machine."""
    with ray_session(num_cpus=2):
        yield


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
