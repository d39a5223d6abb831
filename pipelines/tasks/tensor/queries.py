"""New samples, read like the training data and put into the model's vocabulary."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.coding import look_up
from pipelines.data.reading import Column, open_table
from pipelines.tasks.answering import vectors
from pipelines.tasks.contract import Questions, Request
from pipelines.tasks.tensor.cells import Cells
from pipelines.tasks.tensor.corpus import Corpus, margins
from pipelines.tasks.tensor.cost_names import cost_names
from pipelines.tasks.tensor.costs import date_order_of
from pipelines.tasks.tensor.lines import snapped
from pipelines.tasks.tensor.settings import QuerySettings, TensorData, TensorSettings, listed
from pipelines.tasks.tensor.sources import NUMBERED, find_source, is_text_files, read_corpus
from swift import SparseTensor

_CELLS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Samples:
    """A corpus under a model's labels, with notes on what the model could not use."""

    corpus: Corpus
    kept: Sequence[np.ndarray]
    tensor: SparseTensor
    notes: list[str]

    @property
    def names(self) -> pa.Array:
        return self.corpus.labels[0].take(self.kept[0])

    def counts(self) -> np.ndarray:
        return margins(self.corpus.content, self.kept)


def _has_columns(table: Location, settings: TensorData, picks: Sequence[str]) -> bool:
    try:
        open_table(table, [Column(pick, pick=pick) for pick in picks], settings)
    except UserError:  # Any other fault of the file is reported when it is read.
        return False
    return True


def reading_of(
    file: Location, given: Mapping[str, object], trained: TensorData, source: str, modes: Sequence[str]
) -> TensorData:
    """What the columns mean carries over from training. How the file is written does not."""
    carried: dict[str, object] = {"index_base": trained.index_base}
    if source == "events":
        carried |= trained.model_dump(include={"events", "key_column", "sample_column", "outcome"})
    if source in ("events", "documents"):
        carried["source"] = source
    settings = TensorData.model_validate({**carried, **given})
    kind, location = find_source(file, settings)
    if kind in NUMBERED:
        carried["modes"] = trained.modes if source in NUMBERED else None
    elif kind != "events" and not is_text_files(location, settings):
        for name in ("value_column", "text_column", "sample_column"):
            if (pick := getattr(trained, name)) and _has_columns(location, settings, [pick]):
                carried[name] = pick
        for picks in (modes, listed(trained.modes)) if kind == "table" else ():
            if picks and _has_columns(location, settings, picks):
                carried.setdefault("modes", ",".join(picks))
    return TensorData.model_validate({**carried, **given})


def read_queries(
    request: Request, trained: TensorSettings, source: str, modes: Sequence[str], labels: Sequence[pa.Array]
) -> Samples:
    if request.queries is None:
        raise UserError("A tensor model projects new samples; give QUERIES, written like the training data.")
    given = {"labels": "none", **request.settings(QuerySettings).model_dump(exclude_unset=True)}
    corpus = read_corpus(request.queries, reading_of(request.queries, given, trained, source, modes), keep_repeats=True)
    return in_vocabulary(corpus, modes, labels, trained)


def in_vocabulary(corpus: Corpus, modes: Sequence[str], labels: Sequence[pa.Array], trained: TensorSettings) -> Samples:
    """Under a `line` cost, a label that the model lacks counts as one that is near. Any other is left out."""
    if len(corpus.modes) != len(modes):
        raise UserError(
            f"The queries have the modes {', '.join(corpus.modes)} but the model has {', '.join(modes)}; set modes."
        )
    for mode, cost in enumerate(cost_names(trained.cost, len(modes)) if trained.options().uses_costs else ()):
        if mode and cost.kind == "line" and isinstance(corpus.content, Cells):
            every = pa.concat_arrays([corpus.labels[mode], labels[mode].cast(corpus.labels[mode].type)]).unique()
            cells = snapped(corpus.content, mode, every, look_up(labels[mode], every), date_order_of(every, trained))
            if cells is not corpus.content:
                said = (
                    f"Labels of {modes[mode]} that the model lacks count as its nearest, unless they lie far outside."
                )
                corpus = replace(
                    corpus,
                    content=cells,
                    labels=[*corpus.labels[:mode], every, *corpus.labels[mode + 1 :]],
                    warnings=[*corpus.warnings, *[said] * (len(every) > len(labels[mode]))],
                )
    samples = np.arange(len(corpus.labels[0]))
    if corpus.source == "tns" and isinstance(corpus.content, Cells):  # Its samples may be numbered from anywhere.
        samples = np.unique(corpus.content.whole.indices[:, 0])
    kept = [look_up(known, own) for known, own in zip(labels[1:], corpus.labels[1:], strict=True)]
    tensor, notes = corpus.content.tensor([samples, *kept]), list(corpus.warnings)
    if not tensor.nnz:
        raise UserError(
            f"The queries have no cell that the model knows, whose {modes[1]} labels are like "
            f"{labels[1][0].as_py()!r}; check their labels and the order of their columns."
        )
    if isinstance(corpus.content, Cells) and (unknown := corpus.content.whole.nnz - tensor.nnz):
        notes.append(f"{unknown:,} cells have a label that the model does not know, and were left out.")
    if empty := len(samples) - len(np.unique(tensor.indices[:, 0])):
        notes.append(f"{empty:,} samples have no cell that the model knows, so their weights are 0.")
    return Samples(corpus, [samples, *kept], tensor, notes)


def as_questions(samples: Samples, *, with_counts: bool = False) -> Questions:
    """A row for each sample, with lists of its cells."""
    (indices, values), names = samples.tensor.entries(), samples.names
    order = np.argsort(indices[:, 0], kind="stable")
    bounds = np.searchsorted(indices[order, 0], np.arange(len(names) + 1))
    parts = {f"index{mode}": indices[order, mode] for mode in range(1, indices.shape[1])} | {"value": values[order]}
    lists = {name: pa.LargeListArray.from_arrays(bounds, pa.array(part)) for name, part in parts.items()}
    lists |= {"counts": vectors(samples.counts())} if with_counts else {}
    batch = max(1, min(1 << 16, _CELLS_AT_ONCE * len(names) // len(values)))
    return Questions(pa.table({"sample": names, **lists}), batch, samples.notes)


def tensor_of(rows: pa.Table, shape: Sequence[int]) -> SparseTensor:
    """Some of those rows again, for a model of this shape."""
    owners = np.repeat(np.arange(len(rows)), pc.list_value_length(rows["value"]).to_numpy())
    others = [pc.list_flatten(rows[f"index{mode}"]).to_numpy() for mode in range(1, len(shape))]
    values = pc.list_flatten(rows["value"]).to_numpy()
    return SparseTensor(np.stack([owners, *others], axis=1), values, (len(rows), *shape[1:]))
