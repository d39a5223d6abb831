"""Reading a run's side tables, and holding out whole ids."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, Field, field_validator

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.progress import counted
from pipelines.base.settings import refusing_bad_values
from pipelines.base.storage import Location
from pipelines.data import encoders
from pipelines.data.coding import look_up, row_keys
from pipelines.data.reading import ReadSettings, side_file
from pipelines.data.reading.features import KINDS, Features, read_features
from pipelines.data.vocabulary import Vocabulary
from pipelines.tasks.contract import Summary
from pipelines.tasks.retrieval.coded import SPLITS, Coded
from pipelines.tasks.retrieval.sides import Side

_VOCABULARIES = {"features": -1, "user_features": 0, "relation_features": 1}
"""By setting: the place in a task's schema of the ids that it describes."""
_SHARED_READING = {"encoding", "decimal", "date_order", "tidy_ids", "skip_empty"}


def _kinds(text: str | None) -> dict[str, str]:
    pairs = (entry.rpartition(":") for entry in (text or "").split(",") if entry.strip())
    return {name.strip().casefold(): kind.strip().lower() for name, _, kind in pairs}


class SideSettings(BaseModel):
    features: str | None = Field(
        default=None,
        description="A table whose first column holds entities or items, and the others their text, categories, tags "
        "or numbers. `train` then makes a jury, which can answer for ids that have no history.",
    )
    feature_kinds: str | None = Field(
        default=None,
        description="How to read columns of the side tables, by name or position: `zip:category,5:ignore`. The kinds "
        "are text, category, tags, number and ignore. Unset: detected.",
    )
    features_separator: str | None = Field(default=None, description="`separator` for the side tables.")
    encoder: str = Field(default=encoders.AUTO, description=encoders.ENCODER_HELP)
    cold_share: float = Field(
        default=0.1, gt=0, le=0.5, description="Under `split=cold`: the share of the entities or items held out whole."
    )

    @field_validator("feature_kinds")
    @classmethod
    def _known_kinds(cls, text: str | None) -> str | None:
        if any(not name or kind not in KINDS for name, kind in _kinds(text).items()):
            raise ValueError(f"write COLUMN:KIND with commas between, and choose from {', '.join(KINDS)}")
        return text


def side_files(data: Location, settings: Any) -> dict[str, Location]:
    """By setting."""
    named = {setting: getattr(settings, setting, None) for setting in _VOCABULARIES}
    return {setting: side_file(data, name, setting) for setting, name in named.items() if name}


def reading_of(settings: Any) -> ReadSettings:
    with refusing_bad_values():
        return ReadSettings(**settings.model_dump(include=_SHARED_READING), separator=settings.features_separator)


def described(
    data: Coded, summary: Summary, files: Mapping[str, Location], settings: Any, *, on_ray: bool | None
) -> tuple[Coded, Summary]:
    """With the files' rows. The ids of `features` and of `user_features` that no split has join the vocabularies.

    `on_ray` says where texts are encoded. With None they are not, which is enough to inspect them.
    """
    ids, sides, counts = dict(data.ids), dict(data.sides), dict(summary.counts)
    notes, warnings, unused = list(summary.notes), list(summary.warnings), _kinds(settings.feature_kinds)
    reading, kinds = reading_of(settings), dict(unused)
    for setting, file in files.items():
        name = list(data.schema.values())[_VOCABULARIES[setting]]
        earlier = sides[name].features if name in sides else []
        found = read_features(file, reading, ids[name], kinds, earlier)
        notes.append(f"{found.note}. {_coverage(found, file, ids[name], name, is_update=bool(earlier))}")
        warnings += found.warnings
        unused = {key: kind for key, kind in unused.items() if key not in found.keys and not earlier}
        space = sides.get("entities") if setting == "relation_features" else None
        if setting == "relation_features" and not (space and space.columns("text")):
            raise UserError("Relations' texts are compared with those of the entities; set features to such a table.")
        if earlier:
            sides[name] = sides[name].with_rows(found.table, space)
        else:
            side, said = _encoded(found.table, settings.encoder, space, on_ray=on_ray)
            sides[name] = sides[name].overlaid(side) if name in sides else side
            notes += [note for note in said if note not in notes]
        if setting != "relation_features":
            before, ids[name] = len(ids[name]), Vocabulary(ids[name]).extended(found.table["id"]).ids
            for key in (name, f"unseen_{name}", *[f"added_{name}"] * (f"added_{name}" in counts)):
                counts[key] += len(ids[name]) - before
    if unused and files:
        raise UserError(f"feature_kinds names {next(iter(unused))!r}, which no side table has; spell it as they do.")
    for name, side in sides.items():
        if side.features:
            listed = side.table.filter(side.table["listed"])["id"].combine_chunks()
            counts[f"described_{name}"] = int((look_up(ids[name], listed) >= 0).sum())
    return replace(data, ids=ids, sides=sides), Summary(counts, notes, warnings)


def _encoded(rows: pa.Table, encoder: str, space: Side | None, *, on_ray: bool | None) -> tuple[Side, list[str]]:
    """And a note. The texts share the `space` of another table, if one is given."""
    side = Side(rows.append_column("listed", pa.repeat(True, len(rows))))
    if on_ray is None or not any(texts := side.texts()):
        return side.encoded(np.empty((len(rows), 0), np.float16), encoders.TFIDF), []
    if space:
        return side.encoded(space.beside(texts), space.encoder or ""), []
    encoder, words = encoders.chosen(encoder)
    return side.encoded(encoders.encode(texts, encoder, on_ray=on_ray), encoder), [
        f"The texts were encoded by {words}."
    ]


def _coverage(found: Features, file: Location, ids: pa.Array, name: str, *, is_update: bool) -> str:
    covered = int((look_up(found.table["id"], ids) >= 0).sum())
    if len(found.table.column_names) < 2:
        raise UserError(f"{storage.show(file)} has no column to use beside its ids; see feature_kinds.")
    if not covered and not is_update:
        raise UserError(
            f"{storage.show(file)} has none of the data's {name}, such as {ids[0].as_py()[:60]!r}; "
            "put them in its first column, spelled as in the data."
        )
    more = len(found.table) - covered
    return f"It covers {covered:,} of the {len(ids):,} {name}" + f", and has {more:,} more" * bool(more) + "."


def with_cold_test(data: Coded, summary: Summary, settings: Any) -> tuple[Coded, Summary]:
    """Every row of a random share of the trained entities or items goes to test. Validation holds none of them."""
    *_, name = data.schema.values()
    trained = np.flatnonzero(data.seen(name))
    count = max(1, round(settings.cold_share * len(trained)))
    is_cold = np.zeros(len(data.ids[name]), bool)
    is_cold[np.random.default_rng([settings.split_seed, 1]).choice(trained, count, replace=False)] = True
    rows, places = data.joined(SPLITS), np.repeat(range(3), [len(data.splits[split]) for split in SPLITS])
    moved = is_cold[rows[:, [own == name for own in data.schema.values()]]].any(1) & (places < 2)
    if moved[places == 0].all():
        raise UserError("split=cold leaves nothing to train on; lower cold_share.")
    places[moved] = 2
    order = np.lexsort((keys := row_keys(rows, data.sizes), places))
    order = order[np.append(True, (np.diff(keys[order]) != 0) | (np.diff(places[order]) != 0) | bool(data.repeats))]
    splits = {split: rows[order[places[order] == place]] for place, split in enumerate(SPLITS)}
    data = replace(data, splits=splits, details=data.details and data.details.take(order))
    counts = {split: len(own) for split, own in splits.items()}
    counts |= {key: int((data.seen(own) == 0).sum()) for own in data.ids if (key := f"unseen_{own}") in summary.counts}
    note = f"{count:,} {name} are cold (split=cold): {counted(int(moved.sum()), 'more row')} of theirs went to test."
    return data, Summary({**summary.counts, **counts}, [*summary.notes, note], summary.warnings)
