"""`reproduce`: a published table from the raw data. Each module here has `run(out: str, *, gpu: bool) -> None`."""

import os
from importlib import import_module

from pipelines.errors import UserError

__all__ = ["REPRODUCTIONS", "reproduce"]

REPRODUCTIONS: dict[str, str] = {
    # The name on the command line, and the module.
}


def reproduce(name: str, *, out: str | os.PathLike[str], gpu: bool = False) -> None:
    """Run the trainings of one published table in `out`, and print it. The same call again resumes."""
    if name.lower() not in REPRODUCTIONS:
        raise UserError(f"There is no reproduction {name!r}; choose from {', '.join(REPRODUCTIONS)}.")
    from pipelines.cluster.start import ray_session

    with ray_session():
        import_module(REPRODUCTIONS[name.lower()]).run(os.fspath(out), gpu=gpu)
