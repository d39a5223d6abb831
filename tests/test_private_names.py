"""No package reaches into another's private names, and the architecture lists those of Ray and torch that we use."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
SOURCES = [file for package in ("geoselect", "swift", "pipelines") for file in (ROOT / package).rglob("*.py")]
RAYS = ROOT / "pipelines" / "cluster" / "private.py"
DOCUMENTED_BY_PYTHON = {"_asdict", "_exit", "_fields", "_make", "_replace"}


def is_private(name):
    return re.match(r"_[^_]", name) and name not in DOCUMENTED_BY_PYTHON


def names_in(source):
    """The private names that a file defines or inherits, and those that it takes from other objects and modules."""
    owned, taken = set(), set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                owned.add(name)
            case ast.Attribute(value=ast.Name(id="self" | "cls") | ast.Call(func=ast.Name(id="super")), attr=name):
                owned.add(name)
            case ast.Attribute(attr=name) | ast.Call(func=ast.Name(id="getattr"), args=[_, ast.Constant(name), *_]):
                taken.add(name)
            case ast.ImportFrom(names=aliases):
                taken.update(alias.name for alias in aliases)
    return set(filter(is_private, owned)), set(filter(is_private, taken))


def trespasses(sources):
    """Each private name that a file takes, and no file of its folder owns."""
    names, owned = {file: names_in(source) for file, source in sources.items()}, defaultdict(set)
    for file, (its_own, _) in names.items():
        owned[file.parent] |= its_own
    return sorted(f"{file}: {name}" for file, (_, taken) in names.items() for name in taken - owned[file.parent])


def test_no_package_reaches_into_the_private_names_of_another():
    assert trespasses({file: file.read_text() for file in SOURCES if file != RAYS}) == []


def test_a_private_name_is_free_within_its_package_and_found_outside_it():
    sources = {
        Path("a/model.py"): "_LIMIT = 1\nclass Model:\n    def _load(self): ...",
        Path("a/training.py"): "from a.model import _LIMIT\nmodel._load()",
        Path("b/task.py"): "from a.model import _LIMIT\nmodel._load()",
    }
    assert trespasses(sources) == ["b/task.py: _LIMIT", "b/task.py: _load"]


def test_the_architecture_lists_the_private_names_of_ray_and_torch_that_are_used():
    section = (ROOT / "docs" / "architecture.md").read_text().partition("## Private names")[2]
    listed = set(filter(is_private, re.findall(r"`(\w+)`", section)))
    owned, taken = names_in(RAYS.read_text())
    of_ray = taken | set(re.findall(r'"(_\w+)"', RAYS.read_text())) - owned
    of_torch = set().union(*(names_in(file.read_text())[0] for file in SOURCES)) & set(dir(torch.nn.Module()))
    assert listed == of_ray | of_torch
