"""Fitting a link jury, as the contract's `Fitting`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from geoselect import Graph, LinkModel, LinkSettings, Pool, evaluate_links, fit_jury
from geoselect.jury import fitting
from geoselect.jury.link import stored_rules
from geoselect.jury.rules import Rules, mine_rules
from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.tasks import refitting, schemes
from pipelines.tasks.coded import Coded
from pipelines.tasks.contract import Fitted, Trained
from pipelines.tasks.link.data import graph_of, read_false_triples
from pipelines.tasks.link.settings import Settings

RAY_DATA_TRIPLES = 50_000
"""A smaller graph's rules are mined by the driver, in less time than Ray Data's processes take to start."""
_BYTES_PER_WEIGHT, _BYTES_PER_TRIPLE = 12, 1000
"""An expert's weights as read, as loaded and as written; a triple's edges, and a rough share of the rules."""
_BYTES_PER_CANDIDATE, _BYTES_PER_OPINION = 200, 14
"""The features that the judge learns from, and what each expert adds to them."""


def check_size(settings: Settings, experts: Sequence[Settings], counts: Mapping[str, int]) -> None:
    if counts["relations"] > fitting.MOST_RELATIONS:
        raise UserError(
            f"A jury takes at most {fitting.MOST_RELATIONS:,} relations, not {counts['relations']:,}; "
            "use a single model."
        )
    width = sum(Pool.parse(expert.pool).dimensions for expert in experts)
    candidates = min(2 * counts["valid"] * settings.shortlist, fitting._MOST_CANDIDATES)
    needed = _BYTES_PER_WEIGHT * counts["entities"] * width + _BYTES_PER_TRIPLE * counts["train"]
    needed += candidates * (_BYTES_PER_CANDIDATE + _BYTES_PER_OPINION * len(experts))
    what = f"A jury's {counts['train']:,} triples and {counts['entities']:,} entities of {width:,} dimensions"
    schemes.require_memory(needed, what, "take fewer or smaller experts")


def _mine(graph: Graph, settings: LinkSettings, shard: int, shards: int) -> Mapping[str, np.ndarray]:
    return mine_rules(graph, settings, shard, shards)._asdict()


def _mined_before(settings: Settings, earlier: Sequence[Trained]) -> dict[str, np.ndarray]:
    """By kind: the rules that mining would give again."""
    found: dict[str, np.ndarray] = {}
    for jury in earlier:
        kinds = settings._evidence & jury.settings._evidence
        if (jury.settings.seed, jury.settings.rule_length) != (settings.seed, settings.rule_length):
            kinds -= {"paths"}
        first = refitting.stages(jury.model.arrays)[0]
        found |= {kind: own for kind, own in stored_rules(first)._asdict().items() if kind in kinds}
    return found


class LinkFitting:
    notes: Sequence[str] = ()
    mine: Callable[[int, int], Mapping[str, np.ndarray]]

    def __init__(self, data: Coded, settings: Settings, false: Location | None, earlier: Sequence[Trained]) -> None:
        self._data, self._graph, self._settings = data, graph_of(data), settings
        self._false = data.splits["train"][:0]
        if false is not None:
            self._false, self.notes = read_false_triples(false, data, settings)
        found = _mined_before(settings, earlier)
        self._reused = Rules.joined([])._replace(**found)
        missing = [kind for kind in Rules._fields if kind in settings._evidence and kind not in found]
        self.mine = partial(_mine, self._graph, settings.model_copy(update={"evidence": "+".join(missing) or "none"}))
        self.large = bool(missing) and len(self._graph.train) >= RAY_DATA_TRIPLES

    def fit(self, experts: Sequence[Trained], mined: Iterable[Mapping[str, np.ndarray]]) -> Fitted:
        rules = Rules.joined(chain([self._reused], (Rules(**shard) for shard in mined)))
        fit = partial(fit_jury, self._graph, settings=self._settings, rules=rules, false_triples=self._false)
        jury, found = refitting.fitted(experts, self._data, LinkModel.from_arrays, fit, graph_of, evaluate_links)
        if len(self._false) and not jury.false_triples:
            note = "No false triple was used: there is too little validation data, or they are all known facts."
            return replace(found, notes=[*found.notes, note])
        return found
