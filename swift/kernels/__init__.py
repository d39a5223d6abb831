"""The passes over a tensor that take the time, and the one place that chooses them by device."""

from swift.kernels.cpu.full_products import products
from swift.kernels.cpu.transport import CpuTransport
from swift.kernels.interface import Kernels


def kernels_for(device: str) -> Kernels:
    if device == "cpu":
        return Kernels(CpuTransport, products)
    # Importing torch takes seconds, which a fit on the CPU is spared.
    from swift.kernels.gpu.contact import gpu_transport
    from swift.kernels.plain import TorchTransport

    return Kernels(gpu_transport if device.startswith("cuda") else TorchTransport, products)
