"""Tensors given as a table with a column for each mode."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.coding import counts_rows, look_up
from pipelines.data.executor import DataExecutor
from pipelines.data.reading import Column, open_table, refuse_misspelt
from pipelines.data.reading.columns import by_name
from pipelines.data.reading.formats import ArrayPart, TextPart
from pipelines.data.reading.further import has_word
from pipelines.data.reading.parts import Part
from pipelines.data.reading.qualifiers import COUNT_WORDS
from pipelines.data.reading.values import NUMBER
from pipelines.tasks.tensor.classes import CLASS, GROUP
from pipelines.tasks.tensor.corpus import Corpus, distinct_names, encode, per_sample
from pipelines.tasks.tensor.merging import Rows, executor_for, merge_blocks, read_blocks
from pipelines.tasks.tensor.settings import TensorData, listed

VALUE = Column(
    "value", "number", aliases=("count", "weight", "amount", "frequency"), required=False, minimum=0, blank=True
)
_PLAIN_CLASS = replace(CLASS, aliases=("class",))
_FRACTION = r"^-?\d*([.,]\d{3})*[.,]\d*[1-9]\d*([eE].*)?$"
_UNIT_WORDS = r"[km]?wh|kw|kg|km|usd|eur|price|cost|revenue|sales|duration|temp(erature)?|volume|total"
_CODE_WORDS = r"id|\w*(code|key)|icd\w*|^time|^hour"
_INDEX_WORDS = (
    rf"(?<!per )({_CODE_WORDS}|\w{{4,}}id|idx|index|no|^number|mode ?\d*|dim ?\d*|[ijkl]|row|col(umn)?|year|quarter"
    r"|month|week(day)?|day|date|hour|minute|timestamp|slot|step|period|bin|zone|zip|station|sensor|store|shop|user"
    r"|item|product|movie|patient|drug|word|term|tag|topic|source|target|origin|destination|src|dst|node|category)$"
)
"""Whole numbers under any other name may be a measure, and so may fractions that are not named as codes."""


class _Top:
    """The first block of a table, as text. Its columns are read when they are asked for."""

    def __init__(self, part: Part) -> None:
        self._part, self._cells = part, dict[int, pa.ChunkedArray]()

    def __getitem__(self, place: int) -> pa.ChunkedArray:
        if place not in self._cells:
            block = next(self._part.look([place]), None) if 0 <= place < len(self._part.names) else None
            self._cells[place] = pa.chunked_array([], pa.string()) if block is None else block.column(0)
        return self._cells[place]

    def has_numbers(self, place: int) -> bool:
        """Whether it starts with one. A later mistake in it is then reported, not taken for an id."""
        first = self[place].filter(pc.not_equal(self[place], ""))[:20]
        return pc.any(pc.match_substring_regex(first, NUMBER), min_count=0).as_py()

    def has_fractions(self, place: int) -> bool:
        return self.has_numbers(place) and pc.any(pc.match_substring_regex(self[place], _FRACTION)).as_py()

    def is_saved_index(self, place: int) -> bool:
        """pandas writes its index without a name, and reads that back as `Unnamed: 0`."""
        name = self._part.names[place]
        if not re.fullmatch(r"(?i)unnamed: \d+(\.\d+)?|\.\.\.1|level_0|index|row[ _]?(id|num|number)", name):
            return not name
        cells = self[place]
        return len(pc.unique(cells)) == len(cells) > 1 and pc.all(pc.ascii_is_decimal(cells)).as_py()

    def varies_within(self, place: int, samples: int) -> bool:
        """Whether most samples of several rows have several values there, which no slip in a class would cause."""
        rows = pa.table([self[samples], self[place]], ["sample", "cell"]).filter(pc.field("cell") != "")
        found = rows.group_by("sample").aggregate([("cell", "count"), ("cell", "count_distinct")])
        several, varying = ((found[name].to_numpy() > 1).sum() for name in ("cell_count", "cell_count_distinct"))
        return 2 * varying > several


def _refuse_measures(part: Part, chosen: Sequence[int], top: _Top, *, has_values: bool) -> None:
    """Numbers may be values unless their name is an index's. Beside known values, only fractions and counts may."""
    names = part.names
    numbers = [place for place in reversed(chosen) if top.has_numbers(place)]
    doubtful = [at for at in numbers if top.has_fractions(at) and not has_word(names[at], f"({_CODE_WORDS})$")]
    no_index = [at for at in numbers if not has_word(names[at], _INDEX_WORDS)]
    doubtful += [at for at in no_index if has_word(names[at], COUNT_WORDS)]
    if not has_values:
        doubtful += [at for at in no_index if at != chosen[0] or has_word(names[at], _UNIT_WORDS)]
        doubtful += numbers[:1] if chosen[-1] in numbers else []
    for place in doubtful:
        if part.settings.check_columns:
            matrix = ", or layout=matrix if there is a column for each index" * all(map(top.has_numbers, chosen[1:]))
            others = ",".join(names[other] for other in chosen if other != place)
            as_values = f"modes={others} to leave it out" if has_values else f"value_column={names[place]}"
            raise UserError(
                f"{part.file.path}: {names[place]!r} could hold a measure or ids; set {as_values}, "
                f"or modes={','.join(names[other] for other in chosen)} if it holds ids{matrix}."
            )


def _layout(location: Location, settings: TensorData) -> tuple[list[str], list[Column], TensorData]:
    """The modes' names, the columns to read, and settings under which every look at the file agrees."""
    extras = [column.chosen(settings) for column in (VALUE, CLASS, GROUP)]
    picks = listed(settings.modes)
    if len(set(picks)) < len(picks):
        raise UserError(f"modes={settings.modes} repeats a column; list each once.")
    hints = [*extras, *(Column(f"{pick} index", pick=pick, setting="modes") for pick in picks if not pick.isdecimal())]
    optional = [replace(column, position=10**6) for column in hints]  # Found by name or not at all.
    found = open_table(location, optional, settings).parts[0]
    names, taken, header, top = found.names, dict(found.places), found.named, _Top(found)
    settings = settings.model_copy(update={"header": found.header})
    chosen = [int(pick) - 1 if pick.isdecimal() else taken.pop(f"{pick} index") for pick in picks]
    taken = {name: place for name, place in taken.items() if place not in chosen}
    if not picks:
        chosen = [p for p in range(len(names)) if p not in taken.values() and not top.is_saved_index(p)]
    # Classes are called `category` or `target`, and so are modes.
    is_vague = "label" in taken and not settings.label_column and not by_name(names, [_PLAIN_CLASS], plurals=True)
    if chosen and is_vague and top.varies_within(taken["label"], chosen[0]):
        place = taken.pop("label")
        chosen = chosen if picks else sorted([*chosen, place])
    is_array = not (header or isinstance(found, TextPart)) and (isinstance(found, ArrayPart) or not (picks or taken))
    if is_array and all(map(top.has_numbers, chosen)) and settings.layout is None and settings.check_columns:
        raise UserError(
            f"{location.path}: an array of {len(names)} columns could list rows of indices or hold a value for "
            "each row and column; set layout=table or layout=matrix."
        )
    if not picks and "value" not in taken and len(chosen) > 2 and not header and top.has_numbers(chosen[-1]):
        taken["value"] = chosen.pop()
    if not picks and len(chosen) > 2:
        _refuse_measures(found, chosen, top, has_values="value" in taken)
    if len(chosen) < 2:
        raise UserError(
            f"{location.path}: a tensor needs two or more columns of indices among {', '.join(names[:12])}; set modes."
        )
    modes = distinct_names(
        [names[place].strip() if header and 0 <= place < len(names) else f"mode{place + 1}" for place in chosen]
    )
    columns = [
        Column(f"{name} index", pick=str(place + 1), setting="modes") for name, place in zip(modes, chosen, strict=True)
    ]
    columns += [replace(column, pick=str(taken[column.name] + 1)) for column in extras if column.name in taken]
    return modes, columns, settings


def read_coordinates(location: Location, settings: TensorData, scratch: Location | None = None) -> Corpus:
    """A column for each mode. Without a column of values, each row counts 1."""
    modes, columns, reading = _layout(location, settings)
    source = open_table(location, columns, reading)
    executor, keys = executor_for(source, scratch), [column.name for column in columns[: len(modes)]]
    first = next(source.blocks()).slice(0, 1).to_pylist()[0]
    traits = [name for name in ("label", "group") if name in source.columns]
    cure = f", or list the columns of indices in modes, the samples' first (now {modes[0]!r})"

    def parse(block: str, table: pa.Table, _: object) -> tuple[Rows, int]:
        """Against the block's own ids. The note is how often the table's first ids occur."""
        codes, ids = zip(*(encode(table[key]) for key in keys), strict=True)
        own: dict[str, pa.Array] = {name: per_sample(codes[0], table[name], ids[0], name, cure=cure) for name in traits}
        for mode, names in enumerate(ids):
            executor.put(f"ids/{block}-{mode}", {"id": names, **({} if mode else own)})
        values = table["value"].to_numpy() if "value" in table.column_names else np.ones(len(table))
        return (np.stack(codes, axis=1), values), sum(pc.sum(pc.equal(table[key], first[key])).as_py() for key in keys)

    blocks = read_blocks(executor, source, parse)
    rows, firsts = sum(block.rows for block in blocks), [first[column.name] for column in columns]
    unmatched = sum(block.note for block in blocks) == len(keys)
    if settings.header is None and not reading.header and unmatched and not re.search(r"\d", str(firsts)):
        raise UserError(f"{location.path}: the first row, {firsts}, may be a header or data; set header=true or false.")
    labels = [_united(executor.get(f"ids/{block.name}-{mode}")["id"] for block in blocks) for mode in range(len(modes))]
    classes, groups = (
        _trait(executor, [block.name for block in blocks], labels[0], name, cure) if name in traits else None
        for name in ("label", "group")
    )

    def recode(block: str, indices: np.ndarray) -> np.ndarray:
        codes = [look_up(executor.get(f"ids/{block}-{mode}")["id"], own) for mode, own in enumerate(labels)]
        return np.stack([own[column] for own, column in zip(codes, indices.T, strict=True)], axis=1)

    cells, merges = merge_blocks(executor, blocks, [len(names) for names in labels], recode)
    notes = [source.note, *source.examples, f"the samples are {modes[0]!r}", *merges]
    constant = [name for name, own in zip(modes, labels, strict=True) if len(own) == 1 and rows > 1]
    warnings = [
        f"{name!r} is the same in every row; set modes if it is not an index."
        for name in constant[-1:]
        if name != modes[0]
    ]
    for name, ids, column in zip(modes, labels, columns, strict=False):
        refuse_misspelt(location.path, ids, f"{name} labels", settings.tidy_ids)
        if settings.check_columns and not settings.modes and len(modes) > 2 and counts_rows(ids, rows):
            raise UserError(
                f"{location.path}: {name!r} looks like row numbers; set modes={_picks(columns[: len(modes)], column)} "
                f"if it is, or modes={_picks(columns[: len(modes)])} if not."
            )
    return Corpus("table", modes, labels, cells, classes, groups, notes, [*source.warnings, *warnings])


def _united(blocks: Iterable[pa.Array]) -> pa.Array:
    """The distinct ids in `encode`'s order. At most about twice as many are held at a time."""
    held: list[pa.Array] = []
    for ids in blocks:
        held.append(ids)
        if sum(map(len, held[1:])) > len(held[0]):
            held = [pc.unique(pa.chunked_array(held))]
    return held[0] if held[0] is ids else encode(pa.chunked_array(held))[1]


def _trait(executor: DataExecutor, blocks: Sequence[str], samples: pa.Array, name: str, cure: str) -> pa.Array:
    """Each sample's class or group, on which all blocks must agree."""
    known = pa.nulls(len(samples), pa.string())
    for block in blocks:
        own = executor.get(f"ids/{block}-0")
        owners = np.concatenate([np.arange(len(samples)), look_up(own["id"], samples)])
        known = per_sample(owners, pa.chunked_array([known, own[name]]), samples, name, cure=cure)
    return known


def _picks(modes: Sequence[Column], without: Column | None = None) -> str:
    return ",".join(str(column.pick) for column in modes if column != without)
