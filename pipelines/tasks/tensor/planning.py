"""From DATA to an outline and its tensors, and what can be refused from its summary alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.tasks.contract import Summary
from pipelines.tasks.tensor.cells import Cells
from pipelines.tasks.tensor.corpus import Corpus, margins
from pipelines.tasks.tensor.cost_names import FILE_SETTINGS, cost_names
from pipelines.tasks.tensor.costs import date_order_of, label_positions, read_context, read_cost_files, with_texts
from pipelines.tasks.tensor.gaps import PLENTIFUL, fullness, is_measured_by_error, with_even_dates
from pipelines.tasks.tensor.lines import keeps_close, snapped
from pipelines.tasks.tensor.settings import COMPLETION, TensorData, TensorSettings
from pipelines.tasks.tensor.shards import Outline
from pipelines.tasks.tensor.sources import read_corpus
from pipelines.tasks.tensor.splits import Splits, split
from swift import SparseTensor, SwiftError
from swift.completion.filling import MOST_CELLS
from swift.costs import pair_count, require_range
from swift.memory import require_room


@contextmanager
def user_errors() -> Iterator[None]:
    try:
        yield
    except SwiftError as error:
        raise UserError(f"{str(error)[0].upper()}{str(error)[1:]}.") from None


def make_outline(data: Location, settings: TensorData) -> tuple[Outline, list[SparseTensor], Summary]:
    """With each view's tensor in this process. It needs no Ray."""
    outline, views, summary = plan(data, settings, None)
    return outline, [cells.whole for cells in views], summary


def plan(data: Location, settings: TensorData, scratch: Location | None) -> tuple[Outline, list[Cells], Summary]:
    """With each view's tensor in pieces, which may lie in `scratch`."""
    with user_errors():
        corpus = read_corpus(data, settings, scratch=scratch)
        by_error = is_measured_by_error(corpus, settings)
        corpus = with_even_dates(corpus, settings) if by_error else corpus
        splits, tensors = split(corpus, settings, by_error=by_error)
    lines, tensors = _lines(corpus, splits, tensors, settings)
    used = [
        labels.take(np.unique(np.concatenate([view.kept[mode] for view in splits.views])))
        for mode, labels in enumerate(corpus.labels)
    ]
    files, notes = with_texts(read_context(data, settings, corpus.modes, used), data, settings, corpus.modes, used)
    files |= read_cost_files(data, settings, corpus.modes, used)
    has_counts = settings.with_counts and splits.classes is not None
    raw = [margins(corpus.content, view.kept) for view in splits.views] if has_counts else []
    whole = (
        corpus.content if isinstance(corpus.content, Cells) else Cells.of(corpus.content.tensor(splits.views[-1].kept))
    )
    counts: dict[str, Any] = {
        "shape": list(whole.shape),
        "nnz": int(whole.stats.nonzeros.sum()),
        "missing": int(whole.stats.missing.sum()),
        "total": whole.stats.total,
        "modes": list(corpus.modes),
        "classes": len(splits.class_names),
        "held_out": sum(cells.nnz for cells in splits.held.values()),
        "ordered": [
            label_positions(labels, date_order_of(every, settings)) is not None
            for labels, every in zip(used, corpus.labels, strict=True)
        ],
        "lines": lines,
        "largest_costs": {name: float(f.numbers.max()) if "matrix" in name else 2.0 for name, f in files.items()},
    }
    notes += [
        f"a sample's labels of {corpus.modes[m]!r} lie close together, so its default cost is line" for m in lines
    ]
    notes.append(_split_note(splits))
    if by_error:
        counts |= {"by_error": bool(splits.measured), "full": round(float(fullness(whole)), 4)}
        model = "completion, which fills gaps best" if counts["full"] >= PLENTIFUL else "swift, which suits scarce data"
        notes.append(f"{counts['full']:.0%} of the known cells are not 0, so the default model is {model}")
    warnings = [*corpus.warnings, *_empty_slices(corpus, whole), *_unseen(splits, tensors[-1])]
    summary = Summary(counts, [*corpus.notes, *notes], warnings)
    return Outline(corpus.source, corpus.modes, corpus.labels, splits, files, raw), tensors, summary


def _lines(corpus: Corpus, splits: Splits, tensors: list[Cells], settings: TensorData) -> tuple[list[int], list[Cells]]:
    """The modes that training shows to be ordered. There, a held-out sample's new label counts as the nearest one."""
    content, final, lines = corpus.content, splits.views[-1], []
    if not isinstance(content, Cells) or len(content.starts) > 1:
        return [], tensors
    orders = [date_order_of(labels, settings) for labels in corpus.labels]
    for mode, labels in enumerate(corpus.labels[1:], 1):
        positions = label_positions(labels.take(final.kept[mode]), orders[mode])
        lines += [mode] * keeps_close(tensors[-1].whole, final.trained, mode, positions)
    for number, view in enumerate(splits.views if lines and splits.classes is not None else ()):
        cells = content
        for mode in lines:
            cells = snapped(cells, mode, corpus.labels[mode], view.kept[mode], orders[mode])
        tensors[number] = cells.cut(view.kept)
    return lines, tensors


def _empty_slices(corpus: Corpus, whole: Cells) -> Iterator[str]:
    for name, size, used in zip(corpus.modes, whole.shape, whole.stats.used, strict=True):
        if empty := size - np.count_nonzero(used):
            yield f"{empty:,} of the {size:,} indices of {name} have no nonzeros."


def _unseen(splits: Splits, train: Cells) -> Iterator[str]:
    if (held := splits.held.get("valid")) is not None:
        seen = [used[own] for own, used in zip(held.indices.T, train.stats.used, strict=True)]
        if (share := 1 - np.all(seen, axis=0).mean()) > 0.1:
            yield f"{share:.0%} of the held-out cells have an index that training lacks, which lowers any auc."


def _split_note(splits: Splits) -> str:
    if splits.classes is not None:
        final, sizes = splits.views[-1], np.bincount(splits.classes[splits.classes >= 0])
        shown = [f"{name!r} {size:,}" for name, size in zip(splits.class_names, sizes, strict=True)]
        positive = f" (PR-AUC is about {splits.class_names[1]!r})" if len(sizes) == 2 else ""
        return (
            f"classes {', '.join(shown[:10])}{', ...' * (len(shown) > 10)}{positive}; "
            f"{final.shape[0] - final.trained:,} samples are held out to test, "
            f"and the others make {len(splits.views) - 1} folds"
        )
    if measured := splits.measured:
        valid, test = (len(measured[name].places) for name in ("valid", "test"))
        return f"no classes; {valid:,} cells validate and {test:,} test, held out in the pattern of any gaps"
    if not splits.held:
        return "no classes, and no cells are held out, so there are no metrics"
    return f"no classes; {splits.held['valid'].nnz:,} nonzeros validate and {splits.held['test'].nnz:,} test"


def require_training_room(settings: TensorSettings, shape: Sequence[int], fits: int, nonzeros: int = 0) -> None:
    """A worker holds the fits of all folds at once."""
    names = cost_names(settings.cost, len(shape)) if settings.options().uses_costs else []
    sizes = [size for size, name in zip(shape, names, strict=False) if name.kind != "none"]
    pairs = sum(pair_count(size, settings.dense, settings.neighbours) for size in sizes)
    require_room(shape, settings.rank, pairs=pairs, nonzeros=nonzeros, fits=fits)


def check(settings: TensorSettings, summary: Summary) -> None:
    counts = summary.counts
    if settings.options().spec.unlabelled and not counts["classes"]:
        raise UserError(
            f"{settings.model} needs the samples' classes; set labels or label_column, or choose another model."
        )
    if settings.model == COMPLETION.name and "full" not in counts:
        raise UserError(
            f"completion is for a table or an array without classes, of up to {MOST_CELLS:,} cells, that is dense or "
            "has gaps; set measure=error if it is such a one, or choose another model."
        )
    names = cost_names(settings.cost, len(counts["shape"]))
    with user_errors():
        # How many of the nonzeros a worker holds is known only when it starts, and is checked then.
        require_training_room(settings, counts["shape"], settings.folds + 1 if counts["classes"] else 1)
        for mode, name in enumerate(names if settings.options().uses_costs else []):
            where, key = counts["modes"][mode], f"{name.kind}{mode}"
            if name.kind in FILE_SETTINGS and key not in counts["largest_costs"]:
                raise UserError(f"The cost of {where} is {name.kind}; set {FILE_SETTINGS[name.kind]}={where}=FILE.")
            if name.kind in ("line", "cycle") and not counts["ordered"][mode]:
                raise UserError(
                    f"The labels of {where} are not all numbers or dates, so they have no place on a {name.kind}; "
                    f"give one cost for each of {', '.join(counts['modes'])}, or date_order if dates need it."
                )
            if name.kind != "none" and settings.model == "swift" and settings.blur is None:
                require_range(settings.rho, counts["largest_costs"].get(key, 1.0), settings.precision)
