"""What a task gives `predict`, `evaluate` and `export`. All of it works from a saved model, without Ray."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, TypeVar, runtime_checkable

from pydantic import BaseModel, ValidationError

from pipelines.base.errors import UserError

if TYPE_CHECKING:
    import pyarrow as pa

    from pipelines.tasks.contract import Location, Metrics

Reading = TypeVar("Reading", bound=BaseModel)


@dataclass(frozen=True)
class Request:
    """What a user asks of `predict`."""

    queries: Location | None = None
    reading: Mapping[str, object] = field(default_factory=dict)
    """Settings for reading the queries and lists, such as `encoding`."""
    top: int = 10
    keep_known: bool = False
    allow: Sequence[str] | None = None
    deny: Sequence[str] = ()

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


@dataclass(frozen=True)
class Evaluation:
    """A saved model's figures on one split."""

    split: str
    metrics: Metrics
    """As in the run's results, without the `valid_` or `test_` prefix."""
    breakdowns: Mapping[str, Sequence[Mapping[str, str | float]]] = field(default_factory=dict)
    """By name, such as `relation`: rows of `group`, `count` and metrics."""


@dataclass(frozen=True)
class Export:
    """A model as labelled tables."""

    tables: Mapping[str, pa.Table]
    """Each becomes `<name>.parquet`."""
    note: str
    """Markdown that says what the tables hold and how to compute a score from them. It becomes `README.md`."""


class Answers(Protocol):
    """A saved model that answers. User mistakes raise `UserError`."""

    def questions(self, request: Request) -> Questions:
        """Read and check every query, so that a mistake is found before anything is written."""

    def predict(self, rows: pa.Table, request: Request) -> pa.Table:
        """The answers to a slice of `Questions.rows`, under the user's ids, always with the same schema."""

    def evaluate(self, split: str) -> Evaluation:
        """Compute the `valid` or `test` figures again."""

    def export(self) -> Export: ...


@runtime_checkable
class Choosing(Protocol):
    """Answers that are picked among ids, and so take allow and deny lists."""

    candidates: pa.Array
