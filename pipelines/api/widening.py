"""The calls that take data, widened from paths to data in memory."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from pipelines.api import inspection, searching, training
from pipelines.data.frames import Data, as_file

Options = ParamSpec("Options")
Result = TypeVar("Result")


def _taking_frames(
    call: Callable[Concatenate[str, str, Options], Result],
) -> Callable[Concatenate[str, Data, Options], Result]:
    @functools.wraps(call)
    def widened(task: str, data: Data, *args: Options.args, **options: Options.kwargs) -> Result:
        with as_file(data, "data") as path:
            return call(task, path, *args, **options)

    return widened


inspect = _taking_frames(inspection.inspect)
train = _taking_frames(training.train)
search = _taking_frames(searching.search)
