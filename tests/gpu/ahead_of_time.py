"""Compile what first contact launches, for the architectures given as arguments, and print one JSON list.

This needs a process of its own, because Triton reads at import whether to interpret. Nothing is run.
"""

import json
import sys

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import JITFunction, driver

from geoselect.kernels.gpu import twins
from geoselect.kernels.gpu.backend import TritonKernels
from swift.kernels.gpu import contact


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
            compiled[kernel.hash] = {
                "name": kernel.name,
                "architecture": architecture,
                "shared": kernel.metadata.shared,
                "elf": kernel.asm["cubin"][:4] == b"\x7fELF",
            }

    JITFunction.run = only_compile
    case = twins._Case(TritonKernels(), "cpu", torch.float32)
    for name in twins.comparisons(None, "cpu"):
        list(getattr(case, name)())
    for compare in contact.comparisons("cpu").values():
        compare()
    print(json.dumps(list(compiled.values())))


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]])
