"""What the tasks with a jury share: the models that a search keeps, and whether models have the same data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from pydantic import BaseModel, Field

from pipelines.base.errors import UserError
from pipelines.tasks.coded import SPLITS, Coded, Schema
from pipelines.tasks.contract import Trained
from pipelines.tasks.refitting import REFITS


class CombiningSettings(BaseModel):
    keep_models: int = Field(
        default=3, ge=1, le=100, description="A search keeps the models of this many of its best trials, for `combine`."
    )


def common_data(models: Mapping[str, Trained], schema: Schema, data_settings: Iterable[str]) -> Coded:
    """What counts is the ids and the rows of each split, not how their files were named or written."""
    for name, trained in models.items():
        if Coded.of_model(trained.model, schema).refits != REFITS.index(trained.settings.refit):
            raise UserError(f"{name} has had no final trial, which does its refit; finish its search first.")
    (name, first), *others = models.items()
    data = Coded.of_model(first.model, schema)
    for other, trained in others:
        its = Coded.of_model(trained.model, schema)
        if its.refits != data.refits:
            raise UserError(
                f"{name} has refit={REFITS[data.refits]} and {other} has refit={REFITS[its.refits]}; "
                "combine runs with the same refit."
            )
        if found := _differences(data, its):
            ours, theirs = first.settings.model_dump(), trained.settings.model_dump()
            found += [
                f"{key} is {ours[key]} and {theirs[key]}" for key in sorted(data_settings) if ours[key] != theirs[key]
            ]
            raise UserError(
                f"{name} and {other} were trained on different data: {'; '.join(found)}. "
                "Combine runs of the same files and the same split."
            )
    types = (own.model.tables["types"] for own in models.values() if "types" in own.model.tables)
    return replace(data, refits=0, types=next(types, None))


def _differences(ours: Coded, theirs: Coded) -> list[str]:
    ids = {name: (own, theirs.ids[name]) for name, own in ours.ids.items() if not own.equals(theirs.ids[name])}
    rows = {f"{split} rows": (ours.splits[split], theirs.splits[split]) for split in SPLITS}
    rows = {name: pair for name, pair in rows.items() if not np.array_equal(*pair)}
    return [f"their {name} differ ({len(one):,} and {len(other):,})" for name, (one, other) in (ids or rows).items()]
