"""`ranks`: which rank suits a tensor."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.settings import given_values
from pipelines.data.datasets import find_data
from pipelines.data.frames import Data, as_file
from pipelines.render.page import render
from pipelines.runs.guard import destination
from pipelines.tasks.tensor import TASK

if TYPE_CHECKING:
    import pandas as pd


def compare_ranks(
    data: Data,
    ranks: Sequence[int] = (),
    *,
    settings: Mapping[str, Any] | None = None,
    out: storage.PathOrUri | None = None,
) -> pd.DataFrame:
    """For each rank, by default from 1 to 20: the held-out `fit`, its `error`, the `agreement` between three seeds, and
    whether it is `suggested`. `out` names an HTML file for the plot. Needs no Ray.
    """
    import pandas as pd

    file = None if out is None else destination(out, [])
    if out is not None and not os.fspath(out).lower().endswith((".html", ".htm")):
        raise UserError(f"{os.fspath(out)} is no HTML file; give a file name that ends in .html.")
    with as_file(data, "data") as path:
        advice = TASK.compare_ranks(find_data(path), given_values(TASK, settings), list(ranks))
    if file is not None:
        storage.write_bytes(file, render("Ranks", [("", [advice.section])]).encode(errors="replace"))
    return pd.DataFrame(advice.rows)
