"""The real command line in a process of its own, watched from outside."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    """Of the command and all its descendants, Ray's included, as far as they were sampled."""
    peak_gb: float
    """The largest resident size that any one of them reached."""
    total_gb: float
    """The largest sampled sum of their resident sizes, which counts shared pages once for each."""


def run_command(*arguments, env=None, until=lambda: False, every=0.05):
    """The cost of `geoswift ARGUMENTS` until it ends, or until `until()` is true and it is sent a Ctrl-C."""
    command = [sys.executable, "-m", "pipelines", *map(str, arguments)]
    cpu, peak, total, sampled = {}, 0, 0, 0.0
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        process = subprocess.Popen(command, env=os.environ | dict(env or {}), stdout=log, stderr=subprocess.STDOUT)
        try:
            while not (reached := until()) and process.poll() is None:
                if time.perf_counter() - sampled > 0.25:
                    sampled, sizes = time.perf_counter(), [0]
                    for member in _family(process.pid):
                        with suppress(psutil.Error, OSError, IndexError):
                            cpu[member] = sum(member.cpu_times()[:2])
                            sizes.append(member.memory_info().rss)
                            peak = max(peak, sizes[-1], high_water(member))
                    total = max(total, sum(sizes))
                time.sleep(every)
            seconds = time.perf_counter() - began
        finally:
            if process.poll() is None:
                process.send_signal(signal.SIGINT)
                process.wait()
        if not reached and process.poll():
            log.seek(0)
            raise RuntimeError(f"geoswift {' '.join(command[3:])} failed:\n{log.read()}")
    return Cost(seconds, sum(cpu.values()), peak / 1e9, total / 1e9)


def _family(pid):
    try:
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    except psutil.Error:
        return []


def high_water(process):
    with open(f"/proc/{process.pid}/status") as status:
        return 1024 * int(status.read().partition("VmHWM:")[2].split()[0])


def assignments(settings):
    return [f"--set={name}={value}" for name, value in settings.items()]
