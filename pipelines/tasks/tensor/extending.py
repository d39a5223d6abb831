"""A saved factorisation with more samples. A run keeps no cells, so its components stay, and every old row holds."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from pipelines.base.errors import UserError
from pipelines.base.progress import counted
from pipelines.base.settings import Value
from pipelines.base.storage import Location
from pipelines.data.coding import look_up
from pipelines.tasks.contract import Fitted, Metrics, SavedModel, Summary, Trained
from pipelines.tasks.tensor.answers import TensorAnswers
from pipelines.tasks.tensor.classes import Classifier, features
from pipelines.tasks.tensor.corpus import Corpus
from pipelines.tasks.tensor.planning import user_errors
from pipelines.tasks.tensor.queries import in_vocabulary, reading_of
from pipelines.tasks.tensor.saving import saved_factorisation
from pipelines.tasks.tensor.shards import names_of
from pipelines.tasks.tensor.sources import NUMBERED, read_corpus
from swift.fitting import on_scale


def extended(parent: Trained, old: Summary, data: Location, given: Mapping[str, Value]) -> tuple[Fitted, Summary]:
    saved, settings = parent.model, parent.settings
    (source, modes, labels), arrays = names_of(saved), dict(saved.arrays)
    model, has_classes = saved_factorisation(arrays, len(modes), settings.options()), "classifier" in arrays
    classes = {"label_column": settings.label_column} if has_classes else {"labels": "none"}
    with user_errors():
        corpus = read_corpus(data, reading_of(data, {**classes, **given}, settings, source, modes))
        new = in_vocabulary(corpus, modes, labels, settings)
        weights = model.project(new.tensor)
    names, warnings = new.names.cast(labels[0].type), new.notes
    if (known := look_up(names, labels[0]) >= 0).all():
        cure = "number them on from the last" if corpus.source in NUMBERED else "give them names of their own"
        raise UserError(f"The run has samples named like all of these, such as {names[0].as_py()!r}; {cure}.")
    if known.any():
        warnings.append(f"{counted(int(known.sum()), 'sample was', 'samples were')} known already, and left out.")
    if "gaps.places" in arrays and len(new.tensor.missing):
        warnings.append("--ask missing omits the new samples' gaps; fill them with --ask cells, or train anew.")
    weights, trained = weights[~known], model.shape[0]
    arrays["factor0"] = np.concatenate([model.factors[0], weights])
    if model.calibrated is not None:
        arrays["calibrated0"] = np.concatenate([model.calibrated[0], on_scale(model).project(new.tensor)[~known]])
    if has_classes:
        parts = {"weights": weights, "classes": _classes(corpus, saved.tables["classes"]["name"])[new.kept[0]][~known]}
        for name, added in (parts | ({"counts": new.counts()[~known]} if "counts" in arrays else {})).items():
            arrays[name] = np.concatenate([arrays[name][:trained], added, arrays[name][trained:]])
        inputs, codes = features(arrays["weights"], arrays.get("counts")), arrays["classes"][: len(arrays["factor0"])]
        arrays["classifier"] = Classifier.taught(inputs, codes, settings.classifier_c, settings.rank).coefficients
    every = pa.concat_arrays([labels[0][:trained], names.filter(~known), labels[0][trained:]])
    grown = SavedModel(arrays, {**saved.tables, "labels0": pa.table({"label": every})})
    counts = {**old.counts, "shape": [len(every), *old.counts["shape"][1:]], "added_samples": len(weights)}
    counts["before"] = _metrics(saved, parent, "test")
    parameters = sum(arrays[f"factor{mode}"].size for mode in range(len(modes)))
    fitted = Fitted(grown, _metrics(saved, parent, "valid"), _metrics(grown, parent, "test"), (), parameters)
    return fitted, Summary(counts, corpus.notes, warnings)


def _classes(corpus: Corpus, names: pa.ChunkedArray) -> np.ndarray:
    if corpus.classes is None:
        return np.full(len(corpus.labels[0]), -1, np.int32)
    codes = look_up(corpus.classes, names).astype(np.int32)
    if len(strange := corpus.classes.filter(codes < 0).drop_null()):
        raise UserError(f"The run has no class {strange[0].as_py()[:60]!r}; train anew, or set labels=none.")
    return codes


def _metrics(saved: SavedModel, parent: Trained, split: str) -> Metrics:
    try:
        return TensorAnswers(saved, parent.settings).evaluate(split).metrics
    except UserError:
        return {}  # Nothing was held out.
