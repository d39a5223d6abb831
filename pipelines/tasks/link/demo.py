"""A generated graph with parts that suit different geometries: trees, and cycles."""

from __future__ import annotations

import itertools
from pathlib import Path


def write_demo_graph(folder: Path, *, trees: int = 3, depth: int = 3, cycles: int = 6, length: int = 20) -> Path:
    """Every fact follows from others, so held-out triples can be predicted."""
    triples = []
    for tree in range(trees):
        for level in range(1, depth + 1):
            for path in itertools.product("abc", repeat=level):
                node = f"tree{tree}/{''.join(path)}"
                triples += [(node, "child_of", node[:-1]), (node[:-1], "parent_of", node)]
                triples += [(node, "sibling_of", node[:-1] + other) for other in "abc" if other != path[-1]]
                triples += [(node, "descends_from", node[:-up]) for up in range(2, level + 1)]
    for cycle, place in itertools.product(range(cycles), range(length)):
        for relation, step in (("next", 1), ("previous", -1), ("two_on", 2), ("opposite", length // 2)):
            triples.append((f"cycle{cycle}/{place}", relation, f"cycle{cycle}/{(place + step) % length}"))
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / "trees-and-cycles.tsv"
    file.write_text("".join("\t".join(triple) + "\n" for triple in triples), encoding="utf-8")
    return file
