"""Tensor factorisation: SWIFT and its baselines, on coordinates, documents or events."""

from pipelines.tasks.tensor.task import TensorTask

__all__ = ["TASK"]

TASK = TensorTask()
