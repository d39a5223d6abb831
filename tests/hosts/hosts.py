"""Hosts in network, mount and process namespaces of their own, on a bridge with SeaweedFS as S3.

They share Python's packages, as machines of one image do, and nothing that can be written. It must run as root under
`.ci/isolate`, so that nothing reaches the outside, and every process ends with the run.
"""

import json
import os
import secrets
import socket
import subprocess
import sys
import sysconfig
import venv
from contextlib import suppress
from pathlib import Path

import psutil
from pyarrow.fs import S3FileSystem

from tests.pipelines.cluster.harness import wait_until

CLIENT, HEAD = "10.77.0.254", "10.77.0.1"
JOBS = f"http://{HEAD}:8265"
S3 = {"region": "us-east-1", "scheme": "http", "endpoint_override": f"{CLIENT}:8333"}
HOME = "/run/own"
NUMBERS = {"head": 1, "a": 2, "b": 3, "c": 4, "d": 5}
_STORE = "--object-store-memory=300000000", "--disable-usage-stats"


def uri(path):
    return f"s3://runs/{path}?" + "&".join(f"{key}={value}" for key, value in S3.items())


def _shell(script):
    subprocess.run(["bash", "-ec", script], check=True)


def _listens(port):
    with suppress(OSError), socket.create_connection((CLIENT, port), 1):
        return True


def _image(folder, without=()):
    """A virtual environment with our dependencies and without geoswift, which must come with a job."""
    venv.create(folder, symlinks=True)
    (packages := folder.with_suffix(".packages")).mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(word in entry.name for word in ("geoswift", *without)):
            (packages / entry.name).symlink_to(entry)
    Path(sysconfig.get_path("purelib", vars={"base": folder}), "image.pth").write_text(f"{packages}\n")
    return folder


class Hosts:
    def __init__(self, folder):
        assert list(psutil.net_if_addrs()) == ["lo"], "run this under .ci/isolate"
        self._folder, self._pids, self._weed = folder, {}, Path(sys.prefix, "seaweedfs/bin/weed")
        _shell(f"ip link add br0 type bridge; ip addr add {CLIENT}/24 dev br0; ip link set br0 up")
        _shell(f"mount -t tmpfs none /run; mkdir {HOME}")
        self._images = {
            "whole": _image(Path("/run/whole")),
            "lacking": _image(Path("/run/lacking"), ["lazy_loader"]),
        }
        self.image = "whole"
        for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith("PIP_")]:
            del os.environ[name]
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(16), RAY_API_SERVER_ADDRESS=JOBS)
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_USAGE_STATS_REPORT_URL="disabled")
        keys = {"accessKey": os.environ["AWS_ACCESS_KEY_ID"], "secretKey": os.environ["AWS_SECRET_ACCESS_KEY"]}
        identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        (folder / "volumes").mkdir()
        sizes = "-master.volumeSizeLimitMB=512", "-volume.max=40"
        self._serve("server", f"-ip={CLIENT}", f"-dir={folder}/volumes", "-master.telemetry=false", "-filer", *sizes)
        wait_until(lambda: _listens(8888))
        self.start_s3()
        S3FileSystem(**S3, allow_bucket_creation=True).create_dir("runs")

    def _serve(self, *arguments):
        with open(self._folder / "seaweedfs.log", "a") as log:
            return subprocess.Popen([self._weed, *arguments], stdout=log, stderr=log, cwd=self._folder)

    def start_s3(self):
        self._s3 = self._serve("s3", f"-filer={CLIENT}:8888", f"-ip.bind={CLIENT}", "-config=s3.json")
        wait_until(lambda: _listens(8333))

    def stop_s3(self):
        self._s3.kill()
        self._s3.wait()

    def _boot(self, host):
        """Its home is a disk that outlasts a loss. As on Debian, its name leads to loopback."""
        (disk := self._folder / host).mkdir(exist_ok=True)
        (disk / "hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {host}\n")
        # Without this file, a head would probe the clouds' metadata services.
        (disk / "ray_bootstrap_config.yaml").write_text("{}\n")
        script = (
            f"hostname {host}; mount --bind {disk} {HOME}; mount --bind {disk}/hosts /etc/hosts; "
            f"mount -t tmpfs none /dev/shm; mount -t tmpfs none {self._folder}; mount -t tmpfs none /tmp; "
            "ip link set lo up; echo; while :; do sleep 1; done"
        )
        namespaces = "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"
        process = subprocess.Popen(["unshare", *namespaces, "bash", "-ec", script], stdout=subprocess.PIPE)
        process.stdout.readline()
        self._pids[host] = pid = psutil.Process(process.pid).children()[0].pid
        _shell(f"ip link add v{pid} type veth peer name eth0 netns {pid}; ip link set v{pid} master br0 up")
        self.on(host, "bash", "-ec", f"ip addr add 10.77.0.{NUMBERS[host]}/24 dev eth0; ip link set eth0 up")

    def on(self, host, *command, **variables):
        ours = "PYTHONPATH", "GEOSWIFT_CACHE", "GEOSWIFT_DATA", "RAY_API_SERVER_ADDRESS", "XDG_CACHE_HOME", "TMPDIR"
        environment = {name: value for name, value in os.environ.items() if name not in ours} | {
            "HOME": HOME,
            "PATH": f"{self._images[self.image]}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": f"{sys.prefix}/wheels",
        }
        inside = ["nsenter", f"--target={self._pids[host]}", "--net", "--mount", "--uts", "--pid", f"--wdns={HOME}"]
        with open(self._folder / f"{host}.log", "a") as log:
            subprocess.run([*inside, *command], env=environment | variables, stdout=log, stderr=log, check=True)

    def _ray_start(self, host, *options, **variables):
        address = f"--node-ip-address=10.77.0.{NUMBERS[host]}"
        self.on(host, "python", "-m", "ray.scripts.scripts", "start", address, *_STORE, *options, **variables)

    def start_head(self, autoscaling=None):
        """It has no CPUs. With `autoscaling`, Ray's fake provider starts nodes beside it."""
        self._boot("head")
        options, variables = ["--head", "--num-cpus=0", f"--dashboard-host={HEAD}"], {}
        if autoscaling:
            (self._folder / "head" / "ray_bootstrap_config.yaml").write_text(json.dumps(autoscaling))
            options.append(f"--autoscaling-config={HOME}/ray_bootstrap_config.yaml")
            variables = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "0", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
        self._ray_start("head", *options, **variables)

    def join(self, *hosts, **variables):
        for host in hosts:
            self._boot(host)
            self._ray_start(host, f"--address={HEAD}:6379", "--num-cpus=1", **variables)

    def lose(self, *hosts):
        """As by a cut of the power: nothing on it says goodbye."""
        for host in hosts:
            _shell(f"ip link delete v{self._pids[host]}")
            psutil.Process(self._pids.pop(host)).kill()

    def lose_all(self):
        self.lose(*self._pids)

    def raylets(self, host):
        own = set(psutil.Process(self._pids[host]).children(recursive=True))
        return sum(process in own and process.info["name"] == "raylet" for process in psutil.process_iter(["name"]))
