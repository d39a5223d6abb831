"""The link task's juries."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from geoselect import Jury, Pool, evaluate_links
from geoselect.link.index import INDEXED_FROM, build_index
from geoselect.retrieval.fitting import MOST_CANDIDATES
from geoselect.retrieval.link.fitting import MOST_RELATIONS, LinkJuryFit
from geoselect.retrieval.link.rules import Rules, rule_stage, rules_of
from geoselect.retrieval.stages import Arrays, Results, Stage
from geoselect.retrieval.storing import flattened, part
from pipelines.base import progress
from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.tasks.contract import Metrics, Summary, Trained
from pipelines.tasks.link.data import graph_of
from pipelines.tasks.link.reading import read_false_triples
from pipelines.tasks.link.settings import Settings
from pipelines.tasks.own import require_loaded
from pipelines.tasks.retrieval import refitting, schemes
from pipelines.tasks.retrieval.coded import Coded
from pipelines.tasks.retrieval.juries import Juries

_TESTED_AT_ONCE = 1500
_BYTES_PER_WEIGHT, _BYTES_PER_INDEXED = 12, 1
"""An expert's weights as read, as loaded and as refitted; or in its index, while they stay in their files."""
_BYTES_PER_ENTITY, _BYTES_PER_TRIPLE, _RULES_PER_TRIPLE, _MOST_FOR_RULES = 250, 100, 900, 1_000_000_000
_BYTES_PER_CANDIDATE, _BYTES_PER_OPINION = 200, 14
"""The features that the judge learns from, and what each expert adds to them."""


class LinkJuries(Juries):
    settings = frozenset({"evidence", "shortlist", "rule_length", "seed", "false_triples"})

    def check(self, settings: Settings, members: Sequence[Settings], summary: Summary) -> None:
        require_loaded(settings, "LinkModule")
        self.task.require_content(settings, summary)
        counts = summary.counts
        if counts["relations"] > MOST_RELATIONS:
            raise UserError(
                f"A jury takes at most {MOST_RELATIONS:,} relations, not {counts['relations']:,}; use a single model."
            )
        width = sum(Pool.parse(expert.pool).dimensions for expert in members)
        candidates = min(2 * counts["valid"] * settings.shortlist, MOST_CANDIDATES)
        each = _BYTES_PER_ENTITY + width * (
            _BYTES_PER_WEIGHT if counts["entities"] < INDEXED_FROM else _BYTES_PER_INDEXED
        )
        needed = each * counts["entities"] + _BYTES_PER_TRIPLE * counts["train"]
        needed += min(_RULES_PER_TRIPLE * counts["train"], _MOST_FOR_RULES)
        needed += candidates * (_BYTES_PER_CANDIDATE + _BYTES_PER_OPINION * len(members))
        what = f"A jury's {counts['train']:,} triples and {counts['entities']:,} entities of {width:,} dimensions"
        schemes.require_memory(needed, what, "take fewer or smaller experts")

    def stored_experts(self, arrays: Arrays) -> Sequence[tuple[Arrays, Any]]:
        return Jury.stored_experts(arrays)

    def read_files(self, files: Mapping[str, Location], data: Coded, settings: Settings) -> Arrays:
        if not files:
            return {}
        triples, warnings = read_false_triples(files["false_triples"], data, settings)
        for warning in warnings:
            progress.say(f"Warning: {warning}")
        return {"false_triples": triples}

    def reusable(self, earlier: Sequence[Trained], settings: Settings) -> Arrays:
        """By kind: the rules that mining would give again."""
        rules: dict[str, np.ndarray] = {}
        for jury in earlier:
            kinds = settings.evidence_kinds & jury.settings.evidence_kinds
            if (jury.settings.seed, jury.settings.rule_length) != (settings.seed, settings.rule_length):
                kinds -= {"paths"}
            first = refitting.stages(jury.model.arrays)[0]
            rules |= {kind: table for kind, table in part(first, "rules").items() if kind in kinds}
        return flattened({"rules": rules})

    def mining(self, data: Coded, settings: Settings, inputs: Arrays) -> Stage | None:
        reused, wanted = part(inputs, "rules"), [kind for kind in Rules._fields if kind in settings.evidence_kinds]
        if not wanted:
            return None
        missing = "+".join(kind for kind in wanted if kind not in reused)
        stage = rule_stage(graph_of(data), settings.model_copy(update={"evidence": missing or "none"}))

        def run(shard: int, results: Results) -> dict[str, np.ndarray]:
            return stage.run(shard, results) | ({} if shard else reused)

        return replace(stage, run=run, shards=stage.shards if missing else 1)

    def fit(self, data: Coded, experts: Sequence[Any], settings: Settings, inputs: Arrays) -> LinkJuryFit:
        false = [rows for rows in (inputs.get("false_triples"), data.aside) if rows is not None]
        return LinkJuryFit(graph_of(data), experts, settings, false_triples=np.concatenate(false) if false else ())

    def refitted(
        self, jury: Jury, data: Coded, experts: Sequence[Any], mined: Sequence[Arrays], indexes: Sequence[Arrays]
    ) -> Jury:
        return jury.refitted(graph_of(data), experts, rules=rules_of(mined), indexes=indexes)

    def index(self, expert: Any, data: Coded) -> dict[str, np.ndarray]:
        return build_index(expert, graph_of(data))

    def test_shards(self, data: Coded) -> int:
        return -(-len(data.splits["test"]) // _TESTED_AT_ONCE)

    def tested(self, jury: Jury, data: Coded, shard: int) -> Metrics:
        test = data.splits["test"]
        known = np.concatenate([data.filtering("test"), test])
        # Triples of one relation share queries, and each query is answered once.
        shards = np.array_split(test[np.argsort(test[:, 1], kind="stable")], self.test_shards(data))
        return evaluate_links(jury, shards[shard], known).metrics
