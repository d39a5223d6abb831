"""The blocks that a page is made of. Every string in them is shown as text."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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
