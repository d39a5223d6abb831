"""Charts as SVG whose text stays text."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from pipelines.render.blocks import Chart

_HALF_WIDTH = 5.4
_STYLE: dict[str, Any] = {
    # The browser then sets the text, and has glyphs for scripts that matplotlib's font lacks.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#6b7480",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#eceef1",
    "legend.frameon": False,
    "lines.markersize": 4.5,
}


def svg(chart: Chart, name: str) -> str:
    """An `<svg>` element. `name` keeps its ids apart from those of the page's other charts."""
    text = io.StringIO()
    with matplotlib.style.context(["default", _STYLE | {"svg.hashsalt": name}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = Figure((_HALF_WIDTH * (1 + chart.wide), chart.height), layout="constrained")
        chart.draw(figure)
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return re.sub(r'<g id="[^"]*"', "<g", text.getvalue()[text.getvalue().index("<svg") :])


def label(name: object, most: int = 24) -> str:
    """A user's name on one line, and short enough for a chart."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[len(text) - (most - 1) // 2 :]}"


def scale_x(axes: Axes, values: Sequence[float]) -> None:
    """Logarithmic for values that span a factor of ten, in plain numbers; whole ticks for whole values."""
    low, high = min(values), max(values)
    if low > 0 and high >= 10 * low:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 300 * low else (1,), numticks=7))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter("{x:g}")
    else:
        whole = all(isinstance(value, int) for value in values)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=1))


def legend_above(figure: Figure, columns: int = 4) -> None:
    """Outside the axes, where it hides no point."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper left", ncols=columns, columnspacing=1.2, handletextpad=0.5)
