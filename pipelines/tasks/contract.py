"""What a task gives the pipeline, which knows tasks through this file alone.

`Task` comes last. Before it stand the records and interfaces of training, of juries, of answering and of
reporting; after it, what only some tasks offer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, runtime_checkable

from pydantic import BaseModel, ValidationError

from pipelines.base.errors import UserError

if TYPE_CHECKING:
    from pathlib import Path

    import numpy as np
    import optuna
    import pyarrow as pa

    from pipelines.base.settings import Value
    from pipelines.base.storage import Location
    from pipelines.render.blocks import Section

Metrics = Mapping[str, float]
Row = dict[str, Any]
"""A trial's results, by column."""
Reading = TypeVar("Reading", bound=BaseModel)
JURY = "jury"
"""The `model` of a `Combining` task that is fitted over other models, and not trained."""


def is_refitted(values: Mapping[str, Any]) -> bool:
    """Of settings or a row: whether a final trial trains on the valid split too before its test."""
    return values.get("refit") in ("true", "all")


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


@runtime_checkable
class Parted(Protocol):
    """A training that may go by partitions."""

    @property
    def partitions(self) -> int:
        """0 for a model that is held whole."""


@runtime_checkable
class Backed(Protocol):
    """A training that knows which kernels serve it."""

    @property
    def backend(self) -> str:
        """`numba`, `triton` or `torch`."""


@dataclass(frozen=True)
class Trained:
    """A single model or a jury, with the task's settings for it."""

    model: SavedModel
    settings: Any


@dataclass(frozen=True)
class Fitted:
    """A jury, which holds its experts. Its validation metrics are cross-fitted."""

    model: SavedModel
    valid: Metrics
    test: Metrics
    notes: Sequence[str] = ()
    parameters: int | None = None


class Fitting(Protocol):
    """One jury in the making, without Ray."""

    notes: Sequence[str]
    large: bool
    """Whether `mine` takes long enough to be spread over Ray."""
    mine: Callable[[int, int], Mapping[str, np.ndarray]]
    """From `(shard, shards)` to one share of what is drawn from the training data alone. It is sent to workers."""

    def fit(self, experts: Sequence[Trained], mined: Iterable[Mapping[str, np.ndarray]]) -> Fitted:
        """`mined` gives every shard once, in any order."""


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
    """Of a tensor model: the samples' `weights`, the values of `cells`, or how `unusual` the samples are."""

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


class Asking(Protocol):
    """What answers queries, without Ray. User mistakes raise `UserError`."""

    def questions(self, request: Request) -> Questions:
        """Read and check every query, so that a mistake is found before anything is written."""

    def predict(self, rows: pa.Table, request: Request) -> pa.Table:
        """The answers to a slice of `Questions.rows`, under the user's ids, always with the same schema."""


class Answers(Asking, Protocol):
    """A saved model."""

    def evaluate(self, split: str) -> Evaluation:
        """Compute the `valid` or `test` figures again, as `Marked`."""

    def export(self) -> Export: ...


@runtime_checkable
class Choosing(Protocol):
    """Answers that are picked among ids, and so take allow and deny lists."""

    def listed(self, ids: Location, request: Request) -> tuple[Sequence[str] | pa.Table, Sequence[str]]:
        """An allow or deny list as a `Request` holds it, and warnings."""


@runtime_checkable
class Learning(Protocol):
    """Answers that can take in rows which training never saw."""

    def informed(self, given: Location, request: Request) -> tuple[Asking, Sequence[str]]:
        """Answers that know the given rows too, and notes. These answers stay as they are."""


@runtime_checkable
class Comparing(Protocol):
    """Answers with a distance between ids."""

    def alike(self) -> Asking:
        """What answers a list of ids, or none for all, with rows of `id`, `rank`, `neighbour` and `score`."""


@runtime_checkable
class Versatile(Protocol):
    """Answers to more than one kind of question."""

    def asking(self, ask: str) -> Asking: ...


@runtime_checkable
class Serving(Protocol):
    """Answers that can prepare for many small requests."""

    def warm(self) -> None: ...


@runtime_checkable
class Explaining(Protocol):
    """Answers that heed a request's `names` and, if `explains`, its `explain`."""

    explains: bool


@runtime_checkable
class Classifying(Protocol):
    """Answers that may tell true rows from false ones."""

    def classify(self, split: str, negatives: Location) -> Evaluation:
        """The figures of the split's rows against those of a file of false ones."""


@runtime_checkable
class Travelling(Protocol):
    """Answers that may be tested on other data."""

    def evaluate_on(self, folder: Location, split: str) -> Evaluation: ...


@runtime_checkable
class Discovering(Protocol):
    """Answers that can seek the best new rows of all."""

    def leads(self, request: Request) -> Questions:
        """Where to look: a row for each piece of work, with its number of `queries`."""

    def follow(self, rows: pa.Table, request: Request) -> pa.Table:
        """The best that a slice of the leads gives, coded as the task likes."""

    def discoveries(self, found: Iterable[pa.Table], request: Request) -> pa.Table:
        """The best of all that was found, under the user's ids."""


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


class Task(Protocol):
    """A kind of problem. User mistakes raise `UserError`."""

    name: str
    settings: type[BaseModel]
    """Flat, frozen, unknown keys refused, each field described. Holds `model`, `epochs` and `seed`."""
    data_settings: frozenset[str]
    """The settings that change the prepared data. A search cannot vary them."""
    metrics: Sequence[str]
    """Every metric that a trial can report: the results have `valid_` and `test_` columns for each."""

    def objective(self, summary: Summary) -> str:
        """The validation metric that a search maximises."""

    def inputs(self, data: Location, settings: Any) -> Sequence[Location]:
        """Every file that preparation reads, in a fixed order. Their content makes `data_hash`."""

    def inspect(self, data: Location, settings: Any) -> Summary:
        """Read and check the data. Starts no Ray for a small file."""

    def prepare(self, data: Location, settings: Any, out: Location) -> Summary:
        """Write the shards into the empty folder `out` with Ray Data. Ray is running, but see `Frugal`."""

    def check(self, settings: Any, summary: Summary) -> None:
        """Refuse, before any training, settings that cannot work on this data."""

    def load(self, prepared: Location, worker: Worker) -> Any:
        """This worker's part of the prepared data. It is reused between trials, so trainings leave it unchanged."""

    def start(self, data: Any, settings: Any, worker: Worker) -> Training:
        """A new training on what `load` returned."""

    def suggest(self, trial: optuna.Trial, fixed: Mapping[str, Value], summary: Summary) -> dict[str, Value]:
        """Draw from the default search space the settings that `fixed` does not hold, so that the two fit together."""

    def answers(self, model: SavedModel, settings: Any) -> Answers:
        """The saved model as something that predicts, evaluates and exports."""

    def demo(self, folder: Path) -> tuple[Path, dict[str, Value]]:
        """Generate small data in `folder`; return its path, and settings under which a trial takes a second or two."""


@runtime_checkable
class Suiting(Protocol):
    """A task whose defaults follow from its data."""

    def suited(self, given: Mapping[str, Value], summary: Summary) -> Mapping[str, Value]:
        """`given`, with the defaults for this data: what `train` trains, and what a search tries first."""


@runtime_checkable
class Frugal(Protocol):
    """A task that prepares small data by itself."""

    def is_small(self, data: Location, settings: Any) -> bool:
        """Whether `Task.prepare` will use no Ray, which then need not be running."""


@runtime_checkable
class Rehearsing(Protocol):
    """A task with kernels that a training needs only after its first gradients."""

    def rehearse(self) -> None:
        """Have them compiled, on made-up data."""


@runtime_checkable
class Racing(Protocol):
    """A task whose settings can be compared on a small part of the data, in few epochs."""

    def prepare_core(self, prepared: Location, share: float, out: Location) -> Summary:
        """Write about this share of the training split into `out`, for `Task.load`. Needs no Ray.

        The core's validation rows come from the training split too. The counts hold `train`.
        """

    def shortened(self, settings: Any, epochs: int, core: Summary, whole: Summary) -> Mapping[str, Value]:
        """What changes in settings for the whole, to try them on the core in so many epochs."""


@runtime_checkable
class Combining(Protocol):
    """A task with `model=jury`. Its settings hold `experts`, the models' names joined by `+`, `keep_models`
    and `refit`.
    """

    jury_settings: frozenset[str]
    """Those that bear on a jury once its experts are trained. `combine` takes no others."""

    def experts(self, given: Mapping[str, Value], summary: Summary) -> Sequence[Mapping[str, Value]]:
        """The settings of each model that `train` trains for a jury. No two are the same."""

    def check_jury(self, settings: Any, experts: Sequence[Any], summary: Summary) -> None:
        """As `Task.check`, for a jury over experts with these settings."""

    def jury_files(self, data: Location | None, settings: Any) -> Mapping[str, Location]:
        """By setting: the files that only a jury reads. Their content is part of a run's identity."""

    def members(self, jury: Trained) -> Sequence[Trained]:
        """A saved jury's experts."""

    def common_data(self, models: Mapping[str, Trained]) -> Any:
        """What `Task.load` gave the trainings of these named models. Refuses models of other data or splits."""

    def fitting(self, data: Any, settings: Any, files: Mapping[str, Location], earlier: Sequence[Trained]) -> Fitting:
        """Reads and checks `files`. What the `earlier` juries of the same data have mined is not mined again."""


@runtime_checkable
class Updating(Protocol):
    """A task whose models train on with more rows. Its settings hold `update_epochs`."""

    def prepare_update(self, parent: Trained, data: Location, settings: Any, out: Location) -> Summary:
        """As `Task.prepare`, for the parent's data with the additions. The counts hold the parent's `before` them."""

    def update_epochs(self, settings: Any, summary: Summary) -> int:
        """How many suit a model with these settings."""

    def start_from(self, arrays: Mapping[str, np.ndarray], data: Any, settings: Any, worker: Worker) -> Training:
        """As `Task.start`, from the arrays of a single model of the parent's data."""


@runtime_checkable
class Extending(Protocol):
    """A task whose models take in more samples without a training."""

    def extend(
        self, parent: Trained, summary: Summary, data: Location, given: Mapping[str, Value]
    ) -> tuple[Fitted, Summary]:
        """`summary` is the parent's. The new one's counts hold the parent's test metrics as `before`."""


@dataclass(frozen=True)
class Advice:
    """Rows of `rank`, `fit`, `error`, `agreement` and `suggested`, and the same as a page."""

    rows: Sequence[Row]
    section: Section


@runtime_checkable
class Sizing(Protocol):
    """A task whose models have a rank."""

    def compare_ranks(self, data: Location, given: Mapping[str, Value], ranks: Sequence[int]) -> Advice:
        """Of these ranks, or of the usual ones if there are none. No test data is used."""


@runtime_checkable
class Curved(Protocol):
    """A task whose data is a graph."""

    def inspect_curvature(self, data: Location, settings: Any) -> Summary:
        """As `Task.inspect`, with the training split's `curvature` and `curvature_error` among the counts."""


@runtime_checkable
class Reporting(Protocol):
    """A task with more to report than its trials."""

    def reporter(self) -> Reporter: ...
