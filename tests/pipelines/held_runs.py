"""Models that are trained in this process, without Ray or a folder, and that every answering call takes as a run."""

from geoselect.retrieval.stages import run_stages
from pipelines.base import storage
from pipelines.runs import Run
from pipelines.tasks.contract import Trained, Worker
from pipelines.tasks.registry import get_task


def fitted_jury(task, data, settings, experts):
    fitting = task.combining().fitting(data, settings, experts, {}, final=True)
    return fitting.finish(run_stages(fitting.stages))


class HeldRun(Run):
    def __init__(self, task, data, experts=(), **values):
        """With the values of its `experts`, a jury."""
        own, self.task, self.location = get_task(task), task, storage.locate(f"{data}.run")
        settings = own.settings(**values)
        coded = own.code(own.open(storage.locate(data), settings), settings)[0]

        def trained(settings):
            training = own.start(coded, settings, Worker())
            list(training.epochs())
            return Trained(training.model(), settings)

        if experts:
            fitted = fitted_jury(own, coded, settings, [trained(own.settings(**each)) for each in experts])
            self._trained = Trained(fitted.model, settings)
        else:
            self._trained = trained(settings)

    def model(self):
        return self._trained.model

    def settings(self):
        return self._trained.settings
