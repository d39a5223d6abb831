"""Tensors whose indices are their own labels: FROSTT `.tns`, and Matrix Market, NumPy and MATLAB arrays."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.reading import Column, arrays, column_names, open_table
from pipelines.data.reading.text import TextFile, uncommented
from pipelines.tasks.tensor.cells import Cells
from pipelines.tasks.tensor.coordinates import VALUE, read_coordinates
from pipelines.tasks.tensor.corpus import Corpus
from pipelines.tasks.tensor.merging import Rows, executor_for, merge_blocks, merged_cells, read_blocks, require_small
from pipelines.tasks.tensor.settings import TensorData, listed

MOST_INDICES = 50_000_000
"""Every index up to a mode's largest gets a label and a row of factors, whether it is used or not."""
_SHOWN = 3
_COMMENTS = "#%"


def _numbered(
    location: Location,
    source: str,
    merge: Callable[[list[int], list[int]], tuple[Cells, list[str]]],
    count: int,
    top: Rows,
    shape: Sequence[int],
    base: int,
    settings: TensorData,
) -> Corpus:
    """Of `count` entries that begin with `top`. Indices count from 0, and their labels from `base`.

    `merge` takes the order of the modes, which `modes` may change, and the shape in that order.
    """
    if sum(shape) > MOST_INDICES:
        raise UserError(
            f"{location.path} has the shape {tuple(shape)}, over the limit of {MOST_INDICES:,} indices; "
            "set source=table, which keeps only the indices that are used."
        )
    every = [str(mode + 1) for mode in range(len(shape))]
    chosen = [name.casefold().removeprefix("mode") for name in listed(settings.modes)] or every
    if sorted(chosen) != sorted(every):
        raise UserError(f"modes={settings.modes} must list each of {','.join(every)} once, the samples' first.")
    order = [int(name) - 1 for name in chosen]
    cells, merges = merge(order, [shape[mode] for mode in order])
    labels = [pa.array(np.arange(base, base + shape[mode])).cast(pa.string()) for mode in order]
    note = f"{location.path.rpartition('/')[2]}: {count:,} entries of order {len(shape)}, counted from {base}"
    examples = [
        f"  entry {row}: cell {tuple(int(index) + base for index in cell[order])}, value {value:g}"
        for row, (cell, value) in enumerate(zip(*top, strict=True), 1)
    ]
    return Corpus(source, [f"mode{name}" for name in chosen], labels, cells, notes=[note, *examples, *merges])


def read_tns(location: Location, settings: TensorData, scratch: Location | None = None) -> Corpus:
    """Each line holds a cell's indices and then its value."""
    lines = _top_lines(location, settings)
    size_lines, declared, nonzeros = _size_lines([text for _, text in lines])
    skipped = lines[size_lines][0] if size_lines < len(lines) else lines[-1][0] + 1 if lines else 0
    written = {"skip_lines": skipped, "header": bool(settings.header), "comments": settings.comments or _COMMENTS}
    reading = settings.model_copy(update=written)
    order = len(column_names(location, reading)) - 1
    if order < 2:
        raise UserError(f"{location.path}, line {skipped + 1}: expected two or more indices and then a value.")
    columns = [Column(f"index {mode + 1}", "number", pick=str(mode + 1), setting="source") for mode in range(order)]
    source = open_table(location, [*columns, replace(VALUE, pick=str(order + 1))], reading)
    executor, base = executor_for(source, scratch), settings.index_base

    def parse(_: str, table: pa.Table, place: Callable[[int], str]) -> tuple[Rows, tuple[np.ndarray, Rows]]:
        indices = np.stack([table[column.name].to_numpy() for column in columns], axis=1) - base
        for row, mode in np.argwhere((indices < 0) | (indices != np.floor(indices)))[:1]:
            index = indices[row, mode] + base
            cure = "set index_base=0 if the file counts from 0" if index == 0 else "mend the line"
            raise UserError(f"{place(row)}: the index {index:g} is not a whole number from {base}; {cure}.")
        whole, values = indices.clip(max=2**62).astype(np.int64), table["value"].to_numpy()
        return (whole, values), (indices.max(axis=0), (whole[:_SHOWN].copy(), values[:_SHOWN].copy()))

    def merge(modes: list[int], sizes: list[int]) -> tuple[Cells, list[str]]:
        return merge_blocks(executor, blocks, sizes, lambda _, indices: indices[:, modes])

    blocks = read_blocks(executor, source, parse)
    shape = [int(most) + 1 for most in np.max([block.note[0] for block in blocks], axis=0)]
    if declared and (len(declared) != order or (np.array(shape) > declared).any()):
        raise UserError(
            f"{location.path}: the size line says {tuple(declared)}, but the cells need {tuple(shape)}; "
            f"mend it, or set skip_lines={skipped}."
        )
    count = sum(block.rows for block in blocks)
    if nonzeros not in (None, count):
        raise UserError(
            f"{location.path}: its size line gives {nonzeros:,} entries, and {count:,} follow; "
            f"check that the file is whole, or set skip_lines={skipped}."
        )
    return _numbered(location, "tns", merge, count, blocks[0].note[1], declared or shape, base, settings)


def is_sptensor(file: Location, settings: TensorData) -> bool:
    """Tensor Toolbox's text, which goes by any ending."""
    with suppress(UserError, OSError):
        return any(text.strip('"') == "sptensor" for _, text in _top_lines(file, settings)[:1])
    return False


def _top_lines(file: Location, settings: TensorData) -> list[tuple[int, str]]:
    """Without comments, each with its number from 0."""
    with closing(TextFile(file, settings.encoding)) as text:
        lines = uncommented(text.take(1 << 16), settings.comments or _COMMENTS).split("\n")
    return [(n, line.strip()) for n, line in enumerate(lines) if line.strip() and n >= settings.skip_lines]


def _size_lines(lines: Sequence[str]) -> tuple[int, list[int], int | None]:
    """How many lines give the sizes, as pyttb and ParTI write them; the shape; and the number of entries."""
    top = "\n".join(" ".join(re.split(r"[\s,;|]+", line.replace('"', ""))).strip() for line in lines[:4]) + "\n"
    sizes = re.match(r"(?:sptensor\n)?(\d+)(?: \d+)?\n(\d+(?: \d+)+)\n(?:(\d+)\n)?", top)
    if sizes is None or int(sizes[1]) != len(sizes[2].split()):
        return 0, [], None
    return sizes[0].count("\n"), [int(size) for size in sizes[2].split()], int(sizes[3]) if sizes[3] else None


def read_array(location: Location, settings: TensorData, scratch: Location | None = None) -> Corpus:
    kind = "mtx" if settings.source == "mtx" else arrays.array_format(location) or "npy"
    array = arrays.load_array(location, kind, settings, partial(require_small, location))
    if arrays.holds_rows(array, settings):
        return read_coordinates(location, settings, scratch)
    indices, values = arrays.nonzeros(location, array)
    require_small(location, len(values))
    base = arrays.first_index(kind)
    for at in np.flatnonzero(np.isinf(values) | (values < 0))[:1]:
        cell = [int(index[at]) + base for index in indices]
        where = f"row {cell[0]}, column {cell[1]}" if len(cell) == 2 else f"the cell {tuple(cell)}"
        raise UserError(
            f"{location.path}: {where} holds {values[at]:g}, but values must be finite and not negative; "
            "mend it, or make it 0."
        )
    if not values.any():
        raise UserError(f"{location.path} holds only zeros; give an array with some values.")
    source, cells = "mtx" if kind == "mtx" else "array", np.stack(indices, axis=1)

    def merge(modes: list[int], sizes: list[int]) -> tuple[Cells, list[str]]:
        return merged_cells(cells[:, modes], values, sizes)

    top = cells[:_SHOWN], values[:_SHOWN]
    return _numbered(location, source, merge, len(values), top, array.shape, base, settings)
