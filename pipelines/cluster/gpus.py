"""Whether torch can use the GPUs that Ray counts, and giving their memory back."""

import gc

from pipelines.base.errors import UserError


class NoCuda(UserError):
    """No trial can run, whatever its settings."""


def require_cuda(where: str = "") -> None:
    """Ray counts GPUs by asking their driver, so it also hands them to a torch that was built without CUDA."""
    import torch

    if not torch.cuda.is_available():
        raise NoCuda(
            f"--gpu was given, but torch {torch.__version__}{where} finds no CUDA device; leave out --gpu, "
            "or install a CUDA build of torch that suits the GPU's driver."
        )


def free_gpu_memory() -> None:
    """torch keeps what a trial has freed, where the other trials on that GPU cannot have it."""
    import torch

    gc.collect()
    torch.cuda.empty_cache()
