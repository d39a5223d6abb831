"""The models by name. A new one is a `Solver` in a file of `swift/solvers/`, and an entry here. This loads no numba."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, Literal, NamedTuple

UNTUNED: Mapping[str, Any] = MappingProxyType({"blur": 1.0, "lam": 0.15})
"""The options of SWIFT and `cp-blur` that suit data which nobody has tuned for: `Options(rank=5, **UNTUNED)`."""


class Weight(NamedTuple):
    """A positive setting that a model declares. It joins `Options`, and a search draws it on a log scale."""

    name: str
    default: float
    low: float
    high: float
    description: str


@dataclass(frozen=True)
class ModelSpec:
    """One value of `model`."""

    is_ensemble: ClassVar[bool] = False

    name: str
    solver: str
    """As `file:Class`."""
    description: str
    uses: Set[str] = frozenset()
    """Of the settings that only some models read."""
    declares: tuple[Weight, ...] = ()
    loss: Literal["squared", "poisson", "other"] = "other"
    """The first two fit the data on its own scale."""
    is_signed: bool = False
    """Whether it may expect less than 0."""
    unlabelled: str | None = None
    """Of a model that learns from labels: the one that stands in where there are none, as for a new sample."""
    is_baseline: bool = False
    """Plain least squares, which costs little."""

    @property
    def settings(self) -> frozenset[str]:
        """Those that it owns."""
        return frozenset({*self.uses, *(weight.name for weight in self.declares)})


_COSTS = {"cost", "dense", "neighbours"}
_MOVES_MASS = _COSTS | {"rho", "blur", "deblur"}
_STRENGTH = (Weight("strength", 1.0, 0.01, 100, "The weight of the labels or of the penalty, or the shift."),)
SPECS = {
    spec.name: spec
    for spec in (
        ModelSpec("swift", "wasserstein:Wasserstein", "SWIFT.", _MOVES_MASS | {"lam", "sweeps", "precision"}),
        ModelSpec("cp-als", "als:CpAls", "Least squares.", loss="squared", is_signed=True, is_baseline=True),
        ModelSpec("cp-nmu", "nmu:CpNmu", "Nonnegative least squares, by multiplicative steps.", loss="squared"),
        ModelSpec(
            "supervised-cp",
            "supervised:SupervisedCp",
            "Least squares, with a logistic regression on the samples' classes.",
            declares=_STRENGTH,
            loss="squared",
            is_signed=True,
            unlabelled="cp-als",
        ),
        ModelSpec(
            "similarity-cp",
            "similarity:SimilarityCp",
            "Least squares, with a penalty that draws like indices together.",
            _COSTS,
            _STRENGTH,
            loss="squared",
        ),
        ModelSpec("cp-continuous", "continuous:CpContinuous", "A gamma loss on shifted values.", declares=_STRENGTH),
        ModelSpec("cp-binary", "binary:CpBinary", "A Bernoulli loss on which cells are nonzero."),
        ModelSpec("cp-apr", "apr:CpApr", "A Poisson loss.", loss="poisson"),
        ModelSpec("cp-blur", "blurred:CpBlur", "CP-APR on counts that the costs have blurred.", _MOVES_MASS),
        ModelSpec("cp-hals", "hals:CpHals", "Fast nonnegative least squares.", loss="squared", is_baseline=True),
    )
}
MODELS = tuple(SPECS)
WEIGHTS = {weight.name: weight for spec in SPECS.values() for weight in spec.declares}
