"""Link prediction: which heads and tails complete a knowledge graph's triples."""

from pipelines.tasks.link.task import LinkTask

__all__ = ["TASK"]

TASK = LinkTask()
