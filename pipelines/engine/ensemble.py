"""An ensemble's trial: the shards of its stages, each stored as it ends and skipped on resuming."""

from __future__ import annotations

import math
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from pipelines.base import progress, storage
from pipelines.cluster.resources import Demand
from pipelines.engine.trials.spec import FINISH, OUTLINE, Member, Outcome, Piece, Spec, StageOutline
from pipelines.runs.writer import RunWriter
from pipelines.tasks import own
from pipelines.tasks.contract import TEST_STAGE
from pipelines.tasks.model_files import has_model, write_arrays


class Ensemble:
    """Workers tell which stages there are: first those that need no member, and all once the members have ended.

    Under the spec's deadline, a stage that works from a sample gets as many shards as there is time for.
    """

    def __init__(
        self, writer: RunWriter, spec: Spec, inputs: Mapping[str, np.ndarray], concurrency: Callable[[], int]
    ) -> None:
        self._writer = writer
        self.spec = spec
        self._concurrency = concurrency
        self._plan = writer.plans[spec.trial]
        self._token = uuid.uuid4().hex
        if (record := storage.read_hint(spec.layout.stages(spec.trial))) is None:
            storage.remove(spec.layout.checkpoint(spec.trial))
            write_arrays(spec.layout.stage_inputs(spec.trial), inputs)
        self._cut: dict[str, int] = record["cut"] if record else {}
        """The shards of each stage that has been cut short."""
        self._seconds: float = record["seconds"] if record else 0.0
        self._stored = set(storage.names(spec.layout.checkpoint(spec.trial)))
        self._started: set[Piece] = set()
        self._timings: dict[str, list[float]] = defaultdict(list)
        """By stage: each shard's seconds over its `cost`."""
        self._stages: Sequence[StageOutline] = ()
        self._outlined: tuple[Member, ...] | None = None
        """The members that `_stages` are for."""
        self._members: tuple[Member, ...] = ()

    def obstacle(self) -> Outcome | None:
        """How the trial ends, if its members have ended and it cannot be made of them.

        A member that failed is tried again by the next command, so the ensemble waits for that, unless it is timed.
        """
        writer = self._writer
        if self._members or not writer.rows.keys() >= set(self._plan.members):
            return None
        rows = [writer.rows[trial] for trial in self._plan.members]
        lacking = [row for row in rows if not has_model(writer.layout.model(row["trial"]))]
        failed = [row for row in lacking if row["status"] == "failed" and math.isinf(self.spec.deadline)]
        if failed or lacking == rows:
            row = (failed or lacking)[0]
            return Outcome(row["status"], f"of its member, trial {row['trial']}: {row['error']}")
        for row in lacking:
            progress.say(f"Warning: trial {self.spec.trial} does without {row['model']}, which {row['status']}")
        self._members = tuple(
            Member(row["trial"], row["best_epoch"], writer.settings_of(writer.plans[row["trial"]]))
            for row in rows
            if row not in lacking
        )
        return None

    def next(self) -> Spec | None:
        if self._outlined != self._members:
            return self._start(Piece(OUTLINE, len(self._members)))
        for stage in self._stages:
            if any(self._missing(other) for other in self._stages if other.name in stage.needs):
                continue
            if shards := [shard for shard in self._missing(stage) if Piece(stage.name, shard) not in self._started]:
                if self._has_time(stage, shards[0]):
                    return self._start(Piece(stage.name, shards[0]))
                self._cut[stage.name] = shards[0] if stage.prefix else 0
        is_ready = self._members and not self._started and not any(map(self._missing, self._stages))
        return self._start(Piece(FINISH, 0)) if is_ready else None

    def _start(self, piece: Piece) -> Spec | None:
        if piece in self._started:
            return None
        self._started.add(piece)
        return replace(
            self.spec,
            piece=piece,
            members=self._members,
            shards={stage.name: self._shards(stage) for stage in self._stages},
            token=self._token,
            demand=Demand(1, self.spec.demand.cpus),
            own=own.packed(*(member.settings["model"] for member in self._members)),
        )

    def ended(self, piece: Piece, outcome: Outcome) -> Outcome | None:
        """The trial's outcome, if it has ended with this piece."""
        self._started.discard(piece)
        self._seconds += outcome.seconds or 0
        if outcome.status == "lost":
            # The worker may have found an earlier shard damaged, and removed it.
            self._stored.intersection_update(storage.names(self.spec.layout.checkpoint(self.spec.trial)))
            return None
        if outcome.status != "complete" or piece.stage == FINISH:
            sampled = [self._shards(stage) / stage.shards for stage in self._stages if stage.prefix]
            return replace(outcome, seconds=self._seconds, fidelity=min(sampled, default=1.0))
        if piece.stage != OUTLINE:
            self._stored.add(piece.file)
            cost = next(stage.cost for stage in self._stages if stage.name == piece.stage)
            self._timings[piece.stage].append((outcome.seconds or 0) / cost)
        elif piece.shard == len(self._members):
            self._stages, self._outlined = outcome.stages, self._members
        missing = next((stage.title for stage in self._stages if self._members and self._missing(stage)), None)
        record = {"cut": self._cut, "seconds": self._seconds, "missing": missing}
        storage.write_json(self.spec.layout.stages(self.spec.trial), record)
        return None

    def _shards(self, stage: StageOutline) -> int:
        return self._cut.get(stage.name, stage.shards)

    def _missing(self, stage: StageOutline) -> list[int]:
        return [shard for shard in range(self._shards(stage)) if Piece(stage.name, shard).file not in self._stored]

    def _has_time(self, stage: StageOutline, shard: int) -> bool:
        """For this shard, the same share of the later samples, all other stages, and putting the model together."""
        if not (self._timings and self._members) or not (stage.name == TEST_STAGE or (stage.prefix and shard)):
            return True
        # Each worker's first shard of a stage also builds what that stage works with.
        settled = self._timings.get(stage.name, [])[self._concurrency() :]
        unit = median(settled or [each for timings in self._timings.values() for each in timings])
        if stage.name == TEST_STAGE:
            # Nothing else could use its time, so it is given up only at the last moment.
            return time.time() + unit * (stage.cost + 1) < self.spec.finish_by
        share, work = (shard + 1) / stage.shards, stage.cost
        for other in self._stages[self._stages.index(stage) + 1 :]:
            work += other.cost * (max(1, other.shards * share) if other.prefix else len(self._missing(other)))
        return time.time() + unit * (work / self._concurrency() + 1) < self.spec.deadline

    def status(self) -> str | None:
        started = {piece.stage for piece in self._started.copy()}
        states = [
            f"{stage.title}, {self._shards(stage) - len(self._missing(stage))} of {self._shards(stage)}"
            for stage in self._stages
            if stage.name in started
        ]
        states += ["Writing the model"] * (FINISH in started)
        return f"{self.spec.settings['model']}: {'; '.join(states)}" if states else None
