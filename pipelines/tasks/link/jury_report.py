"""A link jury's part of a report: what it gained, by which evidence, and how far its probability can be trusted."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from geoselect import Jury, Wording
from geoselect.retrieval.link.reasons import constant_rules, path_rules
from pipelines.render.blocks import BLUE, GREY, Block, Chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BY_RELATION = (
    "MRR on each relation's validation triples; the jury's is cross-fitted. The expert is the best for that relation. "
    "The rule is its strongest on the training triples, by hits times confidence."
)


def gains(jury: Jury, wording: Wording) -> Mapping[int, Mapping[str, object]]:
    """For each relation with validation triples."""
    own, each = jury.validation()
    experts, rules, cells = [found.by_relation() for found in each], _strongest_rules(jury, wording), {}
    counts = np.bincount(own.triples[:, 1])
    for code, metrics in own.by_relation().items():
        place = int(np.argmax([found[code]["mrr"] for found in experts]))
        alone = experts[place][code]["mrr"]
        cells[code] = {
            "valid": int(counts[code]),
            "best expert": jury.experts[place].settings.title,
            "its MRR": f"{alone:.3f}",
            "jury": f"{metrics['mrr']:.3f}",
            "gain": f"{metrics['mrr'] - alone:+.3f}",
            "strongest rule": rules.get(wording.relation(code), ""),
        }
    return cells


def _strongest_rules(jury: Jury, wording: Wording) -> dict[str, str]:
    """By the relation's name."""
    found = [
        (
            int(rule["hits"]) * float(rule["confidence"]),
            str(rule["relation"]),
            rule["rule"],
            rule["hits"],
            rule["tries"],
        )
        for rule in path_rules(jury.dataset, wording)
    ]
    fixed = constant_rules(jury.dataset)
    strength = fixed["hits"] * fixed["confidence"]
    order = np.argsort(-strength, kind="stable")
    for relation, first in zip(*np.unique(fixed["relation"][order] % jury.relations, return_index=True), strict=True):
        rule = {name: column[order[first]].item() for name, column in fixed.items()}
        atoms = (wording.atom(wording.entity(rule[f"{p}entity"]), rule[f"{p}relation"], "X") for p in ("", "if_"))
        found.append(
            (strength[order[first]], wording.relation(relation), " <- ".join(atoms), rule["hits"], rule["tries"])
        )
    found.sort(key=lambda rule: rule[0])
    return {relation: f"{text}: right {hits:,} times in {tries:,}" for _, relation, text, hits, tries in found}


def reliability(jury: Jury) -> Block:
    if not len(jury.reliability):
        return "There was too little validation data to fit a probability."
    share, said, true = jury.reliability.T

    def draw(figure: Figure) -> None:
        axes = figure.add_subplot(xlabel="probability given", ylabel="share that is true")
        axes.plot([0, 1], [0, 1], color=GREY, lw=1)
        axes.plot(said, true, color=BLUE, lw=1)
        axes.scatter(said, true, 12 + 400 * share, BLUE, zorder=3)

    caption = (
        "The top ten answers to validation queries, cross-fitted: the chance of being a validation triple, from which "
        "`probability` follows. A dot is a tenth of the scale, and its size is its share of the answers. On the "
        f"diagonal a chance means what it says; the mean gap is {share @ np.abs(said - true):.3f}."
    )
    return Chart("Reliability of the probability", caption, draw)
