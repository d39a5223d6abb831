"""Each mode's cost, from its labels, its training slices or a user's file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

import swift
from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.coding import look_up
from pipelines.data.reading import Column, column_names, open_table, side_file
from pipelines.tasks.tensor.corpus import columns_at
from pipelines.tasks.tensor.cost_names import FILE_SETTINGS, CostName
from pipelines.tasks.tensor.settings import TensorData
from pipelines.tasks.tensor.sources import files_by_mode, read_corpus, side_reading
from swift.cosine import cosine_of_columns
from swift.tensors import Columns


@dataclass(frozen=True)
class CostFile:
    """A user's matrix or embeddings, a row for each label. A matrix's columns are in the order of its rows."""

    labels: pa.Array
    numbers: np.ndarray


def read_cost_files(
    data: Location, settings: TensorData, modes: Sequence[str], needed: Sequence[pa.Array]
) -> dict[str, CostFile]:
    """By names such as `matrix0`, the files cut down to the `needed` labels of their modes."""
    found, folded = {}, [name.casefold() for name in modes]
    for kind, setting in FILE_SETTINGS.items():
        for name, file in files_by_mode(data, settings, setting):
            mode = (
                folded.index(name.casefold())
                if name.casefold() in folded
                else int(name) - 1
                if name.isdecimal()
                else -1
            )
            if not 0 <= mode < len(modes):
                raise UserError(f"{setting} names the mode {name!r}; choose from {', '.join(modes)}, or count from 1.")
            found[f"{kind}{mode}"] = _read(file, settings, needed[mode], setting, square=kind == "matrix")
    return found


def read_context(
    data: Location, settings: TensorData, modes: Sequence[str], needed: Sequence[pa.Array]
) -> dict[str, CostFile]:
    """Embeddings for each mode after the first, from which of the context's samples hold each label."""
    if not settings.context:
        return {}
    file, found = side_file(data, settings.context, "context"), {}
    corpus = read_corpus(file, TensorData(encoding=settings.encoding, decimal=settings.decimal, labels="none"))
    for mode, labels in enumerate(needed[1:], 1):
        places = [look_up(labels, own) for own in corpus.labels[1:]]
        other = int(np.argmax([(own >= 0).sum() for own in places]))
        if 2 * (places[other] >= 0).sum() >= len(labels):
            vectors = swift.context_vectors(columns_at(corpus.content.counts(other), places[other]))
            found[f"embeddings{mode}"] = CostFile(labels, vectors)
    if not found:
        raise UserError(
            f"{file.path} lacks most labels of {', '.join(modes[1:])}, such as {needed[1][0].as_py()!r}; "
            "give a context that is written like the data."
        )
    return found


def _read(file: Location, settings: TensorData, needed: pa.Array, setting: str, *, square: bool) -> CostFile:
    reading = side_reading(settings).model_copy(update={"header": True if square else None})
    names = column_names(file, reading)
    columns = [Column("label", pick="1", setting=setting)] + [
        Column(f"entry {place}", "number", pick=str(place + 1), setting=setting, minimum=0 if square else None)
        for place in range(1, len(names))
    ]
    table = open_table(file, columns, reading).read()
    if len(names) < 2 or len(table["label"].unique()) < len(table):
        raise UserError(f"{file.path} must have one row for each label, followed by its numbers; mend it.")
    if square and len(table) != len(names) - 1:
        raise UserError(
            f"{file.path} has {len(table)} rows and {len(names) - 1} columns of costs; give a square table with "
            "labels in its first row and its first column."
        )
    sides = {"row": table["label"]} | ({"column": pa.array(names[1:])} if square else {})
    at = {side: look_up(needed, labels) for side, labels in sides.items()}
    for side, places in at.items():
        if (places < 0).any():
            raise UserError(
                f"{file.path} has no {side} for {(places < 0).sum():,} of the mode's {len(needed):,} labels, such as "
                f"{needed[int(places.argmin())].as_py()!r}; add them."
            )
    numbers = np.column_stack([table[column.name].to_numpy() for column in columns[1:]])[at["row"]]
    return CostFile(needed, numbers[:, at["column"]] if square else numbers)


def label_positions(labels: pa.Array) -> np.ndarray | None:
    """Labels as places on a line: numbers as they are, ISO dates and times in days. None for other labels."""
    for kind in (pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            typed = labels.cast(kind)
        except pa.ArrowInvalid:
            continue
        places = typed.to_numpy() if kind == pa.float64() else typed.cast(pa.int64()).to_numpy() / 86_400e6
        return places if np.isfinite(places).all() else None
    return None


def build_cost(
    name: CostName,
    mode: int,
    columns: Columns,
    labels: pa.Array,
    files: Mapping[str, CostFile],
    *,
    dense: bool | None,
    neighbours: int,
    team: swift.Team,
) -> swift.Cost | None:
    """`columns` and `labels` are those of one fit's training data."""
    if name.kind == "none":
        return None
    if name.kind == "cosine":
        return cosine_of_columns(columns, team, tfidf=mode == 0, dense=dense, neighbours=neighbours)
    if name.kind == "hierarchy":
        return swift.hierarchy_cost(labels.to_pylist(), separator=name.separator, dense=dense, neighbours=neighbours)
    if name.kind in FILE_SETTINGS:
        file = files[f"{name.kind}{mode}"]
        at = look_up(labels, file.labels)
        if name.kind == "matrix":
            return swift.matrix_cost(file.numbers[np.ix_(at, at)], dense=dense, neighbours=neighbours)
        return swift.embedding_cost(file.numbers[at], dense=dense, neighbours=neighbours)
    places = label_positions(labels)
    assert places is not None
    if name.kind == "line":
        return swift.line_cost(places, reach=name.length, dense=dense, neighbours=neighbours)
    # Hours 0 to 23 make a cycle of 24: their span and one more step.
    steps = np.diff(np.unique(places))
    period = name.length or (float(steps.sum() + steps.min()) if len(steps) else 1.0)
    return swift.cycle_cost(places, period=period, dense=dense, neighbours=neighbours)
