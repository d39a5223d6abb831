"""A jury: experts propose a shortlist, and a judge re-ranks it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, Field, TypeAdapter, ValidationError

from geoselect.errors import InputError
from geoselect.registry import OWN, kind_of, specs
from geoselect.spec import COMMON, ModelSpec, Values

LINK_EVIDENCE = ("counts", "paths", "constants", "types", "content")
RANK_EVIDENCE = ("counts", "neighbours", "time", "content")
_ALSO_ITS_OWN = ("seed", "cutoff")
_BY_NAME_ONLY = "reg"
"""A ridge, an N3 penalty and a squared length have no value in common."""


def _joined(value: str, allowed: Iterable[str]) -> str:
    """Some of `allowed`, joined by `+`."""
    names = [name if kind_of(name) == OWN else name.lower() for name in re.split(r"\s*[,+]\s*", value.strip())]
    if not set(map(kind_of, names)) <= set(allowed):
        raise InputError(f"join some of {', '.join(allowed)} with '+'")
    return "+".join(names)


def _experts(task: str, value: str) -> str:
    return _joined(value, [name for name, spec in specs(task).items() if not spec.is_ensemble])


class JurySettings(BaseModel):
    shortlist: int = Field(default=128, ge=10, le=2048, description="The candidates that the judge orders.")
    expert_settings: str = Field(
        default="",
        description="The record of what was given for the experts, such as `complex.reg=0.05,epochs=10`.",
    )


class LinkJurySettings(JurySettings):
    experts: Annotated[str, AfterValidator(partial(_experts, "link"))] = Field(
        default="geoselect+complex", description="The models to train, joined by `+`."
    )
    evidence: Annotated[str, AfterValidator(partial(_joined, allowed=(*LINK_EVIDENCE, "none")))] = Field(
        default="+".join(LINK_EVIDENCE),
        description="What the judge sees besides its experts: `counts`, `paths`, `constants` and, if the graph has "
        "any, `types` and `content`; or `none`.",
    )
    rule_length: int = Field(
        default=0,
        ge=0,
        le=6,
        description="The most steps of a path rule. 0 is 3 on a dense graph and 6 on a sparse one.",
    )


class RankJurySettings(JurySettings):
    experts: Annotated[str, AfterValidator(partial(_experts, "rank"))] = Field(
        default="geoselect+filter+sparse_ease", description="The models to train, joined by `+`."
    )
    evidence: Annotated[str, AfterValidator(partial(_joined, allowed=(*RANK_EVIDENCE, "none")))] = Field(
        default="+".join(RANK_EVIDENCE),
        description="What the judge sees besides its experts: `counts`, `neighbours`, `time` and `content`, or `none`.",
    )


@dataclass(frozen=True, kw_only=True)
class JurySpec(ModelSpec):
    """`complex.lr` is for the experts of that model, and a plain `lr` for all that own it."""

    is_ensemble: ClassVar[bool] = True

    def _names(self, given: Values) -> list[str]:
        assert self.declares
        experts = given.get("experts", self.declares.model_fields["experts"].default)
        with suppress(InputError):  # The field's own check words the refusal.
            return _experts(self.task, str(experts)).split("+")
        return []

    def _reaches(self, key: str, expert: str) -> bool:
        named, _, name = key.rpartition(".")
        if named not in ("", expert) or key in (_BY_NAME_ONLY, *_ALSO_ITS_OWN):
            return False
        return name in COMMON - {"model", "cutoff"} or name in specs(self.task)[kind_of(expert)].settings

    def accepts(self, name: str, given: Values) -> bool:
        return name in self.settings or any(self._reaches(name, expert) for expert in self._names(given))

    def refusal(self, name: str, given: Values, others: Iterable[ModelSpec]) -> str:
        setting, experts = name.rpartition(".")[2], dict.fromkeys(self._names(given))
        if keys := [f"{expert}.{setting}" for expert in experts if self._reaches(f"{expert}.{setting}", expert)]:
            return f"model=jury has no {name}: name one of its experts, as in {' or '.join(keys)}"
        owners = ", ".join(spec.name for spec in others if setting in spec.settings) or "no single expert"
        return f"no expert among {'+'.join(experts)} has {setting}: it is a setting of {owners}"

    def _for_experts(self, settings_class: Any, given: Values) -> dict[str, Any]:
        """Typed, by key. A dump holds every setting, so there only those that differ from their defaults count."""
        fields, is_dump = settings_class.model_fields, settings_class.is_dump(given)
        entries = (entry.partition("=") for entry in str(given.get("expert_settings", "")).split(",") if entry)
        values: dict[str, Any] = {key.strip(): value for key, _, value in entries}
        for key, value in given.items():
            is_unset = is_dump and key in fields and (key == "k" or value == fields[key].default)
            if not is_unset and any(self._reaches(key, expert) for expert in self._names(given)):
                values[key] = value
        for key, value in values.items():
            if not self.accepts(key, given) or key in self.settings:
                raise InputError(self.refusal(key, given, specs(self.task).values()))
            try:
                values[key] = TypeAdapter(fields[key.rpartition(".")[2]].rebuild_annotation()).validate_python(value)
            except ValidationError as error:
                raise InputError(f"{key}={value}: {error.errors()[0]['msg'].replace('Input', 'it')}") from None
        return dict(sorted(values.items()))

    def completed(self, settings_class: Any, given: Values) -> dict[str, Any]:
        if settings_class.is_dump(given) and not any("." in name for name in given):
            return dict(given)
        record = ",".join(f"{key}={value}" for key, value in self._for_experts(settings_class, given).items())
        return {**given, "expert_settings": record}

    def _members(self, settings_class: Any, jury: Values, for_experts: Values, size: Any) -> list[dict[str, Any]]:
        """A repeat gets a new seed."""
        members, names = [], self._names(jury)
        for place, expert in enumerate(names):
            given: dict[str, Any] = {name: jury[name] for name in _ALSO_ITS_OWN if name in jury} | {"model": expert}
            for key in sorted(for_experts, key=lambda key: "." in key):
                if self._reaches(key, expert):
                    given[key.rpartition(".")[2]] = for_experts[key]
            given["seed"] = given.get("seed", 0) + 1000 * names[:place].count(expert)
            members += settings_class.plan(given, size)
        return members

    def plan(self, settings_class: Any, given: Values, size: Any) -> list[dict[str, Any]]:
        """The jury keeps no record of a value that its experts would have had anyway."""
        settings_class.lenient(given)
        for_experts = self._for_experts(settings_class, given)

        def trained(values: Values) -> list[Any]:
            return [settings_class(**member) for member in self._members(settings_class, given, values, size)]

        members, wanted = self._members(settings_class, given, for_experts, size), trained(for_experts)
        for key in list(for_experts):
            fewer = {other: value for other, value in for_experts.items() if other != key}
            with suppress(ValidationError):
                for_experts = fewer if trained(fewer) == wanted else for_experts
        passed_on = (settings_class.model_settings() | COMMON) - {*self.settings, "model", *_ALSO_ITS_OWN}
        jury = {name: value for name, value in given.items() if name not in passed_on and "." not in name}
        return [*members, jury | {"expert_settings": ""} | for_experts]


def _check_cutoff(settings: Any) -> None:
    if (settings.cutoff or 0) > settings.shortlist:
        raise InputError(
            f"cutoff={settings.cutoff} is beyond the jury's shortlist: set shortlist={settings.cutoff} or more"
        )


def _no_single_model(train: str, jury: str) -> type:
    raise InputError(f"model=jury is several models and a judge: use {train} and {jury}")


_jury = partial(JurySpec, name="jury", space=lambda draws: draws.integer("shortlist", 32, 512, log=True))
SPECS = (
    _jury(
        task="link",
        description="Re-ranks a shortlist from several experts, with mined rules and counts.",
        model_class=partial(_no_single_model, "train_jury", "Jury"),
        declares=LinkJurySettings,
    ),
    _jury(
        task="rank",
        description="Re-ranks a shortlist from several experts, with counts and times.",
        model_class=partial(_no_single_model, "train_rank_jury", "RankJury"),
        declares=RankJurySettings,
        check=_check_cutoff,
    ),
)
