"""A table's further columns: those beside the ids."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.data.reading.columns import by_name
from pipelines.data.reading.settings import Column, FurtherSettings
from pipelines.data.reading.table import Source
from pipelines.data.reading.values import FALSE, NO_NUMBER, NUMBER, TIME, TRUE

LABEL = Column("label", "flag")
NEGATION = Column("negation", "flag", blank=True)
_TYPE_WORDS = ("type", "kind", "class", "category", "namespace", "label", "table")
_ORIGIN_WORDS = ("db", "database", "ns", "ontology", "domain", "prefix", "entity")
_ANSWER_COLUMNS = ("rank", "score", "probability", "fallback")
"""In a file of our answers, these are a model's opinion and no verdict on the row."""
_SAMPLE_ROWS = 1000


class FurtherColumns:
    """A task takes the columns that it understands, by their names and first rows, and then has the rest checked."""

    def __init__(self, source: Source, settings: FurtherSettings) -> None:
        self.source, self._settings, self._part = source, settings, source.parts[0]
        ignored = [self._place(pick.strip()) for pick in (settings.ignore_columns or "").split(",")]
        if {"rank", "score"} <= set(self._part.names):
            ignored += [place for place, name in enumerate(self._part.names) if name in _ANSWER_COLUMNS]
        picked = [self._place(pick) for name, pick in settings if name.endswith("_column") and pick]
        self.free = [place for place in source.unused if place not in ignored + picked and settings.check_columns]
        """The places of the columns that are neither used, picked nor ignored."""
        self.taken = dict(source.places)
        """The place of each column that is understood, whether it is read or not."""
        self.by_position = self._part.by_position and settings.check_columns
        if source.doubt and settings.check_columns:
            raise UserError(source.doubt)
        known = {*self._part.names, *map(str.strip, (settings.ignore_columns or "").split(","))}
        for part in source.parts[1:] if settings.check_columns and self._part.named else ():
            unused = (name for place, name in enumerate(part.names) if place not in part.places.values())
            if new := [name for name in unused if name not in known]:
                raise UserError(
                    f"{part.file.path} has a column {new[0][:40]!r} that {self._part.file.path} lacks; give all parts "
                    f"the same columns, or add it to ignore_columns."
                )

    @cached_property
    def _sample(self) -> list[pa.Array]:
        blocks, places = [], range(len(self._part.names))
        for block in self._part.look(places, small=True):
            blocks.append(block[:_SAMPLE_ROWS])
            if sum(map(len, blocks)) >= _SAMPLE_ROWS:
                break
        chunks = ([chunk for block in blocks for chunk in block[place].chunks] for place in places)
        columns = (pa.chunked_array(column, pa.string()).combine_chunks() for column in chunks)
        return [cells.filter(pc.invert(pc.match_substring_regex(cells, NO_NUMBER))) for cells in columns]

    def cells(self, place: int) -> pa.Array:
        """The first rows' cells that are not empty."""
        return self._sample[place]

    def holds(self, place: int, pattern: str, share: float = 1.0) -> bool:
        """Whether at least this share of `cells`, and at least one, match."""
        cells = self.cells(place)
        return pc.sum(pc.match_substring_regex(cells, pattern), min_count=0).as_py() >= max(share * len(cells), 1)

    def has_numbers(self, place: int) -> bool:
        """A stray cell is reported when it is read."""
        return self.holds(place, NUMBER, 0.9)

    def has_times(self, place: int) -> bool:
        return self.holds(place, TIME, 0.9)

    def has_flags(self, place: int) -> bool:
        """Where the first rows are all alike, as the times of a sorted file are, all the rows decide."""
        if not self.holds(place, flag := f"{TRUE}|{FALSE}") or self.distinct(place) > 1:
            return self.holds(place, flag)
        later = (block[0].unique() for block in self._part.look([place]))
        others = (cells.filter(pc.invert(pc.match_substring_regex(cells, flag))) for cells in later)
        return not any(pc.any(pc.match_substring_regex(cells, NUMBER)).as_py() for cells in others)

    def has_fractions(self, place: int) -> bool:
        """Whether it holds measures. Codes such as 250.01 do not come so long."""
        return self.has_numbers(place) and self.holds(place, r"[.,]\d{3}\d*[1-9]", 0.5)

    def has_decimals(self, place: int) -> bool:
        return self.has_numbers(place) and self.holds(place, r"[.,]\d*[1-9]", 0.3)

    def may_hold_ids(self, place: int) -> bool:
        """For the readings that a message offers."""
        repeats = self.distinct(place) < len(self.cells(place))
        return repeats and not (self.has_decimals(place) or self.has_times(place) or self.has_flags(place))

    def distinct(self, place: int) -> int:
        return len(self.cells(place).unique())

    def named(self, column: Column, without: Sequence[int] = ()) -> list[int]:
        """The free columns whose names fit best."""
        places = [place for place in self.free if place not in without and self._part.named]
        names = [self._part.names[place] for place in places]
        return [places[order] for order in by_name(names, [column], plurals=True).get(column.name, [])]

    def worded(self, words: str) -> list[int]:
        """The free columns whose names have one of the words."""
        return [place for place in self.free if has_word(self._part.names[place], words)]

    def take(self, column: Column, places: Sequence[int] = (), *, read: bool = True) -> bool:
        """Understand as `column` the one that the user picked, or else the one at `places`. False if there is none."""
        if column.name in self.taken:
            return True
        if column.pick:
            places = [place for place in [self._place(column.pick)] if place is not None]
            if read and not places:
                raise self.unclear(f"there is no column {column.pick!r}", f"set {column.option} to a name or position")
        if read and len(places) > 1:
            cure = " or ".join(f"{column.option}={self.pick(place)}" for place in places)
            raise self.unclear(f"{len(places)} columns could be the {column.name}", f"set {cure}")
        for place in places:
            self.taken[column.name] = place
            self.free = [other for other in self.free if other != place]
            if read:
                otherwise = "" if column.pick else f", or set {self.ignoring(place)}"
                self.source = self.source.adding(replace(column, other_cure=otherwise), place)
        return bool(places)

    def take_labels(self, label: Column, negation: Column, position: int) -> bool:
        """The columns that say whether a row holds. Without a header, the label stands at `position`."""
        false = tuple(value.strip().lower() for value in (self._settings.false_labels or "").split(",") if value)
        labels = [position] if self.by_position and position in self.free else self.named(label)
        self.take(
            negation, [place for place in self.named(negation) if self.has_flags(place) or not self.distinct(place)]
        )
        return self.take(replace(label, false=false), [place for place in labels if false or self.has_flags(place)])

    def type_columns(self, ids: Sequence[str]) -> dict[str, int]:
        """The free column that gives the type of each column of `ids`, as `x_type` does of `x_id`."""
        places = {}
        for name in ids:
            spelled = self._part.names[self.source.places[name]]
            stem = re.sub(r"(?i)(?<=.)[\W_]*(id|name|index|idx|key|code)$", "", spelled)
            stems = (stem, name, "content", "media") if len(ids) == 1 else (stem, name)
            aliases = tuple(f"{stem} {word}" for stem in stems for word in (*_TYPE_WORDS, *_ORIGIN_WORDS))
            for place in self.named(Column(aliases[0], aliases=aliases))[:1]:
                places[name] = place
        # Two such names that fit no stem, as `type1` and `type2`, are in the order of their ids.
        types = "|".join(_TYPE_WORDS)
        pair = self.worded(rf"(?!edge|rel)\w+ ({types})|({types})( \w+|\d)")
        is_pair = len(places) < len(pair) == len(ids) == 2
        return dict(zip(sorted(ids, key=self.source.places.__getitem__), pair, strict=True)) if is_pair else places

    def unclear(self, problem: str, cure: str) -> UserError:
        """A refusal that shows the columns."""
        columns = [
            f"{self.source.called(place)} ({', '.join(repr(cell[:24]) for cell in values)})"
            for place in range(len(self._part.names))[:12]
            if (values := self.cells(place).unique()[:3].to_pylist())
        ]
        return UserError(f"{self.source.location.path}: {problem}; {cure}. It has {', '.join(columns)}.")

    def pick(self, place: int) -> str:
        """How a setting names a column."""
        name = self._part.names[place]
        return name if re.fullmatch(r"[^\W\d]\w*", name) and self._part.names.count(name) == 1 else str(place + 1)

    def ignoring(self, *places: int) -> str:
        """The setting that ignores these columns too."""
        return f"ignore_columns={','.join(filter(None, [self._settings.ignore_columns, *map(self.pick, places)]))}"

    def _place(self, pick: str) -> int | None:
        if pick.isdecimal():
            return int(pick) - 1 if 0 < int(pick) <= len(self._part.names) else None
        return by_name(self._part.names, [Column(pick, pick=pick)]).get(pick, [None])[0] if pick else None


def has_word(name: str, words: str) -> bool:
    """Whether a column's name has a word that the pattern matches: `unixReviewTime` has three."""
    return bool(re.search(rf"\b({words})\b", re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower()))


def holding(block: pa.Table) -> tuple[pa.Table, pa.Table]:
    """The rows that hold, and those that a label or a negation reverses; both without those columns."""
    flags = [name for name in (LABEL.name, NEGATION.name) if name in block.column_names]
    if not flags:
        return block, block[:0]
    holds = block[LABEL.name] if LABEL.name in flags else pa.repeat(True, len(block))
    if NEGATION.name in flags:
        holds = pc.and_not(holds, block[NEGATION.name].fill_null(False))
    block = block.drop_columns(flags)
    return block.filter(holds), block.filter(pc.invert(holds))


def type_column(ids: str) -> Column:
    return Column(f"{ids}_type", "text", type_of=ids)


def refuse_shared_ids(sources: Sequence[Source], settings: FurtherSettings, columns: Sequence[str]) -> None:
    """Where a column gives the ids' types and is not used, no id may stand under two types."""
    typed = pa.table({"id": pa.array([], pa.string()), "type": pa.array([], pa.string())})
    for source in sources:
        further = FurtherColumns(source, settings)
        places = further.type_columns([name for name in columns if type_column(name).name not in source.places])
        wanted = [place for name in places for place in (source.places[name], places[name])]
        for block in source.look(wanted) if places else ():
            pairs = (
                pa.table([block[str(at)] for at in pair], ["id", "type"])
                for pair in zip(wanted[::2], wanted[1::2], strict=True)
            )
            typed = pa.concat_tables([typed, *pairs]).filter(pc.field("type") != "")
            typed = typed.group_by(["id", "type"]).aggregate([]).select(["id", "type"])
        ids, counts = pc.value_counts(typed["id"]).flatten()
        if len(shared := ids.filter(pc.greater(counts, 1))):
            first, second = sorted(typed.filter(pc.field("id") == shared[0])["type"].to_pylist())[:2]
            picks = " ".join(f"{type_column(name).option}={further.pick(place)}" for name, place in places.items())
            raise UserError(
                f"{source.location.path}: the id {shared[0].as_py()[:60]!r} stands under two types, {first[:40]!r} and "
                f"{second[:40]!r}; set {picks} to keep such ids apart as TYPE/ID, or "
                f"{further.ignoring(*places.values())} if they are one thing."
            )
