"""Sections as one HTML page."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from types import NoneType
from typing import Any

import jinja2
from markupsafe import Markup

from pipelines.base.version import own_version
from pipelines.render.blocks import Bar, Section, Table
from pipelines.render.charts import svg
from pipelines.render.formats import cell_text, shown_columns


def render(title: str, parts: Sequence[tuple[str, Sequence[Section]]]) -> str:
    """Each part is a heading, which may be empty, and its sections."""
    numbers = itertools.count()
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        title=title,
        parts=parts,
        version=own_version(),
        kind=lambda block: type(block).__name__,
        columns=_columns,
        cell=_cell,
        svg=lambda chart: Markup(svg(chart, f"chart{next(numbers)}")),
    )


def _columns(table: Table) -> dict[str, str]:
    """Each column's name and CSS class."""
    return {
        name: "number" if all(type(row.get(name)) in (int, float, NoneType) for row in table.rows) else "text"
        for name in shown_columns(table.rows)
    }


def _cell(row: Mapping[str, Any], name: str) -> Bar | str:
    value = row.get(name)
    if isinstance(value, Bar):
        return value
    return f"{value:,}" if type(value) is int and not name.endswith("seed") else cell_text(row, name)
