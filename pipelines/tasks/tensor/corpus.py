"""What was read, before any vocabulary is chosen: from it, each fold makes its own tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from pipelines.base.errors import UserError
from pipelines.data.coding import look_up
from pipelines.tasks.tensor.cells import places
from swift import SparseTensor
from swift.memory import machine_memory

MOST_CELLS = min(200_000_000, machine_memory() // 100)
"""Where one process holds the nonzeros, at about 100 bytes each."""
_MOST_COUNTS = 50_000_000


class Content(Protocol):
    def vocabulary(self, samples: np.ndarray, limit: int) -> list[np.ndarray]:
        """The indices of each mode after the first that these samples, and no others, choose to keep."""

    def tensor(self, kept: Sequence[np.ndarray]) -> SparseTensor:
        """The tensor whose index i in mode n is `kept[n][i]`. An entry of -1 makes an empty slice."""

    def counts(self, mode: int) -> scipy.sparse.csr_array:
        """Samples x the indices of one of the other modes, counted from 0. A token counts even where it has no pair."""


@dataclass(frozen=True)
class Corpus:
    source: str
    modes: Sequence[str]
    """The modes' names, the samples first."""
    labels: Sequence[pa.Array]
    """The user's name for every index of each mode."""
    content: Content
    classes: pa.Array | None = None
    """Each sample's class, or null."""
    groups: pa.Array | None = None
    notes: Sequence[str] = field(default_factory=list)
    warnings: Sequence[str] = field(default_factory=list)
    positive: str | None = None
    """The class that PR-AUC is about, where the data says so."""


@dataclass(frozen=True)
class Baskets:
    """Sentences or stays. A cell counts the baskets of a sample that hold its token of every mode."""

    owners: np.ndarray
    """The sample of each basket."""
    samples: int
    tokens: Sequence[scipy.sparse.csr_array]
    """For each mode after the first, baskets x tokens: how often each occurs."""
    by_tfidf: bool
    """Whether tokens are chosen by their summed TF-IDF, or else by the number of samples that have them."""

    def counts(self, mode: int) -> scipy.sparse.csr_array:
        baskets = len(self.owners)
        owned = scipy.sparse.csr_array((np.ones(baskets), (self.owners, np.arange(baskets))), (self.samples, baskets))
        return owned @ self.tokens[mode]

    def vocabulary(self, samples: np.ndarray, limit: int) -> list[np.ndarray]:
        from sklearn.feature_extraction.text import TfidfTransformer

        chosen = []
        for mode in range(len(self.tokens)):
            counts = self.counts(mode)[samples]
            scores = (TfidfTransformer().fit_transform(counts) if self.by_tfidf else counts.sign()).sum(axis=0)
            scores = np.asarray(scores).ravel()
            best = np.argsort(-scores, kind="stable")[:limit]
            chosen.append(np.sort(best[scores[best] > 0]))
        return chosen

    def tensor(self, kept: Sequence[np.ndarray]) -> SparseTensor:
        owners = places(kept[0], self.samples)[self.owners]
        baskets = np.flatnonzero(owners >= 0)
        held = [columns_at(tokens[baskets], chosen) for tokens, chosen in zip(self.tokens, kept[1:], strict=True)]
        cells = np.prod([np.diff(tokens.indptr) for tokens in held], axis=0, dtype=np.float64).sum()
        if cells > MOST_CELLS:
            raise UserError(
                f"The data makes {cells:,.0f} combinations, over the limit of {MOST_CELLS:,}; lower vocabulary."
            )
        source, indices = np.arange(len(baskets)), [owners[baskets]]
        for tokens in held:
            combined = tokens[source]
            repeats = np.diff(combined.indptr)
            source, indices = np.repeat(source, repeats), [*(np.repeat(i, repeats) for i in indices), combined.indices]
        return SparseTensor(np.stack(indices, axis=1), np.ones(len(source)), [len(chosen) for chosen in kept])


def margins(content: Content, kept: Sequence[np.ndarray]) -> np.ndarray:
    """For the kept samples, the raw count of each kept index of every other mode."""
    if (count := len(kept[0]) * sum(map(len, kept[1:]))) > _MOST_COUNTS:
        raise UserError(f"with_counts would make {count:,} inputs, over the limit of {_MOST_COUNTS:,}; leave it out.")
    parts = [columns_at(content.counts(mode)[kept[0]], own) for mode, own in enumerate(kept[1:])]
    return scipy.sparse.hstack(parts).astype(np.float32).toarray()


def columns_at(matrix: scipy.sparse.csr_array, chosen: np.ndarray) -> scipy.sparse.csr_array:
    cells = matrix.tocoo()
    columns = places(chosen, matrix.shape[1])[cells.col]
    inside = columns >= 0
    return scipy.sparse.csr_array(
        (cells.data[inside], (cells.row[inside], columns[inside])), (matrix.shape[0], len(chosen))
    )


def encode(ids: pa.ChunkedArray | pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each id's index, and the distinct ids, shortest first: so 9 is before 10, and the rows' order has no say."""
    distinct = pc.unique(ids)
    keys = pa.table({"length": pc.utf8_length(distinct), "id": distinct})
    labels = distinct.take(pc.sort_indices(keys, [("length", "ascending"), ("id", "ascending")]))
    return look_up(ids, labels).astype(np.int32), labels


def distinct_names(names: Sequence[str]) -> list[str]:
    """The modes' names, numbered where they would clash."""
    folded = [name.casefold() for name in names]
    clashes = len(set(folded)) < len(names)
    return [
        f"{name}{mode + 1}" if clashes and folded.count(folded[mode]) > 1 else name for mode, name in enumerate(names)
    ]


def per_sample(
    samples: np.ndarray, values: pa.ChunkedArray, names: pa.Array, what: str, *, kind: str = "Sample", cure: str = ""
) -> pa.Array:
    """The one value that the rows give each sample, or null. Rows whose sample is -1 are passed over."""
    rows = np.flatnonzero((samples >= 0) & values.is_valid().to_numpy())
    firsts = np.full(len(names), -1)
    firsts[samples[rows[::-1]]] = rows[::-1]
    chosen = values.take(pa.array(firsts, mask=firsts < 0)).combine_chunks()
    differs = pc.index(pc.not_equal(values.take(rows), chosen.take(samples[rows])), True).as_py()
    if differs >= 0:
        sample = samples[rows[differs]]
        raise UserError(
            f"{kind} {names[sample].as_py()!r} has the {what} {chosen[sample].as_py()!r} and also "
            f"{values[rows[differs]].as_py()!r}; give each {kind.lower()} one{cure}."
        )
    return chosen
