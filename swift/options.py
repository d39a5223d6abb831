"""What is fitted, and how."""

from __future__ import annotations

import math
from dataclasses import dataclass, make_dataclass
from numbers import Integral
from typing import Any, Literal, get_args

from swift.errors import SwiftError
from swift.registry import MODELS, SPECS, WEIGHTS, ModelSpec

Start = Literal["clusters", "random"]
Precision = Literal["float32", "float64"]
_Declared: Any = make_dataclass(
    "_Declared", [(name, float, weight.default) for name, weight in WEIGHTS.items()], frozen=True, kw_only=True
)


@dataclass(frozen=True, kw_only=True)
class Options(_Declared):
    """The settings of one factorisation, with those that models declare in `registry.py`, such as `strength`."""

    model: str = "swift"
    rank: int = 10
    rho: float = 10.0
    """SWIFT: the inverse weight of the plans' entropy. The larger, the less mass moves between unlike indices."""
    lam: float = 0.1
    """SWIFT: the weight of the penalties on the plans' marginals."""
    blur: float | None = None
    """SWIFT and `cp-blur`: scale each cost so that mass reaches this many times the neighbours that suit the data.

    Only `lam * rho` then matters of those two. None takes the costs as they are.
    """
    deblur: int = 10
    """With `blur`: the steps that take the blur out of the fitted factors again."""
    steps: int = 100
    """The most outer steps."""
    tolerance: float = 1e-6
    """Converged means three steps in a row that each change the loss by less than this share of its scale."""
    sweeps: int = 1
    """SWIFT: warm-started transport sweeps in each step."""
    projection_steps: int = 10
    """Steps that fit a new sample's weights. Fixed, so that a sample's result does not depend on the others."""
    precision: Precision = "float32"
    """Of SWIFT's transport kernels. Factors and their statistics are always float64."""
    start: Start = "clusters"
    """One component for each spectral cluster of the samples, or uniform random factors."""
    seed: int = 0

    def __post_init__(self) -> None:
        for name, allowed in (("model", MODELS), ("precision", get_args(Precision)), ("start", get_args(Start))):
            if getattr(self, name) not in allowed:
                raise SwiftError(f"{name} is {getattr(self, name)!r}: choose from {', '.join(allowed)}")
        for name, least in (
            ("rank", 1),
            ("steps", 1),
            ("sweeps", 1),
            ("projection_steps", 1),
            ("deblur", 0),
            ("seed", 0),
        ):
            if not isinstance(getattr(self, name), Integral) or getattr(self, name) < least:
                raise SwiftError(f"{name} is {getattr(self, name)!r}: it must be a whole number, {least} or more")
        for name in ("rho", "lam", *WEIGHTS):
            require_positive(name, getattr(self, name))
        if self.blur is not None:
            require_positive("blur", self.blur)
        if not self.tolerance >= 0:
            raise SwiftError(f"tolerance is {self.tolerance}: it must be 0 or more")

    @property
    def spec(self) -> ModelSpec:
        return SPECS[self.model]

    @property
    def phi(self) -> float:
        """The exponent of the transport's scalings."""
        return self.lam * self.rho / (self.lam * self.rho + 1)

    @property
    def uses_costs(self) -> bool:
        return "cost" in self.spec.uses

    @property
    def moves_mass(self) -> bool:
        return "rho" in self.spec.uses

    @property
    def scales_costs(self) -> bool:
        return self.moves_mass and self.blur is not None

    @property
    def squared_error(self) -> bool:
        return self.spec.loss == "squared"


def require_positive(name: str, value: float) -> None:
    if not (math.isfinite(value) and value > 0):
        raise SwiftError(f"{name} is {value}: it must be a finite number above 0")
