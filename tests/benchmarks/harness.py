"""What benchmark rows share. A row is a function under `@row`, in any module of this folder.

    def ours(size):                       # A contender: a generator at the top level of a module.
        work = set_up_and_warm(size)
        while True:
            yield {"seconds": seconds(work)}

    @row
    def some_work(bench):
        "One line for --help."
        found = bench.compare({"ours": Contender(ours, 100), "peer": Contender(peer, 100, env=TUNED_ALLOCATOR)})
        bench.record("ours", found["ours"]["seconds"], "s", peak_gb=found["ours"].peak_gb)
        bench.record("peer / ours", found["peer"]["seconds"] / found["ours"]["seconds"], "times", at_least=10)
        bench.record_share("ours", flops=1e9 / found["ours"]["seconds"])

Import peers and torch inside contenders: every process imports the row's module, and that counts in its peak memory.
"""

import multiprocessing
import os
import resource
import sys
import time
import traceback
from contextlib import ExitStack, closing, suppress
from functools import cache
from pathlib import Path

import numpy as np

from pipelines.cluster.start import environment

ROWS = {}
TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}
"""glibc keeps freed memory, so that large temporaries cause no page faults."""


def row(function=None, *, on_request=False):
    """Make `some_work` the row `some-work`. A row `on_request` runs only when it is named in full."""

    def register(function):
        function.on_request = on_request
        ROWS[function.__name__.replace("_", "-")] = function
        return function

    return register(function) if function else register


def seconds(work, clock=time.perf_counter):
    began = clock()
    work()
    return clock() - began


def thread_environment(threads):
    return {f"{pool}_NUM_THREADS": str(threads) for pool in ("OMP", "MKL", "OPENBLAS", "NUMBA")}


def peak_gb():
    """This process's largest resident size. On Linux, `ru_maxrss` would include the parent's."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


class Contender:
    """`rounds(*args)` is a generator that yields a dict of numbers for each round. It runs in a process of its own."""

    def __init__(self, rounds, *args, threads=1, env=None):
        self.rounds, self.args, self.env = rounds, args, thread_environment(threads) | dict(env or {})


class Measured(dict):
    """For each key that a contender yielded, an array with one value a round."""

    peak_gb: float


def _serve(rounds, args, pipe):
    try:
        with closing(rounds(*args)) as generator:
            while pipe.recv():
                pipe.send((next(generator), peak_gb()))
    except Exception:
        pipe.send((None, traceback.format_exc()))


class _Process:
    def __init__(self, contender):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(contender.rounds, contender.args, theirs))
        with environment(contender.env):
            self._process.start()
        theirs.close()

    def round(self):
        self._pipe.send(True)
        values, peak_or_error = self._pipe.recv()
        if values is None:
            raise RuntimeError(f"A contender failed:\n{peak_or_error}")
        return values, peak_or_error

    def close(self):
        with suppress(OSError):
            self._pipe.send(False)
        self._process.join(30)
        self._process.kill()


def compare(contenders, rounds):
    """A `Measured` for each contender. They take turns, so that a drift in the machine's speed meets all alike."""
    with ExitStack() as stack:
        processes, taken = {}, {name: [] for name in contenders}
        for _ in range(rounds):
            for name, contender in contenders.items():
                if name not in processes:
                    processes[name] = stack.enter_context(closing(_Process(contender)))
                taken[name].append(processes[name].round())
    found = {}
    for name, results in taken.items():
        found[name] = Measured({key: np.array([values[key] for values, _ in results]) for key in results[0][0]})
        found[name].peak_gb = results[-1][1]
    return found


def _machine():
    import torch

    square, large = np.ones((1536, 1536), np.float32), torch.ones(2, 1 << 26)
    products = [lambda: square @ square, lambda: torch.from_numpy(square) @ torch.from_numpy(square)]
    while True:
        yield {
            "flops": 2 * len(square) ** 3 / min(map(seconds, products)),
            "traffic": 3 * large[0].nbytes / seconds(lambda: large[0].add_(large[1])),
        }


@cache
def limits(threads=1):
    """The machine's best of 5, a second: `flops` of a float32 matrix product (the faster of numpy's and torch's),
    and `traffic`, the bytes read and written by `a += b` on arrays far larger than the caches."""
    found = compare({"machine": Contender(_machine, threads=threads)}, 5)["machine"]
    return {name: values.max() for name, values in found.items()}


class Bench:
    """What a row is given. `folder` is empty, and is deleted after the row; `$GEOSWIFT_CACHE` lies in it."""

    def __init__(self, name, rounds, folder):
        self.name, self.rounds, self.folder, self.figures = name, rounds, folder, []

    def compare(self, contenders, rounds=None):
        return compare(contenders, rounds or self.rounds)

    def record(self, figure, values, unit="", *, at_least=None, at_most=None, peak_gb=None):
        """Print and keep the median and range of one value or of one a round. The target is held to the median."""
        values = np.atleast_1d(values).astype(float)
        median, met = float(np.median(values)), None
        line = f"  {figure}: {_number(median)} {unit}".rstrip()
        if len(values) > 1:
            line += f" ({_number(values.min())} to {_number(values.max())})"
        if peak_gb is not None:
            line += f", peak {peak_gb:.2f} GB"
        if at_least is not None or at_most is not None:
            met = (at_least is None or median >= at_least) and (at_most is None or median <= at_most)
            bounds = [f"at {word} {x:g}" for word, x in (("least", at_least), ("most", at_most)) if x is not None]
            line += f"   [{', '.join(bounds)}: {'met' if met else 'MISSED'}]"
        print(line, flush=True)
        self.figures.append(
            {"row": self.name, "figure": figure, "unit": unit}
            | {"median": median, "least": values.min(), "most": values.max(), "rounds": len(values)}
            | {"at_least": at_least, "at_most": at_most, "met": met, "peak_gb": peak_gb, "load": os.getloadavg()[0]}
        )

    def record_share(self, figure, *, flops=None, traffic=None, threads=1):
        """Our `flops` or bytes of `traffic` a second, as a share of the machine's `limits`."""
        for kind, rate, limit in (("flops", flops, "GFLOP/s matrix product"), ("traffic", traffic, "GB/s of memory")):
            if rate is not None:
                best = limits(threads)[kind]
                self.record(f"{figure}, share of the limit", 100 * rate / best, f"% of {best / 1e9:.0f} {limit}")


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
