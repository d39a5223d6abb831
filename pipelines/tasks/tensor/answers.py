"""A saved factorisation that projects new samples, repeats its figures and exports its factors."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from pipelines.base.errors import UserError
from pipelines.data.reading import Column
from pipelines.data.vocabulary import Vocabulary
from pipelines.tasks.answering import Breakdown, breakdown, vectors
from pipelines.tasks.contract import Answers, Asking, Export, Marked, Marks, Questions, Request, SavedModel
from pipelines.tasks.tensor.asking import CellPredictions, GapPredictions, OutlierScores
from pipelines.tasks.tensor.classes import Classifier, class_metrics, features
from pipelines.tasks.tensor.filling import error_metrics
from pipelines.tasks.tensor.gaps import measured_cells
from pipelines.tasks.tensor.marks import cell_marks, class_marks, error_marks
from pipelines.tasks.tensor.planning import user_errors
from pipelines.tasks.tensor.queries import Samples, as_questions, read_queries, tensor_of
from pipelines.tasks.tensor.saving import saved_factorisation
from pipelines.tasks.tensor.scoring import cell_metrics, fold_metrics, wins
from pipelines.tasks.tensor.settings import TensorSettings
from pipelines.tasks.tensor.shards import held_cells, names_of
from swift.fitting import on_scale

_TOP_ENTRIES = 10

_NOTE = """\
A `{model}` factorisation of rank {rank}, which {converged}.

| Table | Holds |
|---|---|
| `modes` | Each mode's number, name and size. Mode 1 holds the samples |
| `mode1`, `mode2`, ... | Each index's `label` and its row of the factor, `factor_1` to `factor_{rank}` |
| `components` | For each component and mode, the {top} entries of the largest size, and the component's `weight` |

The model's value in a cell is the sum over r of the product of the cell's `factor_r` in every mode. Mode 1 carries the
scale; the other factors' columns sum to 1, or have length 1 in the squared-error models. A component's `weight` is the
sum of the sizes of its entries in mode 1. SWIFT's values order the cells, and are not on the data's
scale: for that, use `predict --ask cells`. A `completion` model exports the factorisation that gives its components,
and fills gaps by other means.
"""
_CLASSIFIER_NOTE = """
`samples` has every sample's `split`, its `class` and its projected weights, which are what `predict` gives and what
the classifier reads. To classify, take signed square roots of the weights, scale the row to length 1, multiply by each
class's coefficients in `classifier`, add its `intercept`, and take the softmax over classes.
"""
_COUNTS_NOTE = """\
Before the softmax, add log(1 + the sample's count of each label) times its `coefficients` in `counts`, which has
one for each class.
"""


def _factor_columns(rows: np.ndarray) -> dict[str, np.ndarray]:
    return {f"factor_{r + 1}": column for r, column in enumerate(rows.T)}


class TensorAnswers(Answers):
    def __init__(self, saved: SavedModel, settings: TensorSettings) -> None:
        self._arrays, self._settings = saved.arrays, settings
        self._source, self._modes, self._labels = names_of(saved)
        self._model = saved_factorisation(saved.arrays, len(self._modes), settings.options())
        self._class_names = saved.tables["classes"]["name"].combine_chunks()
        self._classifier = Classifier(saved.arrays["classifier"]) if "classifier" in saved.arrays else None

    def _samples(self, request: Request) -> Samples:
        with user_errors():
            return read_queries(request, self._settings, self._source, self._modes, self._labels)

    def questions(self, request: Request) -> Questions:
        return as_questions(self._samples(request), with_counts="counts" in self._arrays)

    def asking(self, request: Request) -> Asking:
        for option, value in {
            "--explain": request.explain,
            "--names": request.names,
            "--type": request.of_type,
            "--where": request.where,
        }.items():
            if value:
                raise UserError(f"A tensor run's answers take no {option}; leave it out.")
        if (ask := request.ask) == "weights":
            return self
        if ask not in ("cells", "missing", "unusual"):
            raise UserError(f"A tensor model cannot be asked for {ask!r}; choose weights, cells, missing or unusual.")
        with user_errors():
            on_scale(self._model)
        parts = self._model, self._modes, self._labels
        if ask == "unusual":
            return OutlierScores(*parts, self._samples)
        return (CellPredictions if ask == "cells" else GapPredictions)(*parts, self._arrays)

    def predict(self, rows: pa.Table, request: Request) -> pa.Table:
        weights = self._model.project(tensor_of(rows, self._model.shape))
        answers = {"sample": rows["sample"], **_factor_columns(weights)}
        if self._classifier is not None:
            counts = np.stack(rows["counts"].to_numpy()) if "counts" in self._arrays else None
            probabilities = self._classifier.probabilities(features(weights, counts))
            answers["class"] = self._class_names.take(probabilities.argmax(axis=1))
            answers["probability"] = probabilities.max(axis=1)
        return pa.table(answers)

    def alike(self) -> Asking:
        return self._alike

    @cached_property
    def _alike(self) -> Asking:
        """By the cosine of the weights that the classifier reads or, without one, of the first factor's rows."""
        import torch

        from geoselect.likeness import by_cosine
        from pipelines.tasks.alike import Alike

        rows = self._arrays.get("weights", self._model.factors[0])
        column = Column("sample", aliases=(self._modes[0], "label", "document", "patient", "name"))
        return Alike(
            Vocabulary(self._labels[0][: len(rows)]),
            np.count_nonzero(rows, 1) > 0,
            by_cosine(torch.tensor(rows)),
            column,
        )

    def evaluate(self, split: str) -> Marked:
        arrays, trained = self._arrays, self._model.shape[0]
        if (held := held_cells(arrays, self._model.shape).get(split)) is not None:
            won, sizes = wins(self._model, held), np.floor(np.log10(held.values)).astype(int)
            names = {size: f"{10.0**size:g} to {10.0 ** (size + 1):g}" for size in np.unique(sizes)}
            by_value = breakdown(sizes, names, lambda members: cell_metrics(won[members], held.values[members]))
            marks: Callable[[], Marks] = partial(cell_marks, held, won, self._modes, self._labels)
            metrics = cell_metrics(won, held.values)
            if (measured := measured_cells(arrays).get(split)) is not None:
                metrics |= error_metrics(measured, estimates := arrays[f"{split}.estimates"])
                marks = partial(error_marks, measured, estimates, self._modes, self._labels)
            return Marked(split, metrics, {"value": by_value}, marks=marks)
        if self._classifier is None or (split == "test" and len(arrays["weights"]) == trained):
            raise UserError(f"This run held nothing out as {split} data; train on more data, or with holdout above 0.")
        if split == "test":
            probabilities = self._classifier.probabilities(features(arrays["weights"], arrays.get("counts"))[trained:])
            classes = arrays["classes"][trained:]
            marks = partial(class_marks, probabilities, classes, self._class_names, self._labels[0][trained:], None)
            by_class = {"class": self._by_class(probabilities, classes)}
            return Marked(split, class_metrics(probabilities, classes), by_class, marks=marks)
        probabilities, classes, folds = (arrays[f"valid.{name}"] for name in ("probabilities", "classes", "folds"))
        names = {fold: str(fold + 1) for fold in np.unique(folds)}
        by_fold = breakdown(folds, names, lambda members: class_metrics(probabilities[members], classes[members]))
        breakdowns = {"class": self._by_class(probabilities, classes), "fold": by_fold}
        marks = partial(class_marks, probabilities, classes, self._class_names, None, folds)
        return Marked(split, fold_metrics(probabilities, classes, folds), breakdowns, marks=marks)

    def _by_class(self, probabilities: np.ndarray, classes: np.ndarray) -> Breakdown:
        """Each class's recall, as `accuracy`, and its average precision against all the others."""
        from sklearn.metrics import average_precision_score

        def figures(members: np.ndarray) -> dict[str, float]:
            k = classes[members[0]]
            recall = float(np.mean(probabilities[members].argmax(axis=1) == k))
            return {"accuracy": recall, "pr_auc": float(average_precision_score(classes == k, probabilities[:, k]))}

        return breakdown(classes, self._class_names.to_pylist(), figures)

    def export(self) -> Export:
        model = self._model
        numbers = np.arange(1, len(self._modes) + 1)
        tables = {"modes": pa.table({"mode": numbers, "name": self._modes, "size": model.shape})}
        for number, labels, factor in zip(numbers, self._labels, model.factors, strict=True):
            tables[f"mode{number}"] = pa.table({"label": labels[: len(factor)], **_factor_columns(factor)})
        tables["components"] = self._components()
        converged = "had converged" if model.converged else "was kept before it converged"
        note = _NOTE.format(model=model.options.model, rank=model.options.rank, converged=converged, top=_TOP_ENTRIES)
        if self._classifier is None:
            return Export(tables, note)
        classes, coefficients = self._arrays["classes"], self._classifier.coefficients
        tables["samples"] = pa.table(
            {
                "label": self._labels[0],
                "split": np.where(np.arange(len(classes)) < model.shape[0], "train", "test"),
                "class": self._class_names.take(pa.array(classes, mask=classes < 0)),
                **_factor_columns(self._arrays["weights"]),
            }
        )
        slopes, by_count = np.split(coefficients[:-1].T, [model.options.rank], axis=1)
        tables["classifier"] = pa.table(
            {"class": self._class_names, "intercept": coefficients[-1], **_factor_columns(slopes)}
        )
        if not by_count.size:
            return Export(tables, note + _CLASSIFIER_NOTE)
        modes = np.repeat(self._modes[1:], model.shape[1:])
        labels = pa.concat_arrays(self._labels[1:])
        tables["counts"] = pa.table({"mode": modes, "label": labels, "coefficients": vectors(by_count.T)})
        return Export(tables, note + _CLASSIFIER_NOTE + _COUNTS_NOTE)

    def _components(self) -> pa.Table:
        rows, weights = [], np.abs(self._model.factors[0]).sum(axis=0)
        for r, weight in enumerate(weights):
            for name, labels, factor in zip(self._modes, self._labels, self._model.factors, strict=True):
                top = np.argsort(-np.abs(factor[:, r]), kind="stable")[:_TOP_ENTRIES].tolist()
                about = {"component": r + 1, "weight": weight, "mode": name}
                rows += [
                    about | {"rank": n + 1, "label": labels[i].as_py(), "value": factor[i, r]}
                    for n, i in enumerate(top)
                ]
        return pa.Table.from_pylist(rows)
