"""Columns that nothing uses, and that could reverse or qualify a row. A table that has one is refused."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.data.reading.further import FurtherColumns
from pipelines.data.reading.parts import TOP_ROWS

COUNT_WORDS = (
    r"\w*counts?|weights?|strength|quantity|qty|units|amount|values?|n|num|times|freq(uency)?|plays|listens|clicks"
    r"|views|visits|purchases|hours|minutes|playtime"
)
"""The cells of a matrix are called `value`."""
_MEASURE_WORDS = f"{COUNT_WORDS}|score|confidence|probability|ratio"
_CONTEXT_WORDS = (
    r"sources?|target|provenance|provided|origin|dataset|database|reference|relation|device|platform|browser|os|channel"
    r"|country|city|region|store|shop|site|language|currency|price|position|query|lat(itude)?|lon(gitude)?|lng|from|to"
    r"|start|end|year|quarter|season|month|week(day)?|day|hour"
)
"""Where, when and whence: these leave a row's meaning as it is. A name that is missing here costs only a refusal."""
REVERSING_WORDS = r"(return|refund|cancel|delet|remov|retract|deprecat|reject|refut|negat|dislik)\w*|fake|spam|invalid"
_VERDICT_WORDS = r"(verdict|polarity|outcome|response|reaction|vote|action)$"
_FEW_VALUES = 12
_YEAR_OR_CODE = r"^(1[5-9]|20)\d\d$|^\S*(\pL\S*\d|\d\S*\pL)\S*$"
_NEGATIVE = r"^[-\x{2212}][\d.,]"
_NOT_POSITIVE = rf"{_NEGATIVE}|^0([.,]0*)?$"


def find_qualifiers(further: FurtherColumns, suspects: Sequence[int], types: Sequence[int]) -> dict[int, list[str]]:
    """Their places, with some of their values. All the rows decide.

    Such a column says yes or no, has few values, has negative numbers, or is a measure that reaches 0. Unless it says
    yes or no or is among the `suspects`, it is harmless if it only describes an id, as a user's gender does.
    """
    suspects = [*suspects, *filter(further.has_flags, further.free)]
    suspects += [at for at in further.worded(_VERDICT_WORDS) if further.distinct(at) <= _FEW_VALUES]
    harmless = [*types, *further.worded(f"({_CONTEXT_WORDS})( (id|name|code|type))?$")]
    measures = further.worded(_MEASURE_WORDS)
    measures += [at for at in further.free if further.by_position and further.has_decimals(at)]
    others = [
        at for at in further.free if not (at in harmless or further.has_times(at) or further.holds(at, _YEAR_OR_CODE))
    ]
    signs = {at: _NOT_POSITIVE if at in measures else _NEGATIVE for at in filter(further.has_numbers, others)}
    places = [*suspects, *(at for at in others if at in signs or further.distinct(at) <= _FEW_VALUES)]
    if not places:
        return {}
    source = further.source
    ids = [source.places[column.name] for column in source.parts[0].columns if column.required and column.kind == "id"]
    values: dict[int, dict[str, None]] = {place: {} for place in places}
    signed, varying, rows, top = set[int](), set(suspects), 0, None
    for block in source.look([*ids, *values]):
        rows += len(block)
        # Beside the first rows, a column varies even where the files are sorted by it.
        block, top = (pa.concat_tables([top, block]), top) if top else (block, block[:TOP_ROWS])
        for place in values:
            cells = block[str(place)].unique()
            values[place] |= dict.fromkeys(cells[: _FEW_VALUES + 1].to_pylist())
            if place in signs and pc.any(pc.match_substring_regex(cells, signs[place])).as_py():
                signed.add(place)
            may_qualify = place in signed or 1 < len(values[place]) <= _FEW_VALUES
            if may_qualify and place not in varying and not any(describes(block, place, at) for at in ids):
                varying.add(place)

    def qualifies(place: int) -> bool:
        count = len(values[place])
        is_weight = place in signs and (place in measures or (further.by_position and count > 2))
        has_few = count <= min(_FEW_VALUES, rows // 2) and not is_weight
        return count > 1 and place in varying and (place in suspects or place in signed or has_few)

    return {place: list(filter(None, values[place]))[:_FEW_VALUES] for place in filter(qualifies, values)}


def describes(block: pa.Table, place: int, ids: int) -> bool:
    """Whether each id has one value there. Ids that hardly repeat show nothing."""
    count = pc.count_distinct(block[str(ids)]).as_py()
    pairs = block.group_by([str(ids), str(place)]).aggregate([])
    return len(pairs) == count <= len(block) - min(len(block) // 4, 20)


def refusal(further: FurtherColumns, qualifiers: Sequence[int], other_cure: str = "") -> UserError:
    place, pick = qualifiers[0], further.pick(qualifiers[0])
    cure = f"label_column={pick} false_labels=VALUE,... with the values that mark such rows"
    if further.has_flags(place):
        cure = f"label_column={pick} if rows hold where it says yes, negation_column={pick} if where it says no"
    return further.unclear(
        f"{further.source.called(place)} may mark some rows as false or unwanted",
        f"set {other_cure}{cure}, or {further.ignoring(*qualifiers)} if all rows count alike",
    )
