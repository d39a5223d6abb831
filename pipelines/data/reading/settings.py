"""What a task asks of a table, and what a user can say about how it is written."""

from __future__ import annotations

import codecs
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

SEPARATORS = {"tab": "\t", "::": "::", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


class ReadSettings(BaseModel):
    """How text files are written. What is left unset is worked out from each file."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    layout: Literal["table", "ragged", "lists", "matrix", "ntriples"] | None = Field(
        default=None,
        description="table; ragged (rows may lack their last fields); lists (`user item item ...`); matrix (a column "
        "for each item); or ntriples. Unset: detected.",
    )
    separator: str | None = Field(
        default=None, description="tab, comma, semicolon, pipe, space, or the characters themselves. Unset: detected."
    )
    header: bool | None = Field(default=None, description="Whether a row names the columns. Unset: detected.")
    skip_lines: int = Field(default=0, ge=0, description="Lines to pass over at the top of each file.")
    quotes: bool | None = Field(
        default=None, description='Whether " encloses fields. Unset: yes with comma, semicolon and pipe.'
    )
    encoding: str = Field(default="utf-8", description="The text encoding, such as cp1252, latin-1 or utf-16.")
    decimal: Literal["point", "comma"] | None = Field(
        default=None, description="The decimal mark, point or comma. Needed only for numbers such as 1,234."
    )
    date_order: Literal["dmy", "mdy"] | None = Field(
        default=None, description="dmy or mdy. Needed only where no date in a file shows which comes first."
    )
    skip_empty: bool = Field(default=False, description="Leave out and count the rows with an empty id.")
    tidy_ids: bool = Field(
        default=False, description="Merge ids that differ only in Unicode form, invisible marks, or a trailing .0."
    )
    array_name: str | None = Field(default=None, description="The array to read, of several in a .npz or .mat file.")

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
    kind: Literal["id", "text", "number", "time"] = "id"
    """Ids are trimmed text. Text is left as it is, and may be empty. Numbers and times are finite float64."""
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
    watched: bool = False
    """Read only to check the others by: as trimmed text, and never refused."""

    @property
    def option(self) -> str:
        return f"{self.name}_column" if self.setting is None else self.setting

    def chosen(self, settings: BaseModel, trained: BaseModel | None = None) -> Column:
        """This column as its setting picks it. The name picked when a model was `trained` is recognised too."""
        earlier = getattr(trained, self.option, None) or ""
        aliases = (earlier, *self.aliases) if earlier and not earlier.isdecimal() else self.aliases
        return replace(self, pick=getattr(settings, self.option), aliases=aliases)
