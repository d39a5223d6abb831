"""`reproduce`: a published table from the raw data. Each module here has `run(out: str, *, gpu: bool) -> None`."""

import os
from importlib import import_module

from pipelines.errors import UserError

__all__ = ["REPRODUCTIONS", "reproduce"]

REPRODUCTIONS: dict[str, str] = {
    # The name on the command line, and the module.
    "rank-movielens": "pipelines.reproduce.rank_movielens",
    "swift-bbc": "pipelines.reproduce.swift_bbc",
    "swift-eicu": "pipelines.reproduce.swift_eicu",
    "swift-noise": "pipelines.reproduce.swift_noise",
}


def reproduce(name: str, *, out: str | os.PathLike[str], gpu: bool = False) -> None:
    """Run the trainings of one published table in `out`, and print it. The same call again resumes."""
    from pipelines import storage
    from pipelines.cluster.start import ray_session
    from pipelines.reproduce.folder import claimed

    module = import_module(reproduction_module(name))
    with claimed(storage.locate(out), name.lower()), ray_session():
        module.run(os.fspath(out), gpu=gpu)


def reproduction_module(name: str) -> str:
    if name.lower() not in REPRODUCTIONS:
        raise UserError(f"There is no reproduction {name!r}; choose from {', '.join(REPRODUCTIONS)}.")
    return REPRODUCTIONS[name.lower()]
