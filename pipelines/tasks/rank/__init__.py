"""Item ranking: which items each user will want next."""

from pipelines.tasks.rank.task import RankTask

__all__ = ["TASK"]

TASK = RankTask()
