"""What is fitted, and how."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from types import MappingProxyType
from typing import Any, Literal, get_args

from swift.errors import SwiftError

ModelName = Literal[
    "swift", "cp-als", "cp-nmu", "supervised-cp", "similarity-cp", "cp-continuous", "cp-binary", "cp-apr", "cp-blur",
    "cp-hals",
]  # fmt: skip
MODELS: tuple[ModelName, ...] = get_args(ModelName)
Start = Literal["clusters", "random"]
Precision = Literal["float32", "float64"]
UNTUNED: Mapping[str, Any] = MappingProxyType({"blur": 1.0, "lam": 0.15})
"""The options of SWIFT and `cp-blur` that suit data which nobody has tuned for: `Options(rank=5, **UNTUNED)`."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """The settings of one factorisation."""

    model: ModelName = "swift"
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
    strength: float = 1.0
    """The weight of the label term of `supervised-cp` or the penalty of `similarity-cp`; `cp-continuous`'s shift."""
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
        for name in ("rho", "lam", "strength"):
            require_positive(name, getattr(self, name))
        if self.blur is not None:
            require_positive("blur", self.blur)
        if not self.tolerance >= 0:
            raise SwiftError(f"tolerance is {self.tolerance}: it must be 0 or more")

    @property
    def phi(self) -> float:
        """The exponent of the transport's scalings."""
        return self.lam * self.rho / (self.lam * self.rho + 1)

    @property
    def uses_costs(self) -> bool:
        return self.moves_mass or self.model == "similarity-cp"

    @property
    def moves_mass(self) -> bool:
        return self.model in ("swift", "cp-blur")

    @property
    def scales_costs(self) -> bool:
        return self.moves_mass and self.blur is not None

    @property
    def squared_error(self) -> bool:
        return self.model in ("cp-als", "cp-nmu", "cp-hals", "supervised-cp", "similarity-cp")


def require_positive(name: str, value: float) -> None:
    if not (math.isfinite(value) and value > 0):
        raise SwiftError(f"{name} is {value}: it must be a finite number above 0")
