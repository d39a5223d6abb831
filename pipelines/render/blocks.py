"""What a task gives a report, and the blocks that a report is made of. Every string in them is shown as text."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.figure import Figure

    from pipelines.runs.layout import Row
    from pipelines.tasks.contract import SavedModel, Value

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#5d3a9b", "#8c6d31", "#b5bd22", "#222222")
"""The first six are Okabe and Ito's, which colour-blind readers tell apart."""
BLUE, ORANGE, GREY = COLOURS[0], COLOURS[1], "#b4bac2"


@dataclass(frozen=True)
class Bar:
    """A cell: shares of a full bar with their colours, and a text beside them."""

    parts: Sequence[tuple[float, str]]
    text: str = ""


@dataclass(frozen=True)
class Table:
    """A cell is a plain value or a `Bar`. A column `x` with a column `x_std` shows as mean and deviation."""

    title: str
    rows: Sequence[Mapping[str, Any]]
    caption: str = ""
    folded: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    draw: Callable[[Figure], None]
    wide: bool = False
    """The whole width of the page, not half of it."""
    height: float = 3.2
    """In inches."""


@dataclass(frozen=True)
class Card:
    """Small tables side by side."""

    title: str
    caption: str
    tables: Sequence[Table]


@dataclass(frozen=True)
class Verbatim:
    """Folded text whose lines are kept."""

    title: str
    text: str


Block = str | Table | Chart | Card | Verbatim


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Kept:
    """A run's model."""

    row: Row
    settings: Any
    model: SavedModel
    reruns: Mapping[int, Mapping[str, np.ndarray]]
    """By seed: the `SavedModel.compared` arrays of the other final trials with these settings, if stored."""


@dataclass(frozen=True)
class Evidence:
    """A run as it was when the report read it."""

    rows: Sequence[Row]
    objective: str
    """The column that a search maximises."""
    kept: Kept | None


class Reporter(Protocol):
    def traits(self, settings: Mapping[str, Value]) -> Mapping[str, Value]:
        """A trial's settings as quantities that trials can be compared by, such as a pool's size for its name."""

    def sections(self, evidence: Evidence) -> Sequence[Section]:
        """What the task can show beyond the trials."""


@runtime_checkable
class Reporting(Protocol):
    """A task with more to report than its trials."""

    def reporter(self) -> Reporter: ...
