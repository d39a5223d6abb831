"""Prepared data: each mode's unfolding in shards of whole columns, and the small outline that every worker reads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from pipelines.base import storage
from pipelines.base.storage import Location
from pipelines.data.executor import RayDataExecutor
from pipelines.tasks.contract import SavedModel, Worker
from pipelines.tasks.model_files import read_model, write_model
from pipelines.tasks.tensor.cells import Cells
from pipelines.tasks.tensor.costs import CostFile
from pipelines.tasks.tensor.gaps import measured_arrays, measured_cells
from pipelines.tasks.tensor.splits import Splits, View
from swift import Cost, SparseTensor
from swift.memory import require_room
from swift.tensors import Columns, unfold

if TYPE_CHECKING:
    import ray.data

_BLOCK_CELLS = 1 << 20
_FEW_SHARDS, _MANY_SHARDS = 24, 240
"""Both divide evenly among the usual numbers of workers."""


@dataclass(frozen=True)
class Outline:
    """All of the prepared data but the nonzeros."""

    source: str
    modes: Sequence[str]
    labels: Sequence[pa.Array]
    splits: Splits
    cost_files: Mapping[str, CostFile]
    counts: Sequence[np.ndarray] = ()
    """With `with_counts`: each view's `Content.margins`."""


@dataclass(frozen=True)
class Shard:
    """One worker's columns."""

    outline: Outline
    training: Sequence[Sequence[Columns]]
    """For each view and mode, those of the fitted samples."""
    everything: Sequence[Sequence[Columns]]
    """The same with the held-out samples, for projection."""
    costs: dict[Any, Cost | None] = field(default_factory=dict)
    """Costs that earlier trials built. They depend on nothing else that a search varies."""


def shard_of(others: np.ndarray, shards: int) -> np.ndarray:
    """A hash of a column's indices. It does not depend on the number of workers."""
    mixed = np.zeros(len(others), dtype=np.uint64)
    for indices in others.T:
        mixed = (mixed + indices.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(32)
    return (mixed % np.uint64(shards)).astype(np.int32)


def unfold_block(cells: pa.Table, order: int, shards: int) -> pa.Table:
    """Each cell once for each mode, with the shard of its column in that mode."""
    indices = np.stack([cells[f"index{mode}"].to_numpy() for mode in range(order)], axis=1)
    return pa.concat_tables(
        cells.append_column("mode", pa.array(np.full(len(cells), mode, dtype=np.int8))).append_column(
            "shard", pa.array(shard_of(np.delete(indices, mode, axis=1), shards))
        )
        for mode in range(order)
    )


def _blocks(view: int, tensor: SparseTensor) -> Iterator[pa.Table]:
    indices, values = tensor.entries()
    for first in range(0, len(values), _BLOCK_CELLS):
        own = slice(first, first + _BLOCK_CELLS)
        columns = {f"index{mode}": column for mode, column in enumerate(indices[own].T)} | {"value": values[own]}
        yield pa.table(columns | {"view": np.full(len(values[own]), view, dtype=np.int8)})


def _dataset(views: Sequence[Cells]) -> ray.data.Dataset:
    """Every view's cells. Pieces that are not in this process are loaded by the tasks that unfold them."""
    import ray.data

    if not isinstance(views[0].executor, RayDataExecutor):
        return ray.data.from_arrow([block for view, own in enumerate(views) for block in _blocks(view, own.whole)])
    pieces = [cells.piece for cells in views]

    def load(batch: pa.Table) -> Iterator[pa.Table]:
        for job in batch.to_pylist():
            yield from _blocks(job["view"], pieces[job["view"]](job["piece"]))

    jobs = [{"view": view, "piece": piece} for view, own in enumerate(views) for piece in range(len(own.starts))]
    tasks = ray.data.from_items(jobs, override_num_blocks=len(jobs))
    return tasks.map_batches(load, batch_size=None, batch_format="pyarrow")


def write_shards(outline: Outline, views: Sequence[Cells], nonzeros: int, out: Location) -> None:
    write_model(storage.child(out, "outline"), _packed(outline))
    shards = _MANY_SHARDS if nonzeros > 10 * _BLOCK_CELLS else _FEW_SHARDS
    order = len(outline.modes)
    columns = _dataset(views).map_batches(
        lambda block: unfold_block(block, order, shards), batch_size=None, batch_format="pyarrow"
    )
    folder = storage.child(out, "columns")
    columns.write_parquet(folder.path, filesystem=folder.filesystem, partition_cols=["shard"])


def read_shard(prepared: Location, worker: Worker) -> Shard:
    outline = _unpacked(read_model(storage.child(prepared, "outline")))
    folder, order = storage.child(prepared, "columns"), len(outline.modes)
    files = ds.dataset(folder.path, filesystem=folder.filesystem, partitioning="hive")
    # From the files' footers, since the cells themselves might not fit.
    nonzeros = files.count_rows() // (order * len(outline.splits.views) * worker.count)
    require_room(outline.splits.views[-1].shape, 1, pairs=0, nonzeros=nonzeros, fits=len(outline.splits.views))
    own = files.to_table(
        filter=ds.field("shard").isin(pa.array(range(worker.index, _MANY_SHARDS, worker.count), pa.int32()))
    )
    training: list[list[Columns]] = [[] for _ in outline.splits.views]
    everything: list[list[Columns]] = [[] for _ in outline.splits.views]
    for number, view in enumerate(outline.splits.views):
        for mode in range(order):
            cells = own.filter((ds.field("view") == number) & (ds.field("mode") == mode))
            indices = np.stack([cells[f"index{other}"].to_numpy() for other in range(order)], axis=1)
            values, fitted = cells["value"].to_numpy(), indices[:, 0] < view.trained
            # The tensor sorts its cells, so the order in which Ray wrote them has no say.
            everything[number].append(unfold(SparseTensor(indices, values, view.shape), mode))
            if view.trained == view.shape[0]:
                training[number].append(everything[number][mode])
            else:
                part = SparseTensor(indices[fitted], values[fitted], (view.trained, *view.shape[1:]))
                training[number].append(unfold(part, mode))
    return Shard(outline, training, everything)


def held_arrays(held: Mapping[str, SparseTensor]) -> dict[str, np.ndarray]:
    return {f"{split}.{part}": getattr(cells, part) for split, cells in held.items() for part in ("indices", "values")}


def held_cells(arrays: Mapping[str, np.ndarray], shape: Sequence[int]) -> dict[str, SparseTensor]:
    splits = [split for split in ("valid", "test") if f"{split}.indices" in arrays]
    return {split: SparseTensor(arrays[f"{split}.indices"], arrays[f"{split}.values"], shape) for split in splits}


def name_tables(outline: Outline, labels: Sequence[pa.Array]) -> dict[str, pa.Table]:
    return {f"labels{mode}": pa.table({"label": names}) for mode, names in enumerate(labels)} | {
        "modes": pa.table({"name": list(outline.modes), "source": [outline.source] * len(outline.modes)}),
        "classes": pa.table({"name": pa.array(outline.splits.class_names, pa.string())}),
    }


def names_of(saved: SavedModel) -> tuple[str, list[str], list[pa.Array]]:
    """The source, the modes and the labels in `name_tables`."""
    modes = saved.tables["modes"]
    labels = [saved.tables[f"labels{mode}"]["label"].combine_chunks() for mode in range(len(modes))]
    return modes["source"][0].as_py(), modes["name"].to_pylist(), labels


def _packed(outline: Outline) -> SavedModel:
    splits = outline.splits
    arrays = {"trained": np.array([view.trained for view in splits.views])} | held_arrays(splits.held)
    arrays |= measured_arrays(splits.measured)
    arrays |= {f"kept{n}.{mode}": kept for n, view in enumerate(splits.views) for mode, kept in enumerate(view.kept)}
    arrays |= {} if splits.classes is None else {"classes": splits.classes}
    arrays |= {name: file.numbers for name, file in outline.cost_files.items()}
    arrays |= {f"counts{number}": counts for number, counts in enumerate(outline.counts)}
    tables = {name: pa.table({"label": file.labels}) for name, file in outline.cost_files.items()}
    return SavedModel(arrays, tables | name_tables(outline, outline.labels))


def _unpacked(saved: SavedModel) -> Outline:
    arrays, tables = saved.arrays, saved.tables
    source, modes, labels = names_of(saved)
    views = [
        View([arrays[f"kept{number}.{mode}"] for mode in range(len(modes))], int(trained))
        for number, trained in enumerate(arrays["trained"])
    ]
    names = tables["classes"]["name"].to_pylist()
    splits = Splits(views, arrays.get("classes"), names, held_cells(arrays, views[-1].shape), measured_cells(arrays))
    files = {
        name: CostFile(table["label"].combine_chunks(), arrays[name])
        for name, table in tables.items()
        if name.startswith(("matrix", "embeddings"))
    }
    counts = [arrays[name] for number in range(len(views)) if (name := f"counts{number}") in arrays]
    return Outline(source, modes, labels, splits, files, counts)
