"""Prediction and discovery through Ray Data."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import pyarrow as pa

from pipelines.cluster.start import ray_session
from pipelines.engine.preparing import quiet_ray_data
from pipelines.runs import Run
from pipelines.tasks import own
from pipelines.tasks.contract import Request
from pipelines.tasks.registry import get_task


class _Predictor:
    def __init__(self, shipped: Any) -> None:
        import ray

        task, model, settings, self._request, call, classes = ray.get(shipped[0])
        own.unpack(classes)
        self._answer = getattr(get_task(task).answers(model, settings), call)

    def __call__(self, rows: pa.Table) -> pa.Table:
        return self._answer(rows, self._request)


def answer_on_cluster(
    run: Run, slices: Sequence[pa.Table], request: Request, call: Literal["predict", "follow"] = "predict"
) -> Iterator[pa.Table]:
    """The slices' answers in their order. The model travels through the object store, so no shared disk is needed."""
    import ray
    import ray.data

    with ray_session():
        # Inside a list, the reference reaches the actors unresolved and the model is stored once.
        settings = run.settings()
        classes = own.packed(*own.named_in(dict(settings)))
        shipped = [ray.put((run.task, run.model(), settings, request, call, classes))]
        quiet_ray_data()
        questions = ray.data.from_arrow(list(slices))
        questions.context.execution_options.preserve_order = True
        answers = questions.map_batches(
            _Predictor,
            fn_constructor_args=(shipped,),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=len(slices)),
            num_cpus=1,
        )
        try:
            yield from answers.iter_batches(batch_size=None, batch_format="pyarrow")
        except BaseException as error:
            del answers
            _let_go(error)
            raise


def _let_go(error: BaseException) -> None:
    """Ray Data ends its actors only by dropping their handles, which an error's frames and their circles still hold.

    Each idle actor would keep its CPU, and a later `train` would wait for it. The error's text has the actor's trace.
    """
    error.__traceback__ = error.__context__ = error.__cause__ = None
    gc.collect()
