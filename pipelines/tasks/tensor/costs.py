"""Each mode's cost, from its labels, its training slices or a user's file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

import swift
from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data import encoders
from pipelines.data.coding import look_up
from pipelines.data.reading import Column, ReadSettings, column_names, open_table, side_file
from pipelines.data.reading.features import read_features
from pipelines.data.reading.values import BadCell, convert, shown_date_order
from pipelines.tasks.tensor.corpus import columns_at
from pipelines.tasks.tensor.cost_names import FILE_SETTINGS, CostName
from pipelines.tasks.tensor.settings import TensorData, TensorSettings, listed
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
    found = {}
    for kind, setting in FILE_SETTINGS.items():
        for name, file in files_by_mode(data, settings, setting):
            mode = _mode(name, modes, setting)
            found[f"{kind}{mode}"] = _read(file, settings, needed[mode], setting, square=kind == "matrix")
    return found


def _mode(name: str, modes: Sequence[str], setting: str) -> int:
    folded = [each.casefold() for each in modes]
    mode = folded.index(name.casefold()) if name.casefold() in folded else int(name) - 1 if name.isdecimal() else -1
    if not 0 <= mode < len(modes):
        raise UserError(f"{setting} names the mode {name!r}; choose from {', '.join(modes)}, or count from 1.")
    return mode


def text_vectors(texts: Sequence[str], encoder: str, learned: np.ndarray | None = None) -> np.ndarray:
    """From their mean, since an encoder puts all words on one side. `learned` vectors count as much in a cosine."""
    from sklearn.preprocessing import normalize

    vectors = normalize(encoders.encode(texts, encoder).astype(np.float32))
    return np.hstack([normalize(part) for part in (vectors - vectors.mean(0), learned) if part is not None])


def with_texts(
    learned: Mapping[str, CostFile],
    data: Location,
    settings: TensorData,
    modes: Sequence[str],
    needed: Sequence[pa.Array],
) -> tuple[dict[str, CostFile], list[str]]:
    """With embeddings for the modes that `features` names; and notes. A label with no row is its own text."""
    if not settings.features:
        return dict(learned), []
    found, files = dict(learned), dict(files_by_mode(data, settings, "features"))
    encoder, words = encoders.chosen(settings.encoder)
    notes = [f"The costs from text are by {words}."]
    for name in (item.partition("=")[0].strip() for item in listed(settings.features)):
        labels = needed[mode := _mode(name, modes, "features")]
        texts, key = labels.to_pylist(), f"embeddings{mode}"
        if name in files:
            side = read_features(files[name], side_reading(settings), labels, {})
            cells = side.table.select([own for own in side.table.column_names[1:] if not own.startswith("number:")])
            if not cells.num_columns or ((places := look_up(labels, side.table["id"].combine_chunks())) < 0).all():
                raise UserError(
                    f"{files[name].path} has no text for the labels of {name}, such as {texts[0]!r}; mend it."
                )
            for at, row in zip(np.flatnonzero(places >= 0), cells.take(places[places >= 0]).to_pylist(), strict=True):
                parts = (", ".join(cell) if isinstance(cell, list) else cell for cell in row.values())
                texts[at] = ", ".join(filter(None, parts)) or texts[at]
            notes.append(f"{side.note}. It covers {(places >= 0).sum():,} of the {len(labels):,} labels of {name}.")
        found[key] = CostFile(labels, text_vectors(texts, encoder, learned[key].numbers if key in learned else None))
    return found, notes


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


def date_order_of(labels: pa.Array, settings: TensorData) -> str | None:
    """From all of a mode's labels, since those of one fit may not tell day from month."""
    return settings.date_order or shown_date_order([labels])


def label_positions(labels: pa.Array, date_order: str | None) -> np.ndarray | None:
    """Labels as places on a line: numbers as they are, dates and times in days. None for other labels."""
    try:
        places = labels.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None if (seconds := label_dates(labels, date_order)) is None else seconds / 86_400
    return places if np.isfinite(places).all() else None


def label_dates(labels: pa.Array, date_order: str | None) -> np.ndarray | None:
    """In seconds, if all are dates or times and not plain numbers."""
    with suppress(pa.ArrowInvalid):
        labels.cast(pa.float64())
        return None
    try:
        seconds = convert(labels, Column("label", "time"), ReadSettings.model_validate({"date_order": date_order}))
    except BadCell:
        return None
    return None if seconds.null_count else seconds.to_numpy().astype(float)


def build_cost(
    name: CostName,
    mode: int,
    columns: Columns,
    every_label: pa.Array,
    kept: np.ndarray,
    files: Mapping[str, CostFile],
    settings: TensorSettings,
    team: swift.Team,
) -> swift.Cost | None:
    """`columns` are those of one fit's training data, whose indices have the first of the `kept` labels."""
    labels, dense, neighbours = every_label.take(kept[: columns.size]), settings.dense, settings.neighbours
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
    places = label_positions(labels, date_order_of(every_label, settings))
    assert places is not None
    if name.kind == "line":
        return swift.line_cost(places, reach=name.length, dense=dense, neighbours=neighbours)
    # Hours 0 to 23 make a cycle of 24: their span and one more step.
    steps = np.diff(np.unique(places))
    period = name.length or (float(steps.sum() + steps.min()) if len(steps) else 1.0)
    return swift.cycle_cost(places, period=period, dense=dense, neighbours=neighbours)
