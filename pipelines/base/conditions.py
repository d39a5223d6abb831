"""Conditions as `--where` takes them, such as `lr<0.1`."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

from pipelines.base.errors import UserError

Comparison = Callable[[Any, Any], Any]
_COMPARISONS: dict[str, Comparison] = {
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}


def parsed(condition: str, example: str) -> tuple[str, Comparison, str]:
    """The column, the comparison and the value."""
    if not (match := re.search("|".join(_COMPARISONS), condition)) or not match.start():
        raise UserError(f"--where {condition[:80]} is no condition; write it like {example}.")
    return condition[: match.start()].strip(), _COMPARISONS[match[0]], condition[match.end() :].strip()
