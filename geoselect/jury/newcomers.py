"""A link jury that knows more triples than it was trained on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from geoselect.jury.evidence import Witness
from geoselect.jury.link import Jury
from geoselect.jury.probability import Assessor
from geoselect.link.graph import both_directions, checked, query_keys
from geoselect.link.newcomers import LinkHost
from geoselect.link.scorer import LinkScorer


class JuryHost:
    """Extends a jury to newcomers: its experts solve for them, and its rules and counts read every given triple."""

    def __init__(self, jury: Jury) -> None:
        self._jury, self._hosts = jury, [LinkHost(expert, jury.graph.train) for expert in jury.experts]

    def welcome(self, given: ArrayLike, entities: int | None = None) -> Jury:
        """As `LinkHost.welcome`."""
        return informed(self._jury, given, [host.welcome(given, entities) for host in self._hosts])


def informed(jury: Jury, given: ArrayLike, experts: Sequence[LinkScorer]) -> Jury:
    """The same judge and rules over the graph with the `given` triples, and over experts that know their entities."""
    old, entities, relations = jury._witness, experts[0].entities, jury.relations
    train = np.concatenate([jury.graph.train, checked("given", given, entities, relations)])
    graph, constants = replace(jury.graph, entities=entities, train=train), old.rules.constants.copy()
    # A constant rule names two runs by their places, which the new runs shift.
    runs = np.searchsorted(np.unique(query_keys(both_directions(train, relations), relations)), old._keys)
    constants[:, :2] = runs[constants[:, :2]]
    witness = Witness(graph, old.rules._replace(constants=constants), old.kinds)
    return Jury(graph, jury.settings, Assessor(experts, witness, jury._assessor.judge), jury._judge, jury._findings)
