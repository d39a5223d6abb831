"""The tasks by name. A task's module is imported when it is first asked for."""

from pkgutil import resolve_name

from pipelines.base.errors import UserError
from pipelines.tasks.contract import Task

TASKS = {
    "link": "pipelines.tasks.link:TASK",
    "rank": "pipelines.tasks.rank:TASK",
    "tensor": "pipelines.tasks.tensor:TASK",
}


def task_reference(name: str) -> str:
    """Where the task is defined, as `module:attribute`. Workers import it by this."""
    if name.lower() not in TASKS:
        raise UserError(f"There is no task {name!r}; choose from {', '.join(TASKS)}.")
    return TASKS[name.lower()]


def get_task(name: str) -> Task:
    return resolve_name(task_reference(name))
