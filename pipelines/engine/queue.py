"""A stage of planned trials: each is started when it can be, and its outcome goes into the run folder."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pipelines.base import progress, storage
from pipelines.base.errors import Damaged, GeoswiftError, StorageError, UserError
from pipelines.engine.ensemble import Ensemble
from pipelines.engine.trials import checkpoint
from pipelines.engine.trials.spec import Outcome, Spec
from pipelines.runs.writer import RunWriter, TrialPlan
from pipelines.tasks.contract import Row

_MOST_DEATHS = 3
"""A trial whose process dies this often with no checkpoint in between is taken to be the cause."""
_BEFORE_AN_EPOCH = "Waiting for the workers to start, compile what is new to them, and finish an epoch"


class Queue:
    """A trial that trains is one piece of work. An ensemble's trial waits for its members, and is many."""

    def __init__(
        self,
        writer: RunWriter,
        spec_of: Callable[[TrialPlan], Spec],
        plans: Iterable[TrialPlan] = (),
        *,
        inputs: Mapping[str, np.ndarray] | None = None,
        concurrency: Callable[[], int] = lambda: 1,
        completed: Callable[[Spec], None] | None = None,
    ) -> None:
        """`inputs` are for the ensembles. `completed` hears of a trial before its model can be dropped."""
        self._writer = writer
        self._spec_of = spec_of
        self._inputs = inputs or {}
        self._concurrency = concurrency
        self._completed = completed
        self._waiting: deque[Spec] = deque()
        self._ensembles: dict[int, Ensemble] = {}
        self._deaths: Counter[tuple[object, ...]] = Counter()
        self._warned = False
        self.running: list[Spec] = []
        for plan in plans:
            self.add(plan)

    def add(self, plan: TrialPlan) -> None:
        """The spec is made now, since that may prepare data, which needs CPUs that running trials would hold."""
        queued = (spec.trial for spec in (*self._waiting, *self.running))
        if plan.trial in self._writer.rows or plan.trial in self._ensembles or plan.trial in queued:
            return
        for member in plan.members:
            self.add(self._writer.plans[member])
        if plan.members:
            self._ensembles[plan.trial] = Ensemble(self._writer, self._spec_of(plan), self._inputs, self._concurrency)
        else:
            self._waiting.append(self._spec_of(plan))

    def _new_plan(self) -> TrialPlan | None:
        """A further trial, for a worker that would be idle."""
        return None

    def next(self) -> Spec | None:
        while True:
            for ensemble in list(self._ensembles.values()):
                if obstacle := ensemble.obstacle():
                    self._record(ensemble.spec, obstacle)
            pieces = filter(None, (ensemble.next() for ensemble in self._ensembles.values()))
            if spec := self._waiting.popleft() if self._waiting else next(pieces, None):
                self.running.append(spec)
                return spec
            if len(self._ensembles) >= self._concurrency() or (plan := self._new_plan()) is None:
                return None
            self.add(plan)

    def ended(self, spec: Spec, outcome: Outcome) -> None:
        self.running = [other for other in self.running if (other.trial, other.piece) != (spec.trial, spec.piece)]
        if outcome.status == "unstored":
            raise StorageError(outcome.error)
        if outcome.status == "refused":
            raise UserError(outcome.error)
        if outcome.status == "lost":
            outcome = self._after_loss(spec, outcome)
        if spec.piece:
            # Another piece may have failed, and so ended the trial.
            if (ensemble := self._ensembles.get(spec.trial)) and (whole := ensemble.ended(spec.piece, outcome)):
                self._record(ensemble.spec, whole)
        elif outcome.status in ("lost", "slow"):
            plan = self._writer.revise(spec.trial, outcome.changes)
            self._waiting.appendleft(replace(spec, settings=self._writer.settings_of(plan)))
        else:
            self._record(spec, outcome)

    def _after_loss(self, spec: Spec, outcome: Outcome) -> Outcome:
        """The same outcome if the piece should go on from its checkpoint, or else a failure."""
        point = (spec.trial, spec.piece or checkpoint.epochs_saved(spec.layout.checkpoint(spec.trial)))
        signs = ("node has died", "node was terminated", "node died", "preempt")
        self._deaths[point] += not any(sign in (outcome.error or "").lower() for sign in signs)
        if self._deaths[point] < _MOST_DEATHS:
            progress.say(f"Trial {spec.trial} lost a worker, and goes on from its last checkpoint")
            return outcome
        reason = f"its process died {_MOST_DEATHS} times at the same point, most likely out of memory"
        if outcome.cause:
            reason = f"its workers lost each other {_MOST_DEATHS} times at the same point: {outcome.cause}"
        return Outcome("failed", reason, traceback=outcome.error or reason)

    def _record(self, spec: Spec, outcome: Outcome) -> Row:
        writer, plan = self._writer, self._writer.plans[spec.trial]
        self._ensembles.pop(spec.trial, None)
        if self._completed and outcome.status == "complete":
            self._completed(spec)
        if spec.demand.gpus and outcome.backend == "torch" and not self._warned:
            self._warned = True
            progress.say("Warning: the GPU ran plain torch, and not the Triton kernels; see geoswift doctor --gpu.")
        if outcome.traceback:
            storage.write_text(writer.layout.traceback(spec.trial), outcome.traceback)
        cells = outcome.cells(spec) | {"data_hash": spec.data_hash}
        if not plan.members:
            cells |= {"epochs_run": len(self._history(spec.trial)), "workers": spec.demand.workers}
        row = writer.add_row(plan, cells)
        for line in (*outcome.notes, _describe(row, writer.objective)):
            progress.say(line)
        return row

    def _history(self, trial: int) -> list[Row]:
        with suppress(FileNotFoundError, Damaged):
            return storage.read_table(self._writer.layout.history(trial)).to_pylist()
        return []

    def tick(self, running: int) -> None:
        """Called many times a second, with how many of the started pieces have a worker."""

    def status(self) -> str:
        """One line of progress. Another thread asks for it."""
        objective, states = self._writer.objective, []
        for spec in self.running:
            if spec.piece is None and (history := self._history(spec.trial)):
                best = max((row[objective] for row in history if row[objective] is not None), default=-math.inf)
                most = int(spec.settings.get("update_epochs") or spec.settings["epochs"] or 0)
                state = f"{spec.settings['model']}: epoch {len(history)} "
                state += f"of at most {most}" if len(history) <= most else "(the refit)"
                state += f", loss {history[-1]['loss']:.4g}" + f", best {objective} {best:.4f}" * math.isfinite(best)
                states.append(state)
        states += filter(None, (ensemble.status() for ensemble in list(self._ensembles.values())))
        return "; ".join(states) or _BEFORE_AN_EPOCH


def _describe(row: Row, objective: str) -> str:
    value = f", {objective} {row[objective]:.4f}" if row[objective] is not None else ""
    if row["race_score"] is not None:
        value = f", race_score {row['race_score']:.4f} at fidelity {row['fidelity']:.2g}"
    name = "Final trial" if row["stage"] == "final" else "Trial"
    epochs = "" if row["members"] else f" after {row['epochs_run']} epochs"
    reason = f": {row['error']}" if row["status"] in ("failed", "diverged") else ""
    return f"{name} {row['trial']} ({row['model']}) {row['status']}{epochs}{value}{reason}"


def require_complete(writer: RunWriter, last: TrialPlan) -> None:
    """An ensemble that lacks a member has that member's trouble."""
    if writer.rows[last.trial]["status"] == "complete":
        return
    rows = [writer.rows[trial] for trial in (*last.members, last.trial)]
    row = rows[0] if rows[-1]["status"] == "diverged" else next(row for row in rows if row["status"] == "failed")
    what = f"The training of model={row['model']}" if last.members else "The training"
    if row["status"] != "failed":
        raise GeoswiftError(f"{what} diverged ({rows[-1]['error']}); try gentler settings in another --out.")
    if not storage.exists(trace := writer.layout.traceback(row["trial"])):
        raise UserError(row["error"])
    raise GeoswiftError(f"{what} failed ({row['error']}); the details are in {storage.show(trace)}.")
