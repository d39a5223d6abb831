"""`reproduce`: a published table from the raw data."""

import os
from pkgutil import resolve_name

from pipelines.base.errors import UserError

__all__ = ["REPRODUCTIONS", "reproduce"]

REPRODUCTIONS: dict[str, str] = {
    # The name on the command line, and a function `(out: str, *, gpu: bool) -> None` in this package.
    "link-baselines": "link_quality:RIVALS.run",
    "link-best": "link_quality:BEST.run",
    "link-gate": "link_gate:STUDY.run",
    "link-geometry": "link_geometry:run",
    "link-nk": "link_nk:FULL.run",
    "link-nk-reduced": "link_nk:REDUCED.run",
    "link-quality": "link_jury:run",
    "link-table1": "link_table1:FULL.run",
    "link-table1-reduced": "link_table1:REDUCED.run",
    "link-variants": "link_quality:VARIANTS.run",
    "next-item": "next_item:run",
    "rank-baselines": "rank_baselines:run",
    "rank-movielens": "rank_movielens:run",
    "swift-bbc": "swift_bbc:run",
    "swift-eicu": "swift_eicu:run",
    "swift-noise": "swift_noise:run",
    "swift-scarce": "swift_scarce:run",
    "swift-text": "swift_scarce:run_with_text",
    "tensor-completion": "tensor_completion:run",
}


def reproduce(name: str, *, out: str | os.PathLike[str], gpu: bool = False) -> None:
    """Run the trainings of one published table in `out`, and print it. The same call again resumes."""
    from pipelines.base import storage
    from pipelines.cluster.gpus import require_cuda
    from pipelines.cluster.start import ray_session, will_embed
    from pipelines.reproduce.folder import claimed

    run = resolve_name(find_reproduction(name))
    if gpu and will_embed():
        require_cuda()
    with claimed(storage.locate(out), name.lower()), ray_session():
        run(os.fspath(out), gpu=gpu)


def find_reproduction(name: str) -> str:
    if name.lower() not in REPRODUCTIONS:
        raise UserError(f"There is no reproduction {name!r}; choose from {', '.join(REPRODUCTIONS)}.")
    return f"{__name__}.{REPRODUCTIONS[name.lower()]}"
