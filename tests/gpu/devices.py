"""Where the Triton kernels run: on CUDA if there is one, and otherwise under Triton's interpreter.

Nothing in this folder imports `pipelines`, so it runs on a machine without Ray.
"""

import os
import weakref
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from packaging.version import Version
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from geoselect.kernels import choosing
from geoselect.kernels.portable import Kernels
from swift.kernels import plain

triton = pytest.importorskip("triton")
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cuda" if torch.cuda.is_available() and not INTERPRETED else "cpu:0"
"""`cpu:0` makes swift take torch's arrays."""

needs_cuda = pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA device")
runs_kernels = [
    pytest.mark.skipif(DEVICE != "cuda" and not INTERPRETED, reason="needs a CUDA device, or TRITON_INTERPRET=1"),
    pytest.mark.skipif(
        INTERPRETED and Version(triton.__version__) < Version("3.7") and Version(np.__version__) >= Version("2.4"),
        reason="Triton 3.6's interpreter needs numpy below 2.4",
    ),
    # The interpreter computes both sides of a `where` in numpy.
    pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning"),
]


@contextmanager
def served_by(backend, device=DEVICE):
    """Both libraries use `triton` or `torch`, and on any device take the branches that they take on a GPU."""
    from geoselect.kernels.gpu.backend import TritonKernels
    from swift.kernels.gpu.transport import TritonTransport

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEOSWIFT_KERNELS", backend)
        if device != "cuda":
            patch.setattr(torch.Tensor, "is_cpu", False, raising=False)
            patch.setattr(choosing, "Kernels", TritonKernels if backend == "triton" else Kernels)
            patch.setattr(plain, "TorchTransport", TritonTransport if backend == "triton" else plain.TorchTransport)
        yield


class Watch(TorchDispatchMode):
    """Counts what is asked of the meta device, whose tensors have sizes but no values.

    Reading one number is counted, and gives 0. Any other read raises, and so does a shape that depends on values.
    """

    def __init__(self):
        super().__init__()
        self.reads, self.launches, self.held, self.peak, self._storages = 0, Counter(), 0, 0, set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            self.reads += 1
            return 0
        found = operation(*args, **kwargs or {})
        for storage in (x.untyped_storage() for x in tree_leaves(found) if isinstance(x, torch.Tensor) and x.is_meta):
            if (key := storage._cdata) not in self._storages:
                self._storages.add(key)
                self.held += storage.nbytes()
                self.peak = max(self.peak, self.held)
                weakref.finalize(storage, self._freed, key, storage.nbytes())
        return found

    def _freed(self, key, size):
        self._storages.remove(key)
        self.held -= size


@contextmanager
def watched():
    """Within it, `device="meta"` takes the Triton backend, whose launches are counted and not run."""
    from geoselect.training import Training

    watch, generator, upload = Watch(), torch.Generator, Training._tensor
    with served_by("triton", "meta"), pytest.MonkeyPatch.context() as patch:
        from geoselect.kernels.gpu.rows import _step

        patch.setattr(type(_step), "run", lambda self, *_, **__: watch.launches.update([self.fn.__name__]))
        patch.setattr(Training, "_tensor", lambda *given: upload(*given).to("meta"))
        patch.setattr(torch, "Generator", type("OnCpu", (generator,), {"__new__": lambda *_, **__: generator()}))
        with watch:
            yield watch
