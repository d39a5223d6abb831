"""One file for each model, and the table that finds it by name."""

from swift.options import ModelName
from swift.solvers.als import CpAls
from swift.solvers.apr import CpApr
from swift.solvers.base import Solver
from swift.solvers.binary import CpBinary
from swift.solvers.blurred import CpBlur
from swift.solvers.continuous import CpContinuous
from swift.solvers.hals import CpHals
from swift.solvers.nmu import CpNmu
from swift.solvers.similarity import SimilarityCp
from swift.solvers.supervised import SupervisedCp
from swift.solvers.wasserstein import Wasserstein

SOLVERS: dict[ModelName, type[Solver]] = {
    "swift": Wasserstein,
    "cp-als": CpAls,
    "cp-nmu": CpNmu,
    "supervised-cp": SupervisedCp,
    "similarity-cp": SimilarityCp,
    "cp-continuous": CpContinuous,
    "cp-binary": CpBinary,
    "cp-apr": CpApr,
    "cp-blur": CpBlur,
    "cp-hals": CpHals,
}
PROJECTORS: dict[ModelName, type[Solver]] = {**SOLVERS, "supervised-cp": CpAls}
"""A new sample has no label."""
