"""One file for each model of `swift/registry.py`."""

from pkgutil import resolve_name

from swift.registry import SPECS
from swift.solvers.base import Solver


def solver_of(model: str) -> type[Solver]:
    return resolve_name(f"swift.solvers.{SPECS[model].solver}")
