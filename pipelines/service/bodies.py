"""What a client may send. A text is always data: no field takes a path, a URI or a setting."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

MOST_BYTES, MOST_QUERIES, MOST_TOP, MOST_ROWS, MOST_EXPLAINED = 1 << 20, 1000, 1000, 100_000, 1000
MOST_EACH_GIVEN = 32
_MOST_CELLS = 20_000

Id = str | int
Cell = str | int | float | bool | None


def _few(table: Any) -> Any:
    columns = table.values() if isinstance(table, dict) else [table]
    if (count := sum(len(each) if isinstance(each, list) else 1 for each in columns)) > _MOST_CELLS:
        raise ValueError(f"{count:,} entries are over the limit of {_MOST_CELLS:,}")
    return table


Rows = list[Id] | list[list[Cell]] | list[dict[str, Cell]]
Table = Annotated[Rows | dict[str, list[Cell] | Id], AfterValidator(_few)]


class _Asking(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    top: int = Field(default=10, ge=1, le=MOST_TOP, description="Answers for each query.")
    where: list[str] = Field(default=[], max_length=16, description="Conditions on the side table, such as `price<20`.")
    skip_unknown: bool = Field(default=False, description="Give a query with an unknown id no rows.")


class Predict(_Asking):
    queries: Annotated[Rows, Field(max_length=MOST_QUERIES)] | None = Field(
        default=None, description="Triples with one `?`, users, or rows of new samples. A bare `given` needs none."
    )
    given: Table | None = Field(
        default=None, description="Triples, `{user: [items]}`, or one visitor's items in order."
    )
    allow: Table | None = Field(default=None, description="The only answers: for all queries, or for each.")
    deny: Table | None = Field(default=None, description="What never to answer with: the same.")
    explain: bool = Field(default=False, description="Add a jury's reason as `why`.")
    keep_known: bool = Field(default=False, description="Keep the answers that training knew.")
    type: str | None = Field(default=None, description="The only type of entity to answer with.")
    ask: Literal["weights", "cells", "unusual"] = Field(default="weights", description="What a tensor run is to say.")


class Similar(_Asking):
    ids: list[Id] = Field(min_length=1, max_length=MOST_QUERIES, description="Entities, items or samples.")
    allow: Annotated[list[Id], AfterValidator(_few)] | None = Field(default=None, description="The only neighbours.")
    deny: Annotated[list[Id], AfterValidator(_few)] | None = Field(default=None, description="What is no neighbour.")


class Answers(BaseModel):
    answers: list[dict[str, Any]] = Field(description="The rows of the Python call of that name.")


class Health(BaseModel):
    run: str
    task: str
    version: str = Field(description="Of the model: it changes when a reload finds another.")
    geoswift: str
