"""Documented use is kept, and undocumented names are free.

A release's JSON file holds what its manual showed. An entry leaves it only with an upgrade step in `CHANGELOG.md`.
"""

import json
from pathlib import Path

import pytest

from tests.released.interface import PARTS


def name_of(parameter):
    return parameter.partition("=")[0]


def faults(released, now):
    """Why a use that worked with `released` may fail with `now`."""
    offered = now.get("values", [])
    # A setting that takes any text still takes each word of a former list.
    yield from (f"lost {v}" for v in released.get("values", []) if v not in offered and v.split()[0] not in offered)
    if "positional" not in released:
        return
    if "positional" not in now:
        yield "cannot be called"
        return
    order = [name_of(parameter) for parameter in released["positional"]]
    if [name_of(parameter) for parameter in now["positional"]][: len(order)] != order:
        yield f"does not begin with {', '.join(order)}"
    before = {name_of(parameter): parameter for parameter in released["positional"] + released["keyword"]}
    after = {name_of(parameter): parameter for parameter in now["positional"] + now["keyword"]}
    yield from (f"lost {name}" for name in before if name not in after)
    yield from (f"lost {kind}" for kind in released.get("variadic", []) if kind not in now["variadic"])
    for name, parameter in after.items():
        was = before.get(name)
        if parameter == name and was != name:
            yield f"requires {name}"
        elif was not in (None, name, f"{name}=?", parameter):
            yield f"changed {was} to {parameter}"


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("release", ["0.1.0"])
def test_what_a_release_documented_is_still_offered(release, part):
    released, now = json.loads(Path(__file__).with_name(f"{release}.json").read_text())[part], PARTS[part]()
    gone = [f"{key}: gone" for key in released if key not in now]
    changed = [f"{key}: {fault}" for key in released if key in now for fault in faults(released[key], now[key])]
    assert gone + changed == []


@pytest.mark.parametrize(
    ("positional", "keyword", "expected"),
    [
        (["a", "b=1", "new=2"], ["c=?", "other=3"], []),
        (["a=0", "b=1", "c=5"], [], []),
        (["b=1", "a"], ["c=?"], ["does not begin with a, b"]),
        (["a", "b=2"], ["c=?"], ["changed b=1 to b=2"]),
        (["a", "b"], ["c=?", "new"], ["requires b", "requires new"]),
        (["a", "b=1"], [], ["lost c"]),
    ],
)
def test_a_signature_may_only_grow(positional, keyword, expected):
    released = {"positional": ["a", "b=1"], "keyword": ["c=?"]}
    assert list(faults(released, {"positional": positional, "keyword": keyword})) == expected
