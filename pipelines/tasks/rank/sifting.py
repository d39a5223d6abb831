"""Reading interactions, without the rows that their rating or strength leaves out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.data.buckets import Blocks, Schema, read_blocks
from pipelines.data.crew import Crew
from pipelines.data.reading import Source
from pipelines.tasks.coded import counted
from pipelines.tasks.rank.columns import VERDICT, Verdicts, dislikes, verdicts
from pipelines.tasks.rank.settings import InteractionSettings


@dataclass
class _Tally:
    """Of one block."""

    verdicts: Verdicts | None = None
    unrated: int = 0
    low: int = 0
    liked: int = 0
    highest: float | None = None


def read_liked(
    crew: Crew, sources: Mapping[str, Source], schema: Schema, settings: InteractionSettings
) -> tuple[Blocks, list[str], list[str]]:
    """The blocks, with low ratings set aside but for the test file's; notes; and warnings."""
    least, named = settings.min_rating, {split: source.parts[0].named for split, source in sources.items()}

    def sift(split: str, block: pa.Table) -> tuple[pa.Table, pa.Table | None, _Tally]:
        tally, aside = _Tally(), None
        if VERDICT.name in block.column_names:
            tally.verdicts, block = verdicts(block[VERDICT.name], named=named[split]), block.drop_columns(VERDICT.name)
        if least is not None:
            rating = block["rating"]
            aside, block = block.filter(pc.less(rating, least)), block.filter(pc.greater_equal(rating, least))
            tally.unrated, tally.highest = rating.null_count, pc.max(rating).as_py()
            tally.low = len(rating) - tally.unrated - len(block)
        tally.liked = len(block)
        if settings.weighting != "equal" and "rating" in block.column_names:
            block = block.filter(pc.greater(block["rating"], 0))
        return block, None if split == "test" else aside, tally

    read, tallies = read_blocks(crew, sources, schema, sift)
    every, notes = [tally for own in tallies.values() for tally in own], []
    warnings = dislikes(sources, {split: [t.verdicts for t in own if t.verdicts] for split, own in tallies.items()})
    if least is not None:
        for split, own in tallies.items():
            if not any(tally.liked for tally in own):
                highest = max((tally.highest for tally in own if tally.highest is not None), default=None)
                cure = "rating_column to another column" if highest is None else f"min_rating to {highest:g} or less"
                raise UserError(f"{sources[split].location.path} has no rating of {least:g} or more; set {cure}.")
        notes.append(f"Left out {counted(sum(tally.low for tally in every), 'row')} with a rating below {least:g}.")
        if unrated := sum(tally.unrated for tally in every):
            warnings.append(f"Left out {counted(unrated, 'row')} with no rating.")
    for split, source in sources.items():
        if not read.rows(split):
            raise UserError(f"{source.location.path} has no strength above 0; set rating_column to another column.")
    if weak := sum(tally.liked for tally in every) - sum(map(read.rows, sources)):
        warnings.append(f"Left out {counted(weak, 'row')} with a strength of 0 or less.")
    return read, notes, warnings
