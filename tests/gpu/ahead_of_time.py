"""Compile what first contact and then whole trainings launch, for the architectures in the arguments. Prints JSON.

This needs a process of its own, because Triton reads at import whether to interpret. Nothing is run.
"""

import json
import sys
from contextlib import suppress

from triton.backends.compiler import GPUTarget
from triton.runtime import JITFunction, driver

from geoselect import Diverged, Pool
from geoselect.kernels.gpu import contact as geoselect
from geoselect.kernels.gpu import queries, twins
from geoselect.kernels.gpu.backend import TritonKernels
from swift.kernels.gpu import contact as swift
from tests.gpu import problems
from tests.gpu.devices import served_by


class Absent:
    """What Triton asks of a driver before it compiles."""

    def __init__(self, architecture):
        self.architecture = architecture

    def get_current_device(self):
        return self.architecture

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.architecture, 32)


def main(architectures):
    run, compiled = JITFunction.run, {}

    def only_compile(self, *args, grid, warmup, **options):
        for architecture in architectures:
            driver.set_active(Absent(architecture))
            kernel = run(self, *args, grid=grid, warmup=True, **options)
            described = {"name": kernel.name, "architecture": architecture, "shared": kernel.metadata.shared}
            compiled.setdefault(kernel.hash, described | {"cubin": kernel.asm["cubin"][:4] == b"\x7fELF"})

    def launched(calls):
        """What they compile anew. Their outputs are never written, so their checks fail."""
        before = len(compiled)
        for call in calls:
            with suppress(FloatingPointError, Diverged):
                call()
        return list(compiled.values())[before:]

    JITFunction.run = only_compile
    first = launched([*geoselect.comparisons("cpu").values(), *swift.comparisons("cpu").values()])
    widest = twins.comparisons(TritonKernels(), "cpu", Pool.parse(f"E{queries.WIDEST}"))["queries"]
    with served_by("triton", "cpu:0"):
        trainings = [problems.training(name, "cpu", pool="E66+D3").fit for name in ("link gated", "rank paper")]
        trainings += [problems.training(name, "cpu").fit for name in ("link complex", "rank smoothed")]
        later = launched([*trainings, *(problems.fit(name, "cpu:0").step for name in problems.FITS)])
    print(json.dumps({"first": first, "later": later, "widest": launched([widest])}))


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]])
