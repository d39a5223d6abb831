"""Tensors given cell by cell: FROSTT `.tns`, Matrix Market, and tables with a column for each mode."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.reading import Column, Source, column_names, open_table
from pipelines.tasks.tensor.classes import CLASS, GROUP
from pipelines.tasks.tensor.corpus import MOST_CELLS, Cells, Corpus, distinct_names, encode, per_sample
from pipelines.tasks.tensor.settings import TensorData, listed
from swift import SparseTensor, SwiftError

VALUE = Column("value", "number", aliases=("count", "weight", "amount", "frequency"), required=False, minimum=0)
MOST_INDICES = 50_000_000
"""Every index up to a mode's largest gets a label and a row of factors, whether it is used or not."""


def _require_small(location: Location, cells: int) -> None:
    if cells > MOST_CELLS:
        raise UserError(f"{location.path} has about {cells:,} nonzeros, over the limit of {MOST_CELLS:,}; take a part.")


def _cells(indices: np.ndarray, values: np.ndarray, shape: Sequence[int]) -> tuple[Cells, list[str]]:
    tensor = SparseTensor(indices, values, shape)
    merged = int(np.count_nonzero(values)) - tensor.nnz
    return Cells(tensor), [
        f"{merged:,} repeated {'cell was' if merged == 1 else 'cells were'} merged by adding"
    ] * bool(merged)


def _numbered(
    location: Location, source: str, indices: np.ndarray, values: np.ndarray, shape: Sequence[int], settings: TensorData
) -> Corpus:
    """A tensor whose indices are their own labels. `modes` may reorder its modes."""
    if sum(shape) > MOST_INDICES:
        raise UserError(
            f"{location.path} has the shape {tuple(shape)}, over the limit of {MOST_INDICES:,} indices; "
            "set source=table, which keeps only the indices that are used."
        )
    every = [str(mode + 1) for mode in range(len(shape))]
    chosen = [name.casefold().removeprefix("mode") for name in listed(settings.modes)] or every
    if sorted(chosen) != sorted(every):
        raise UserError(f"modes={settings.modes} must list each of {','.join(every)} once, the samples' first.")
    order, base = [int(name) - 1 for name in chosen], settings.index_base if source == "tns" else 1
    cells, merges = _cells(indices[:, order], values, [shape[mode] for mode in order])
    labels = [pa.array(np.arange(base, base + shape[mode])).cast(pa.string()) for mode in order]
    note = f"{location.path.rpartition('/')[2]}: {len(values):,} entries of order {len(shape)}, counted from {base}"
    return Corpus(source, [f"mode{name}" for name in chosen], labels, cells, notes=[note, *merges])


def read_tns(location: Location, settings: TensorData) -> Corpus:
    """Each line holds a cell's indices and then its value."""
    with location.filesystem.open_input_stream(location.path) as stream:
        top = stream.read(1 << 16).decode(settings.encoding, errors="replace").lstrip("\ufeff").splitlines()
    skipped = settings.skip_lines
    skipped += next((n for n, line in enumerate(top[skipped:]) if line.strip()[:1] not in ("", "#", "%")), 0)
    reading = settings.model_copy(update={"skip_lines": skipped, "header": bool(settings.header)})
    order = len(column_names(location, reading)) - 1
    if order < 2:
        raise UserError(f"{location.path}, line {skipped + 1}: expected two or more indices and then a value.")
    columns = [Column(f"index {mode + 1}", "number", pick=str(mode + 1), setting="source") for mode in range(order)]
    source = open_table(location, [*columns, replace(VALUE, pick=str(order + 1))], reading)
    _require_small(location, source.estimated_rows)
    table = source.read()
    indices = np.stack([table[column.name].to_numpy() for column in columns], axis=1) - settings.index_base
    wrong = (indices < 0) | (indices != np.floor(indices))
    if wrong.any():
        row, mode = np.argwhere(wrong)[0]
        index, base = indices[row, mode] + settings.index_base, settings.index_base
        cure = "set index_base=0 if the file counts from 0" if index == 0 else "mend the line"
        raise UserError(
            f"{location.path}, line {_line(source, row)}: "
            f"the index {index:g} is not a whole number from {base}; {cure}."
        )
    shape = [int(top) + 1 for top in indices.max(axis=0)]
    return _numbered(
        location, "tns", indices.clip(max=2**62).astype(np.int64), table["value"].to_numpy(), shape, settings
    )


def _line(source: Source, row: int) -> int:
    return int(np.concatenate([lines for part in source.parts for _, lines in part.cells()])[row])


def read_mtx(location: Location, settings: TensorData) -> Corpus:
    import scipy.io
    import scipy.sparse

    try:
        with location.filesystem.open_input_stream(location.path) as stream:
            content = stream.read().removeprefix(b"\xef\xbb\xbf")
        _require_small(location, scipy.io.mminfo(io.BytesIO(content))[2])
        matrix = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(content)))
        wrong = np.flatnonzero(~np.isfinite(matrix.data) | (matrix.data.real < 0))
        for at in wrong[:1]:
            raise UserError(
                f"{location.path}: row {matrix.row[at] + 1}, column {matrix.col[at] + 1} holds {matrix.data[at]}, "
                "but values must be finite and not negative; mend or remove it."
            )
        return _numbered(location, "mtx", np.stack(matrix.coords, axis=1), matrix.data, matrix.shape, settings)
    except UserError:
        raise
    except (SwiftError, ValueError, OverflowError, OSError) as error:
        raise UserError(f"{location.path} is not a Matrix Market file of real numbers ({error}); mend it.") from None


def _ends_in_numbers(location: Location, places: Sequence[int], settings: TensorData) -> bool:
    """Whether the last column starts with a number. A later mistake in it is then reported, not taken for an id."""
    columns = [Column(f"column {place + 1}", pick=str(place + 1), setting="modes", blank=True) for place in places]
    first = next(open_table(location, columns, settings).blocks())[columns[-1].name].drop_null()[:20].to_pylist()
    return any(re.fullmatch(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?", text) for text in first)


def _layout(location: Location, settings: TensorData) -> tuple[list[str], list[Column], TensorData]:
    """The modes' names, the columns to read, and settings under which every look at the file agrees."""
    extras = [column.chosen(settings) for column in (VALUE, CLASS, GROUP)]
    picks = listed(settings.modes)
    if len(set(picks)) < len(picks):
        raise UserError(f"modes={settings.modes} repeats a column; list each once.")
    hints = [*extras, *(Column(f"{pick} index", pick=pick, setting="modes") for pick in picks if not pick.isdecimal())]
    optional = [replace(column, position=10**6) for column in hints]  # Found by name or not at all.
    found = open_table(location, optional, settings).parts[0]
    names, taken = found.names, dict(found.places)
    header = names != tuple(str(place + 1) for place in range(len(names)))
    settings = settings.model_copy(update={"header": header})
    chosen = [int(pick) - 1 if pick.isdecimal() else taken.pop(f"{pick} index") for pick in picks]
    taken = {name: place for name, place in taken.items() if place not in chosen}
    if not picks:
        chosen = [place for place, name in enumerate(names) if place not in taken.values() and name]
        if "value" not in taken and len(chosen) > 2 and _ends_in_numbers(location, chosen, settings):
            if header:
                last = names[chosen[-1]]
                raise UserError(
                    f"{location.path}: {last!r} could hold values or ids; set value_column={last}, "
                    f"or modes={','.join(names[place] for place in chosen)} to count rows."
                )
            taken["value"] = chosen.pop()
    if len(chosen) < 2:
        raise UserError(
            f"{location.path}: a tensor needs two or more columns of indices among {', '.join(names[:12])}; set modes."
        )
    modes = distinct_names(
        [names[place].strip() if header and 0 <= place < len(names) else f"mode{place + 1}" for place in chosen]
    )
    columns = [
        Column(f"{name} index", pick=str(place + 1), setting="modes") for name, place in zip(modes, chosen, strict=True)
    ]
    columns += [replace(column, pick=str(taken[column.name] + 1)) for column in extras if column.name in taken]
    return modes, columns, settings


def read_coordinates(location: Location, settings: TensorData) -> Corpus:
    """A column for each mode. Without a column of values, each row counts 1."""
    modes, columns, reading = _layout(location, settings)
    source = open_table(location, columns, reading)
    _require_small(location, source.estimated_rows)
    table = source.read()
    codes, labels = zip(*(encode(table[column.name]) for column in columns[: len(modes)]), strict=True)
    firsts = [table[column.name][0].as_py() for column in columns]
    unmatched = not any((column[1:] == column[0]).any() for column in codes)
    if settings.header is None and not reading.header and unmatched and not re.search(r"\d", str(firsts)):
        raise UserError(f"{location.path}: the first row, {firsts}, may be a header or data; set header=true or false.")
    values = table["value"].to_numpy() if "value" in source.columns else np.ones(len(table))
    cells, merges = _cells(np.stack(codes, axis=1), values, [len(names) for names in labels])
    cure = f", or list the columns of indices in modes, the samples' first (now {modes[0]!r})"
    classes, groups = (
        per_sample(codes[0], table[name], labels[0], name, cure=cure) if name in source.columns else None
        for name in ("label", "group")
    )
    notes = [source.note, f"the samples are {modes[0]!r}", *merges]
    constant = [name for name, own in zip(modes, labels, strict=True) if len(own) == 1 and len(table) > 1]
    warnings = [
        f"{name!r} is the same in every row; set modes if it is not an index."
        for name in constant[-1:]
        if name != modes[0]
    ]
    return Corpus("table", modes, labels, cells, classes, groups, notes, [*source.warnings, *warnings])
