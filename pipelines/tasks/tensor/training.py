"""One trial on one worker: the folds' fits and the fit that is kept, stepped together."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from pipelines.tasks.contract import Epoch, Metrics, SavedModel, Worker
from pipelines.tasks.tensor.classes import Classifier, class_metrics, features
from pipelines.tasks.tensor.cost_names import cost_names
from pipelines.tasks.tensor.costs import build_cost
from pipelines.tasks.tensor.filling import by_factors, calibrated, completed, error_metrics, gaps_of, gathered
from pipelines.tasks.tensor.gaps import measured_arrays
from pipelines.tasks.tensor.planning import require_training_room, user_errors
from pipelines.tasks.tensor.saving import factorisation_arrays
from pipelines.tasks.tensor.scoring import cell_metrics, fold_metrics, objective_name, wins
from pipelines.tasks.tensor.settings import COMPLETION, TensorSettings
from pipelines.tasks.tensor.shards import Shard, held_arrays, name_tables
from swift import Cost, Factorisation, Team
from swift.fitting import Fit, calibrate, project_columns


class TensorTraining:
    partitions = None

    def __init__(self, shard: Shard, settings: TensorSettings, worker: Worker) -> None:
        self._shard, self._splits, self._settings = shard, shard.outline.splits, settings
        self._team = Team(device=worker.device, distributed=worker.count > 1)
        with user_errors():
            nonzeros = max(self._team.gather(len(shard.everything[-1][0].rows)))
            require_training_room(settings, self._splits.views[-1].shape, len(self._splits.views), nonzeros)
            self._fits = [self._fit(number) for number in range(len(self._splits.views))]
        self._completes = settings.model == COMPLETION.name
        self._best: Epoch | None = None
        self._kept: dict[str, np.ndarray] = {}
        """Of the best epoch: the last fit's factors and whether they had converged, and the folds' predictions."""

    def _classes(self, number: int) -> np.ndarray:
        assert self._splits.classes is not None
        return self._splits.classes[self._splits.views[number].kept[0]]

    def _fit(self, number: int) -> Fit:
        view, options = self._splits.views[number], self._settings.options()
        costs = [self._cost(number, mode) if options.uses_costs else None for mode in range(len(view.kept))]
        labels = None if self._splits.classes is None else self._classes(number)[: view.trained]
        return Fit(self._shard.training[number], options, costs=costs, labels=labels, team=self._team)

    def _cost(self, number: int, mode: int) -> Cost | None:
        settings, outline, columns = self._settings, self._shard.outline, self._shard.training[number][mode]
        name = cost_names(settings.cost, len(outline.modes))[mode]
        reach, known = (settings.dense, settings.neighbours), self._shard.costs
        for stale in [key for key in known if key[0] != reach]:
            del known[stale]
        if (key := (reach, number, mode, name)) not in known:
            labels, kept = outline.labels[mode], self._splits.views[number].kept[mode]
            known[key] = build_cost(name, mode, columns, labels, kept, outline.cost_files, settings, self._team)
        return known[key]

    def epochs(self) -> Iterator[Epoch]:
        while running := [fit for fit in self._fits if not fit.done]:
            began = time.perf_counter()
            for fit in running:
                fit.step()
            epoch = Epoch(len(running[0].losses), self._fits[-1].losses[-1], time.perf_counter() - began)
            is_due = epoch.epoch % self._settings.validate_every == 0 and not self._completes
            if is_due or all(fit.done for fit in running):
                epoch = self._validated(epoch)
            yield epoch

    def _validated(self, epoch: Epoch) -> Epoch:
        model, kept = self._fits[-1].result(), {}
        if self._splits.classes is not None:
            kept = self._out_of_fold()
            epoch = replace(epoch, valid=fold_metrics(*kept.values()))
        elif self._splits.held:
            kept = self._estimates(model)
            epoch = replace(epoch, valid=self._cell_metrics(model, "valid", kept))
        elif self._completes:
            kept = self._estimates(model)
        name = objective_name(len(self._splits.class_names), bool(self._splits.measured))
        if self._best is None or epoch.valid.get(name, 0) >= self._best.valid.get(name, 0):
            factors = {f"factor{mode}": factor for mode, factor in enumerate(model.factors)}
            self._best, self._kept = epoch, kept | factors | {"converged": np.array([model.converged])}
        return epoch

    def _dense(self) -> np.ndarray:
        return gathered(self._shard.training[-1][-1], self._splits.views[-1].shape, self._team)

    def _estimates(self, model: Factorisation) -> dict[str, np.ndarray]:
        measured = self._splits.measured
        if self._completes:
            with user_errors():
                return completed(self._dense(), measured, self._settings.seed)
        if not measured:
            return {}
        model = calibrate(model, self._shard.training[-1], self._team)
        return calibrated(
            {split: by_factors(model, held.places) for split, held in measured.items()}, measured["valid"]
        )

    def _cell_metrics(self, model: Factorisation, split: str, kept: Mapping[str, np.ndarray]) -> Metrics:
        held, measured = self._splits.held[split], self._splits.measured
        errors = error_metrics(measured[split], kept[f"{split}.estimates"]) if measured else {}
        return {**cell_metrics(wins(model, held), held.values), **errors}

    def _classify(self, number: int, model: Factorisation) -> tuple[np.ndarray, Classifier, np.ndarray]:
        """A view's projected weights, a classifier of its training samples, and its probabilities for the others."""
        weights, counts = project_columns(model, self._shard.everything[number], self._team), self._shard.outline.counts
        inputs, trained = features(weights, counts[number] if counts else None), self._splits.views[number].trained
        classes, settings = self._classes(number)[:trained], self._settings
        classifier = Classifier.taught(inputs, classes, settings.classifier_c, settings.rank)
        return weights, classifier, classifier.probabilities(inputs[trained:])

    def _out_of_fold(self) -> dict[str, np.ndarray]:
        parts = []
        for number, (view, fit) in enumerate(zip(self._splits.views[:-1], self._fits, strict=False)):
            classes = self._classes(number)[view.trained :]
            parts.append((self._classify(number, fit.result())[2], classes, np.full(len(classes), number)))
        names = ("valid.probabilities", "valid.classes", "valid.folds")
        return dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))

    @property
    def backend(self) -> str:
        return self._fits[-1].backend

    def best(self) -> Epoch | None:
        return self._best

    def _best_model(self) -> Factorisation:
        """Its components come the heaviest first."""
        latest, order = self._fits[-1].result(), np.argsort(-np.abs(self._kept["factor0"]).sum(0), kind="stable")
        factors = tuple(self._kept[f"factor{mode}"].take(order, 1) for mode in range(len(latest.factors)))
        return replace(latest, factors=factors, converged=bool(self._kept["converged"][0]))

    def test(self) -> Metrics:
        view = self._splits.views[-1]
        if self._splits.held:
            return self._cell_metrics(self._best_model(), "test", self._kept)
        if view.trained == view.shape[0]:
            return {}
        return class_metrics(self._classify(-1, self._best_model())[2], self._classes(-1)[view.trained :])

    def parameters(self) -> int:
        return sum(factor.size for factor in self._best_model().factors)

    def model(self) -> SavedModel:
        outline, view, model = self._shard.outline, self._splits.views[-1], self._best_model()
        arrays = (
            self._kept
            | factorisation_arrays(calibrate(model, self._shard.training[-1], self._team))
            | held_arrays(self._splits.held)
            | measured_arrays(self._splits.measured)
        )
        if self._splits.measured or self._completes:
            arrays["gaps.places"] = np.flatnonzero(gaps_of(self._dense(), self._splits.measured))
        if self._splits.classes is not None:
            weights, classifier, _ = self._classify(-1, model)
            arrays |= {"counts": outline.counts[-1]} if outline.counts else {}
            arrays |= {"weights": weights, "classes": self._classes(-1), "classifier": classifier.coefficients}
        labels = [names.take(kept) for names, kept in zip(outline.labels, view.kept, strict=True)]
        # The samples' factor grows with the data, and the others are what a component means.
        compared = [f"factor{mode}" for mode in range(1, len(labels))]
        return SavedModel(arrays, name_tables(outline, labels), compared)

    def state(self) -> Mapping[str, np.ndarray]:
        state = {f"kept/{name}": array for name, array in self._kept.items()}
        for number, fit in enumerate(self._fits):
            state |= {f"fit{number}/{name}": array for name, array in fit.state().items()}
        if self._best is not None:
            state["best"] = np.array([self._best.epoch, self._best.loss, self._best.train_seconds])
            state |= {f"valid/{name}": np.array([value]) for name, value in self._best.valid.items()}
        return state

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        def part(prefix: str) -> dict[str, np.ndarray]:
            return {name.removeprefix(prefix): array for name, array in state.items() if name.startswith(prefix)}

        for number, fit in enumerate(self._fits):
            fit.restore(part(f"fit{number}/"))
        self._kept = part("kept/")
        if "best" in state:
            epoch, loss, seconds = state["best"].tolist()
            self._best = Epoch(int(epoch), loss, seconds, {name: float(v[0]) for name, v in part("valid/").items()})
