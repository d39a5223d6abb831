"""What a task gives the pipeline, which knows tasks through this file alone.

A task subclasses `Task` and `Answers`. Their abstract methods are required, and the others refuse by default what only
some tasks offer. Before them stand the records that pass between the two sides.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

from pydantic import BaseModel, ValidationError

from pipelines.base.errors import UserError

if TYPE_CHECKING:
    from pathlib import Path

    import numpy as np
    import optuna
    import pyarrow as pa

    from geoselect.retrieval.stages import Arrays, Results, Stage
    from pipelines.base.settings import Value
    from pipelines.base.storage import Location
    from pipelines.render.blocks import Section

Metrics = Mapping[str, float]
Row = dict[str, Any]
"""A trial's results, by column."""
Reading = TypeVar("Reading", bound=BaseModel)
TEST_STAGE = "test"
"""The one stage that an ensemble can be finished without."""


def is_refitted(values: Mapping[str, Any]) -> bool:
    """Of settings or a row: whether a final trial trains on the valid split too before its test."""
    return values.get("refit") in ("true", "all", "warm")


@dataclass(frozen=True)
class Summary:
    """What was found in the data. It is stored beside the shards as JSON."""

    counts: Mapping[str, Any]
    """The keys of `inspect --json`. A search is refused where `valid` is 0."""
    notes: Sequence[str] = ()
    """How the files were understood."""
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Epoch:
    """One row of a trial's history."""

    epoch: int
    """Counted from 1."""
    loss: float
    train_seconds: float
    valid: Metrics = field(default_factory=dict)
    """Empty for an epoch that was not validated."""


@dataclass(frozen=True)
class SavedModel:
    """All that answering needs, with no training files. Stored as safetensors and Parquet."""

    arrays: Mapping[str, np.ndarray]
    tables: Mapping[str, pa.Table]
    """The user's ids, and whatever else answers need, such as what training already knew."""
    compared: Sequence[str] = ()
    """The names of small arrays that a run keeps of every final trial, so that a report can compare seeds."""


@dataclass(frozen=True)
class Worker:
    """Where a training runs. With `count` above 1, the default `torch.distributed` group is initialised."""

    device: str = "cpu"
    index: int = 0
    count: int = 1


class Training(Protocol):
    """One Ray-free training on one worker. Every worker calls the same methods in the same order."""

    @property
    def backend(self) -> str | None:
        """The kernels that serve it: `numba`, `triton` or `torch`."""

    @property
    def partitions(self) -> int | None:
        """0 for a model that is held whole, and None where the task has no partitions."""

    def epochs(self) -> Iterator[Epoch]:
        """Train until done, yielding after each epoch. Raises `FloatingPointError` on divergence."""

    def best(self) -> Epoch | None:
        """The epoch that validated best so far, or the latest where the task does not choose among epochs."""

    def state(self) -> Mapping[str, np.ndarray]:
        """This worker's checkpoint, taken between epochs."""

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Go on from `state()`, as if never interrupted: exactly on a CPU."""

    def model(self) -> SavedModel:
        """The best epoch's model."""

    def test(self) -> Metrics:
        """The best epoch's test metrics. Only `final` trials call this."""

    def parameters(self) -> int:
        """How many learned numbers the model holds."""


@dataclass(frozen=True)
class Trained:
    """A single model or an ensemble, with the task's settings for it."""

    model: SavedModel
    settings: Any
    best_epoch: int | None = None


def has_its_refit(trained: Trained) -> bool:
    """Only a final trial is trained again as such a `refit` asks."""
    return not is_refitted(dict(trained.settings)) or "refitted" in trained.model.tables


@dataclass(frozen=True)
class Fitted:
    """A model that took no training. An ensemble holds its members, and its validation metrics are cross-fitted."""

    model: SavedModel
    valid: Metrics
    test: Metrics
    notes: Sequence[str] = ()
    parameters: int | None = None


class Fitting(Protocol):
    """One ensemble in the making, without Ray."""

    @property
    def stages(self) -> Sequence[Stage]:
        """In an order in which they can run."""

    def finish(self, results: Results) -> Fitted: ...


@dataclass(frozen=True)
class Request:
    """What a user asks of `predict` or `discover`."""

    queries: Location | None = None
    reading: Mapping[str, object] = field(default_factory=dict)
    """Settings for reading the queries and lists, such as `encoding`."""
    top: int = 10
    keep_known: bool = False
    allow: Sequence[str] | pa.Table | None = None
    deny: Sequence[str] | pa.Table = ()
    """Each is a list of ids for all queries, or rows of a query's key and an id."""
    where: Sequence[str] = ()
    """Conditions on the side table's columns, which every answer meets."""
    explain: bool = False
    names: pa.Table | None = None
    """Columns `id` and `name`."""
    relations: Sequence[str] = ()
    """Those to discover; all if empty."""
    skip_unknown: bool = False
    """Whether a query with an unknown id gets no rows, instead of being an error."""
    of_type: str | None = None
    """The only type of entity to answer with."""
    ask: str = "weights"
    """Of a tensor model: samples' `weights` or how `unusual` they are; or the values of `cells` or `missing` ones."""

    def settings(self, kind: type[Reading]) -> Reading:
        """`reading`, checked. Queries are a file of their own: how the training files were written does not matter."""
        try:
            return kind.model_validate(self.reading)
        except ValidationError as error:
            first, known = error.errors()[0], ", ".join(kind.model_fields)
            raise UserError(f"Setting {first['loc'][0]!r}: {first['msg']}; predict takes {known}.") from None


@dataclass(frozen=True)
class Questions:
    """Checked queries, one row each, coded as the task likes. Any slice of rows can be answered on its own."""

    rows: pa.Table
    batch: int
    """How many rows to answer at a time."""
    notes: Sequence[str] = ()
    """What the user should know, such as how many queries had unknown ids."""

    def slices(self) -> list[pa.Table]:
        return [self.rows.slice(start, self.batch) for start in range(0, len(self.rows), self.batch)]


@dataclass(frozen=True)
class Evaluation:
    """A saved model's figures on one split."""

    split: str
    metrics: Metrics
    """As in the run's results, without the `valid_` or `test_` prefix."""
    breakdowns: Mapping[str, Sequence[Mapping[str, str | float]]] = field(default_factory=dict)
    """By name, such as `relation`: rows of `group`, `count` and metrics."""
    notes: Sequence[str] = ()
    """What the user should know of these figures."""


@dataclass(frozen=True)
class Marks:
    """How a model did on each held-out query, in an order that depends on the user's ids and not on their codes."""

    queries: pa.Table
    found: Mapping[str, Any]
    """Further columns, such as `rank`."""
    unit: str
    """What a bootstrap draws, such as `users`: the queries of one unit are not independent."""
    units: int
    metrics: Callable[[np.ndarray], Metrics]
    """From how often each unit is drawn. Ones give the evaluation's metrics."""


@dataclass(frozen=True)
class Marked(Evaluation):
    """An evaluation that can also give its single queries."""

    marks: Callable[[], Marks] = field(kw_only=True, compare=False)


@dataclass(frozen=True)
class Export:
    """A model as labelled tables."""

    tables: Mapping[str, pa.Table]
    """Each becomes `<name>.parquet`."""
    note: str
    """Markdown that says what the tables hold and how to compute a score from them. It becomes `README.md`."""


class Asking(ABC):
    """What answers queries, without Ray. User mistakes raise `UserError`."""

    @abstractmethod
    def questions(self, request: Request) -> Questions:
        """Read and check every query, so that a mistake is found before anything is written."""

    @abstractmethod
    def predict(self, rows: pa.Table, request: Request) -> pa.Table:
        """The answers to a slice of `Questions.rows`, under the user's ids, always with the same schema."""

    def listed(self, ids: Location, request: Request) -> tuple[Sequence[str] | pa.Table, Sequence[str]]:
        """An allow or deny list as a `Request` holds it, and warnings."""
        raise UserError("Allow and deny lists are for link and rank runs; leave them out.")

    def informed(self, given: Location, request: Request) -> tuple[Asking, Sequence[str]]:
        """Answers that know rows which training never saw, and notes. These answers stay as they are."""
        raise UserError("--given is for link and rank runs; give new samples as QUERIES.")


class Discovering(Protocol):
    """What seeks the best new rows of all."""

    def leads(self, request: Request) -> Questions:
        """Where to look: a row for each piece of work, with its number of `queries`."""

    def follow(self, rows: pa.Table, request: Request) -> pa.Table:
        """The best that a slice of the leads gives, coded as the task likes."""

    def discoveries(self, found: Iterable[pa.Table], request: Request) -> pa.Table:
        """The best of all that was found, under the user's ids."""


class Answers(Asking):
    """A saved model."""

    @abstractmethod
    def asking(self, request: Request) -> Asking:
        """What answers this kind of request. Refuses one that asks for what the model cannot give."""

    @abstractmethod
    def alike(self) -> Asking:
        """What answers a list of ids, or none for all, with rows of `id`, `rank`, `neighbour` and `score`."""

    @abstractmethod
    def evaluate(self, split: str) -> Marked:
        """Compute the `valid` or `test` figures again."""

    @abstractmethod
    def export(self) -> Export: ...

    def described(self, features: Location, request: Request) -> tuple[Answers, Sequence[str]]:
        """Answers that know more rows of the side table, and notes. These answers stay as they are."""
        raise UserError("--features is for link and rank runs; give new samples as QUERIES.")

    def warm(self) -> None:
        """Prepare for many small requests."""

    def discovering(self) -> Discovering:
        raise UserError("discover seeks new triples, which only a link run has; use predict.")

    def audit(self, request: Request) -> tuple[pa.Table, Sequence[str]]:
        """The `top` most doubtful rows of the `queries`, or of the model's own data; and notes."""
        raise UserError("audit doubts triples, which only a link run has; for a tensor, use predict --ask unusual.")

    def classify(self, split: str, negatives: Location) -> Evaluation:
        """The figures of the split's rows against those of a file of false ones."""
        raise UserError("--negatives takes false triples, which only a link run can judge; leave it out.")

    def evaluate_on(self, folder: Location, split: str) -> Marked:
        """The figures on other data."""
        raise UserError("--on tests a link jury on another graph; leave it out.")


@dataclass(frozen=True)
class Kept:
    """A run's model."""

    row: Row
    settings: Any
    model: SavedModel
    repeats: Sequence[Row]
    """The complete final trials with these settings, whatever their seeds."""
    reruns: Mapping[int, Mapping[str, np.ndarray]]
    """By seed: the `SavedModel.compared` arrays of the other repeats, if stored."""


@dataclass(frozen=True)
class Evidence:
    """A run as it was when the report read it."""

    rows: Sequence[Row]
    objective: str
    """The column that a search maximises."""
    kept: Kept | None


class Reporter(Protocol):
    def traits(self, settings: Mapping[str, Value]) -> Mapping[str, Value]:
        """A trial's settings as quantities that trials can be compared by, such as a pool's size for its name."""

    def sections(self, evidence: Evidence) -> Sequence[Section]:
        """What the task can show beyond the trials."""


class ModelSpec(Protocol):
    """What the layers above know of one value of `model`."""

    is_ensemble: ClassVar[bool]
    """Whether it is fitted over other models, which `Task.plan` gives before it."""

    @property
    def description(self) -> str: ...

    @property
    def is_baseline(self) -> bool:
        """Whether it is trivial or a closed form, and so cheap."""

    @property
    def settings(self) -> frozenset[str]:
        """Those that it owns. A setting that no model owns goes with all."""


class Task(ABC):
    """A kind of problem. User mistakes raise `UserError`."""

    name: str
    settings: type[BaseModel]
    """Flat, frozen, unknown keys refused, each field described. Holds `model`, `epochs` and `seed`."""
    data_settings: frozenset[str]
    """The settings that change the prepared data. A search cannot vary them."""
    metrics: Sequence[str]
    """Every metric that a trial can report: the results have `valid_` and `test_` columns for each."""
    models: Mapping[str, ModelSpec] = {}
    """By name, without users' own classes. The first baseline is the simplest."""

    @abstractmethod
    def objective(self, summary: Summary) -> str:
        """The validation metric that a search maximises."""

    @abstractmethod
    def inputs(self, data: Location, settings: Any) -> Sequence[Location]:
        """Every file that preparation reads, in a fixed order. Their content makes `data_hash`."""

    @abstractmethod
    def inspect(self, data: Location, settings: Any) -> Summary:
        """Read and check the data. Starts no Ray for a small file."""

    @abstractmethod
    def prepare(self, data: Location, settings: Any, out: Location) -> Summary:
        """Write the shards into the empty folder `out` with Ray Data. Ray is running, unless the data `is_small`."""

    @abstractmethod
    def check(self, settings: Any, summary: Summary) -> None:
        """Refuse, before any training, settings that cannot work on this data."""

    @abstractmethod
    def load(self, prepared: Location, worker: Worker) -> Any:
        """This worker's part of the prepared data. It is reused between trials, so trainings leave it unchanged."""

    @abstractmethod
    def start(self, data: Any, settings: Any, worker: Worker) -> Training:
        """A new training on what `load` returned."""

    @abstractmethod
    def suggest(self, trial: optuna.Trial, fixed: Mapping[str, Value], summary: Summary) -> dict[str, Value]:
        """Draw from the default search space the settings that `fixed` does not hold, so that the two fit together."""

    @abstractmethod
    def answers(self, model: SavedModel, settings: Any) -> Answers:
        """The saved model as something that predicts, evaluates and exports."""

    @abstractmethod
    def demo(self, folder: Path) -> tuple[Path, dict[str, Value]]:
        """Generate small data in `folder`; return its path, and settings under which a trial takes a second or two."""

    def with_model(self, given: Mapping[str, Value]) -> dict[str, Value]:
        """For `train`: with a `model`, where none is named and the default one would not use all that is given."""
        return dict(given)

    def accepted(self, given: Mapping[str, Value]) -> dict[str, Value]:
        """`given`, less the settings that its model does not own."""
        return dict(given)

    def plan(self, given: Mapping[str, Value], summary: Summary) -> list[dict[str, Value]]:
        """What `train` trains, with the defaults for this data: one model, or an ensemble's members and then itself.

        A setting that the model does not own is refused, unless it has its default.
        """
        return [dict(given)]

    def is_small(self, data: Location, settings: Any) -> bool:
        """Whether `prepare` will use no Ray, which then need not be running."""
        return False

    def inspect_curvature(self, data: Location, settings: Any) -> Summary:
        """As `inspect`, with the training split's `curvature` and `curvature_error` among the counts."""
        raise UserError(f"The data of the {self.name} task is no graph, and has no curvature; leave out --curvature.")

    def is_ensemble(self, model: object) -> bool:
        return any(spec.is_ensemble for name, spec in self.models.items() if name == model)

    def ensemble_files(self, data: Location | None, settings: Any) -> Mapping[str, Location]:
        """By setting: the files that only an ensemble reads. Their content is part of a run's identity."""
        return {}

    def shortened(self, settings: Any, epochs: int) -> dict[str, Value]:
        """What changes in the settings, for a training to make the most of fewer epochs."""
        return {"epochs": epochs}

    def refit_cost(self, settings: Any, summary: Summary) -> float:
        """About how much longer a final trial takes than a search trial, as a share of that."""
        return 0

    def combining(self) -> Combining:
        raise UserError(f"The {self.name} task has no jury; compare its runs with geoswift results.")

    def updating(self) -> Updating:
        raise UserError(f"The {self.name} task has no update; train on all the data.")

    def extending(self) -> Extending | None:
        """What stands in for `updating` where a model takes in more samples without a training."""
        return None

    def racing(self) -> Racing:
        raise UserError(f"The task {self.name} has no small cores to race on; leave out --race.")

    def reporter(self) -> Reporter | None:
        """What a report shows beyond the trials."""
        return None


class Racing(Protocol):
    """What lets settings be compared on a small part of the data, in few epochs."""

    def prepare_core(self, prepared: Location, share: float, out: Location) -> Summary:
        """Write about this share of the training split into `out`, for `Task.load`. Needs no Ray.

        The core's validation rows come from the training split too. The counts hold `train`.
        """

    def on_core(self, settings: Any, epochs: int, core: Summary, whole: Summary) -> Mapping[str, Value]:
        """What changes in settings for the whole, beyond `Task.shortened`, to try them on the core."""


class Combining(Protocol):
    """What makes a task's ensembles. The task's settings hold `keep_models` and `refit`."""

    settings: frozenset[str]
    """Those that bear on an ensemble once its members are trained. `combine` takes no others."""

    def check(self, settings: Any, members: Sequence[Any], summary: Summary) -> None:
        """As `Task.check`, for an ensemble of members with these settings."""

    def over(self, values: Mapping[str, Value], members: Sequence[Mapping[str, Value]]) -> dict[str, Value]:
        """`values` as the settings of an ensemble of these members."""

    def members(self, ensemble: Trained) -> Sequence[Trained]: ...

    def common_data(self, models: Mapping[str, Trained]) -> Any:
        """What `Task.load` gave the trainings of these named models. Refuses models of other data or splits."""

    def read_files(self, files: Mapping[str, Location], data: Any, settings: Any) -> Arrays:
        """Inputs for `fitting`, from the `Task.ensemble_files`."""

    def reusable(self, earlier: Sequence[Trained], settings: Any) -> Arrays:
        """Inputs for `fitting`: what ensembles of the same data hold, and need not be computed again."""

    def fitting(self, data: Any, settings: Any, members: Sequence[Trained], inputs: Arrays, *, final: bool) -> Fitting:
        """Without `members` it has only the stages that need none. A `final` one is tested and refitted."""


class Updating(Protocol):
    """What trains a model on with more rows. The task's settings hold `update_epochs`."""

    def prepare_update(self, parent: Trained, data: Location, settings: Any, out: Location) -> Summary:
        """As `Task.prepare`, for the parent's data with the additions. The counts hold the parent's `before` them."""

    def update_epochs(self, settings: Any, summary: Summary) -> int:
        """How many suit a model with these settings."""

    def start_from(self, arrays: Mapping[str, np.ndarray], data: Any, settings: Any, worker: Worker) -> Training:
        """As `Task.start`, from the arrays of a single model of the parent's data."""


Extending = Callable[[Trained, Summary, "Location", Mapping[str, "Value"]], tuple[Fitted, Summary]]
"""From a model, its summary, new samples and their settings. The new counts hold the old test metrics as `before`."""
