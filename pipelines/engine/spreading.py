"""Prediction through Ray Data, where there is a cluster to spread it over."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from pipelines.cluster.start import ray_session
from pipelines.runs import Run
from pipelines.tasks.contract import Request
from pipelines.tasks.registry import get_task


class _Predictor:
    def __init__(self, shipped: Any) -> None:
        import ray

        task, model, settings, self._request = ray.get(shipped[0])
        self._answers = get_task(task).answers(model, settings)

    def __call__(self, rows: pa.Table) -> pa.Table:
        return self._answers.predict(rows, self._request)


def answer_on_cluster(run: Run, slices: Sequence[pa.Table], request: Request) -> Iterator[pa.Table]:
    """The slices' answers in their order. The model travels through the object store, so no shared disk is needed."""
    import ray
    import ray.data

    with ray_session():
        # Inside a list, the reference reaches the actors unresolved and the model is stored once.
        shipped = [ray.put((run.task, run.model(), run.settings(), request))]
        questions = ray.data.from_arrow(list(slices))
        questions.context.enable_progress_bars = questions.context.print_on_execution_start = False
        questions.context.execution_options.preserve_order = True
        answers = questions.map_batches(
            _Predictor,
            fn_constructor_args=(shipped,),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=len(slices)),
            num_cpus=1,
        )
        yield from answers.iter_batches(batch_size=None, batch_format="pyarrow")
