import os
import re
import runpy
import shutil
import signal
import socket
import subprocess
import sys
from ipaddress import ip_address

import pytest

from pipelines.base.errors import UserError
from pipelines.base.imports import ROOT
from pipelines.cluster import start
from pipelines.tasks.registry import get_task
from tests.pipelines.cluster.harness import wait_until


def test_an_embedded_ray_neither_calls_nor_listens_beyond_loopback(tmp_path):
    """Ray Data, Tune, Train, gloo and the dashboard, with every address that any of their processes names."""
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    if "up" in {_state(name) for _, name in socket.if_nameindex() if name != "lo"}:
        pytest.skip("runs only where loopback is the only network, as under .ci/isolate")
    data, _ = get_task("rank").demo(tmp_path)
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,sendto,sendmsg,sendmmsg,bind", "-s0"]
    options = ["--trials=1", "--seeds=0", "--workers=2", "--set=model=popularity"]
    command = [sys.executable, "-m", "pipelines", "search", "rank", data, "--out", tmp_path / "run", *options]
    # Nothing may depend on a switch that only the tests have set.
    ours = ("RAY_", "GLOO_", "NCCL_", "RES_", "AWS_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    environment["GEOSWIFT_CACHE"] = str(tmp_path / "cache")
    ran = subprocess.run([*trace, "-o", tmp_path / "calls", *command], env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr

    calls = re.findall(r'(\w+)\(.*?port=htons\((\d+)\).*?"([\da-f.:]+)"', (tmp_path / "calls").read_text())
    named = {(call, address.removeprefix("::ffff:"), port) for call, port, address in calls}
    assert {"bind", "connect"} <= {call for call, _, _ in named}
    # A name server on loopback would pass a question on.
    assert {use for use in named if not ip_address(use[1]).is_loopback or use[2] == "53"} == set()


def _state(interface):
    listing = subprocess.run(["ip", "-o", "link", "show", interface], capture_output=True, text=True).stdout
    return "down" if "state DOWN" in listing else "up"


def test_a_dashboards_url_in_ray_address_is_refused_with_the_cure(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:8265")
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr("ray.init", lambda **_: pytest.fail("Ray was started"))
    with pytest.raises(UserError, match="geoswift submit --address"), start.ray_session():
        pass


@pytest.mark.parametrize(("platform", "loopback"), [("linux", "lo"), ("darwin", "lo0")])
def test_gloo_is_given_the_platforms_loopback(monkeypatch, platform, loopback):
    monkeypatch.setattr(sys, "platform", platform)
    assert runpy.run_path(start.__file__)["OFFLINE"]["GLOO_SOCKET_IFNAME"] == loopback


@pytest.mark.parametrize("workers", [1, 2], ids=["alone", "on Ray"])
def test_train_starts_in_awkward_places_and_says_that_ctrl_c_stopped_it(tmp_path, workers):
    """Under a long TMPDIR and a memory limit, in a folder whose packages have our names and our dependencies'."""
    # `python -m` would run the user's own `pipelines`. With -P it imports as the command `geoswift` does.
    python, names = ([sys.executable], []) if workers == 1 else ([sys.executable, "-P"], ["pipelines"])
    for name in (*names, "geoselect", "swift", "torch", "numba", "pyarrow"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise SystemExit('imported from the working directory')")
    (scratch := tmp_path / ("long" * 12)).mkdir()
    data, _ = get_task("rank").demo(tmp_path)
    options = ["--out", tmp_path / "run", "--set=model=als", "--set=epochs=1000000", "--set=patience=1000000"]
    options.append(f"--workers={workers}")
    command = [
        "prlimit",
        f"--as={12_000_000 * 1024}",
        *python,
        "-m",
        "pipelines",
        "train",
        "rank",
        data,
        *options,
    ]
    environment = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(
        command, env=environment, cwd=tmp_path, stderr=subprocess.PIPE, text=True, preexec_fn=_hear_ctrl_c
    ) as train:
        wait_until(lambda: train.poll() is not None or list(tmp_path.glob("run/checkpoints/*/checkpoint.json")))
        train.send_signal(signal.SIGINT)
        said = train.communicate()[1]
    assert (train.returncode, said.splitlines()[-1][:7]) == (130, "Stopped"), said


def test_a_programs_folder_is_last_for_its_workers_and_a_run_named_swift_hides_nothing(tmp_path):
    (tmp_path / "swift").mkdir()
    # As an editable install has it: on no entry of the path.
    program = (
        f"import sys; sys.path.insert(0, {ROOT!r}); import pipelines; sys.path.remove({ROOT!r}); "
        "import importlib.util; importlib.reload(pipelines); print(importlib.util.find_spec('swift').origin); "
        "print(pipelines.base.imports.python_path())"
    )
    said = subprocess.check_output([sys.executable, "-E", "-c", program], cwd=tmp_path, text=True).splitlines()
    assert said[0] == f"{ROOT}/swift/__init__.py"
    assert said[1].split(os.pathsep)[-2:] == [ROOT, str(tmp_path)]


def _hear_ctrl_c():
    """A shell's background job ignores it, and so would its children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
