"""What a run was asked to do, and whether a command asks for the same."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.settings import Value
from pipelines.base.storage import Location


@dataclass(frozen=True)
class Identity:
    """All that decides what a run's trials compute. How many there are, and where they run, may change."""

    task: str
    command: str
    data_hash: str
    given: Sequence[Mapping[str, Value]]
    """The settings that the user gave: one mapping, or one for each entry of a grid."""
    defaults: Mapping[str, Value]
    space: Mapping[str, Any] = field(default_factory=dict)
    cost: bool = False
    inputs: Mapping[str, str] = field(default_factory=dict)
    """The hashes of what is read besides the data, by what messages call it."""
    models: Sequence[str] = ()
    """A search's `--models`."""
    parent: Mapping[str, Value] = field(default_factory=dict)
    """Of an update: its parent's `run`, `trial`, `data_hash` and `weights_hash`."""
    race: bool = False
    vary_rest: bool = False
    """Whether a search with a `space` draws the other settings too, as every one did that stores no such key."""


Same = Callable[[Mapping[str, Value], Mapping[str, Value]], bool]
"""Whether the settings that a run was given, and those that are given now, ask for the same."""


def require_same(root: Location, stored: Mapping[str, Any] | None, identity: Identity, same: Same) -> None:
    """Refuse a command that does not resume the stored run, if there is one."""
    if stored and (found := _differences(stored, identity, same)):
        raise UserError(
            f"{storage.show(root)} holds another run: {'; '.join(found)}. "
            "Repeat its command to resume it, or give another --out."
        )


def _differences(stored: Mapping[str, Any], identity: Identity, same: Same) -> list[str]:
    asked = asdict(identity)
    for key in ("task", "command"):
        if stored[key] != asked[key]:
            return [f"its {key} is {stored[key]}, not {asked[key]}"]
    found = []
    if stored["data_hash"] != identity.data_hash:
        found.append(f"the data has changed (hash {stored['data_hash']}, now {identity.data_hash})")
    if len(stored["given"]) != len(identity.given):
        found.append(f"it has {len(stored['given'])} combinations of settings, not {len(identity.given)}")
    for before, now in zip(stored["given"], identity.given, strict=False):
        # Giving a setting its default changes nothing in a training, but in a search it pins the setting.
        if identity.command in ("search", "auto") or not same(before, now):
            found += _changes(before, now, "{}")
    found += _changes(stored["space"], identity.space, "the space of {}")
    hashes = stored.get("inputs", {})
    found += [
        f"the content of {name} has changed" for name, now in identity.inputs.items() if hashes.get(name, now) != now
    ]
    if stored.get("parent", {}).get("weights_hash") != identity.parent.get("weights_hash"):
        found.append(f"it updates another model, of {stored['parent']['run']}")
    if set(begun := stored.get("models", ())) != set(identity.models):
        found.append(f"--models was {','.join(begun) or 'not set'}, now {','.join(identity.models) or 'not set'}")
    for flag in ("cost", "race"):
        if (was := stored.get(flag, False)) != asked[flag]:
            found.append(f"it was run {'with' if was else 'without'} --{flag}")
    if identity.space and (was := stored.get("vary_rest", identity.vary_rest)) != identity.vary_rest:
        found.append(f"it was run {'with' if was else 'without'} --vary-rest")
    return list(dict.fromkeys(found))


def _changes(before: Mapping[str, Any], now: Mapping[str, Any], label: str) -> list[str]:
    return [
        f"{label.format(name)} was {before.get(name, 'not set')}, now {now.get(name, 'not set')}"
        for name in {**before, **now}
        if before.get(name, ...) != now.get(name, ...)
    ]


def changed_defaults(stored: Mapping[str, Any] | None, defaults: Mapping[str, Value]) -> dict[str, Value]:
    """The defaults that a run began with and that this version has changed. The run keeps its own."""
    begun = stored["defaults"] if stored else {}
    return {name: value for name, value in begun.items() if name in defaults and defaults[name] != value}
