"""What a task asks of a table, and what a user can say about how it is written."""

from __future__ import annotations

import codecs
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field, field_validator

SEPARATORS = {"tab": "\t", "::": "::", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


class ReadSettings(BaseModel):
    """How text files are written. What is left unset is worked out from each file."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    layout: Literal["table", "ragged", "lists", "counted", "matrix", "ntriples"] | None = Field(
        default=None,
        description="table; ragged (rows may lack their last fields); lists (`user item item ...`); counted (a line "
        "for each user: `count item item ...`); matrix (a column for each item); or ntriples. Unset: detected.",
    )
    separator: str | None = Field(
        default=None, description="tab, comma, semicolon, pipe, space, or the characters themselves. Unset: detected."
    )
    header: bool | None = Field(default=None, description="Whether a row names the columns. Unset: detected.")
    row_names: bool = Field(
        default=False,
        description="Whether each row begins with a name for which the header has no field, as R writes them.",
        json_schema_extra={"before": True},
    )
    skip_lines: int = Field(default=0, ge=0, description="Lines to pass over at the top of each file.")
    quotes: bool | None = Field(
        default=None, description='Whether " encloses fields. Unset: yes with comma, semicolon and pipe.'
    )
    comments: str | None = Field(
        default=None, description="The characters that begin a comment anywhere in a line, such as #%. A .tns has both."
    )
    encoding: str = Field(default="utf-8", description="The text encoding, such as cp1252, latin-1 or utf-16.")
    decimal: Literal["point", "comma"] | None = Field(
        default=None, description="The decimal mark, point or comma. Needed only where no number in a file shows it."
    )
    date_order: Literal["dmy", "mdy"] | None = Field(
        default=None, description="dmy or mdy. Needed only where no date in a file shows which comes first."
    )
    skip_empty: bool = Field(default=False, description="Leave out and count the rows with an empty id.")
    tidy_ids: bool | None = Field(
        default=None,
        description="Merge ids that differ only in Unicode form, invisible marks, or a trailing .0; or, if false, take "
        "all as spelled. Unset: refuse such ids.",
    )
    check_columns: bool = Field(
        default=True,
        description="Refuse a table whose cells do not fit its reading, and look for labels, ratings and times in the "
        "columns that no setting asks for.",
        json_schema_extra={"before": False},
    )
    array_name: str | None = Field(default=None, description="The array to read, of several in a .npz or .mat file.")
    sheet: str | None = Field(
        default=None, coerce_numbers_to_str=True, description="The sheet to read, of several in a workbook."
    )

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError(f"{name!r} is not a text encoding; try utf-8, cp1252 or utf-16") from None
        return codecs.lookup(name).name

    @field_validator("separator")
    @classmethod
    def _usable_separator(cls, text: str | None) -> str | None:
        if text is not None and (not text or set(text) & set('"\r\n')):
            raise ValueError(f"{text!r} cannot separate fields; try {', '.join(SEPARATORS)}")
        return "tab" if text == "\\t" else text


def column_setting(what: str) -> Any:
    """The field of a setting such as `user_column`, whose value goes into `Column.pick`."""
    return Field(
        default=None,
        coerce_numbers_to_str=True,
        description=f"The column of {what}: its name, or its position from 1. Unset: detected.",
    )


class FurtherSettings(ReadSettings):
    """What the columns beside the ids say of a row."""

    label_column: str | None = column_setting("labels, where 0, -1, false or no marks a false triple or a dislike")
    negation_column: str | None = column_setting("negations, where 1, true or yes marks a false triple or a dislike")
    false_labels: str | None = Field(
        default=None,
        coerce_numbers_to_str=True,
        description="Other labels that mark a false triple or a dislike, with commas between: refuted,NOT.",
    )
    ignore_columns: str | None = Field(
        default=None,
        coerce_numbers_to_str=True,
        description="Columns that say nothing of their rows: names or positions, with commas between.",
    )

    def for_other_files(self) -> dict[str, Any]:
        """What a run's settings say of the files that it is given later. Their columns may stand in another order."""
        names = [name for name in (self.ignore_columns or "").split(",") if not name.strip().isdecimal()]
        return self.model_dump(include={"check_columns", "tidy_ids", "false_labels"}) | {
            "ignore_columns": ",".join(names)
        }


@dataclass(frozen=True)
class Beside:
    """A name that counts only in a table that has the others too, as `node1` does beside `node2`."""

    name: str
    others: tuple[str, ...]


Name = str | Beside


@dataclass(frozen=True)
class Column:
    """A column that a task wants."""

    name: str
    """Its name in the blocks that are read."""
    kind: Literal["id", "text", "number", "time", "flag"] = "id"
    """Ids are trimmed text. Text is left as it is, and may be empty. Numbers and times are finite float64, and
    flags are booleans."""
    aliases: tuple[Name | tuple[Name, ...], ...] = ()
    """Other names that it goes by, the likeliest first; those in one tuple are equally likely, so that a table with
    two of them has two readings. Case, punctuation and a trailing "id" do not matter."""
    pick: str | None = None
    """The user's choice, which overrides all else: a name, or a position from 1."""
    setting: str | None = None
    """The setting that messages name for picking it; `<name>_column` if None, and empty where there is none."""
    position: int | None = None
    """Its place from 0 in a file without a header; its place among the wanted columns if None."""
    required: bool = True
    """If not, a file that lacks it gives blocks without it."""
    blank: bool = False
    """Whether an empty cell is null rather than an error."""
    minimum: float | None = None
    preferred: tuple[Name, ...] = ()
    """Names that go before its own, such as the one that it had in an earlier file."""
    separator: str | None = None
    """What parts the ids, where a cell lists several."""
    prefix: str = ""
    """Put before each id."""
    type_of: str | None = None
    """The column of ids that this one's text is put before, as `TYPE/ID`. It is then left out of the blocks."""
    false: tuple[str, ...] = ()
    """The user's own words for no, in lower case. With them, any unknown word says yes."""
    other_cure: str = ""
    """Ends the message on a bad cell, or on the column's absence."""
    known: pa.Array | None = field(default=None, compare=False)
    """The ids that a model has for it. A first row that holds one of them there is data."""

    @property
    def option(self) -> str:
        return f"{self.name}_column" if self.setting is None else self.setting

    def chosen(self, settings: BaseModel, trained: BaseModel | None = None) -> Column:
        """This column as its setting picks it. The name picked when a model was `trained` is recognised too."""
        earlier = getattr(trained, self.option, None) or ""
        aliases = (earlier, *self.aliases) if earlier and not earlier.isdecimal() else self.aliases
        return replace(self, pick=getattr(settings, self.option), aliases=aliases)
