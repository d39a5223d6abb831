"""Juries of release 0.1.0, whose judges were weights over unnamed columns. These lists must never change."""

from __future__ import annotations

import numpy as np

from geoselect.link.graph import both_directions
from geoselect.rank.events import Events
from geoselect.retrieval.stages import Arrays
from geoselect.retrieval.storing import from_json, to_json


def migrated(arrays: Arrays, evidence: frozenset[str], relations: int) -> Arrays:
    """A jury's arrays as today's code stores them. `evidence` and `relations` are those of its dataset."""
    if "components" in arrays:
        return arrays
    experts = range(len(from_json(arrays["experts"])))
    added = _links(arrays, evidence, experts, relations) if "train" in arrays else _items(arrays, evidence, experts)
    # A judge that was not kept has no columns.
    unused = {f"{name}.columns" for name in ("judge", "assessor") if f"{name}.centre" not in arrays}
    unused |= {"findings.expert_ranks", "findings.judged_ranks", "findings.valid"}
    return {name: array for name, array in {**arrays, **added}.items() if name not in unused}


def events_of(pairs: np.ndarray, times: np.ndarray, users: int) -> Events:
    """Release 0.1.0 drew the order of equal times."""
    order = np.argsort(np.random.default_rng(0).permutation(len(pairs)))
    return Events.of(pairs[order], times[order], users)


def _named(prefix: str, names: str, wanted: bool = True) -> list[str]:
    return [prefix + name for name in names.split()] * wanted


def _components(retrievers: list[str], columns: list[str]) -> np.ndarray:
    groups = dict.fromkeys(name.partition(".")[0] for name in columns if not name.endswith(".retrieved"))
    # The experts give the last reason.
    return to_json({"retrievers": retrievers, "features": sorted(groups, key="experts".__eq__)})


def _links(arrays: Arrays, evidence: frozenset[str], experts: range, relations: int) -> Arrays:
    families = _named("", "path converse", "paths" in evidence) + _named(
        "", "of_head of_answer", "constants" in evidence
    )
    counts = "answers asks known known_back"
    alone = ["identity.itself"]
    if "counts" in evidence:
        alone += _named("counts.", f"{counts} degree roles head_degree triples fan_out fan_in")
        alone += _named("counts.no_", counts) + _named("counts.", "answer_rate known_rate best_fit worst_fit mean_fit")
    for family in families:
        alone += _named(f"rules.{family}_", "best log_best log_second log_third log_sum count")
    alone += _named("rules.", "ways best_share shares near linked", "paths" in evidence)
    for end in ("head", "tail"):
        alone += _named(f"types.{end}_", "ask_max ask_mean answer_max answer_mean typed", "types" in evidence)
    alone += _named("types.", "shared", "types" in evidence)
    opinion = "score gap log_share log_rank inverse_rank reversed reversed_gap"
    judge = [name for place in experts for name in _named(f"experts.{place}_", opinion)]
    judge += _named("likeness.", "itself peer_best peer_second peer_mean known_best known_second known_mean peer_gap")
    judge += [name for family in families for name in _named(f"rule_gaps.{family}_", "best sum")] + alone
    assessor = [name for place in experts for name in _named(f"pairs.{place}_", "score reversed")] + alone
    retrievers = _named("", "rules", bool(families)) + _named("", "counts", "counts" in evidence) + ["experts"]
    judged = [arrays["findings.judged_ranks"]] if "findings.judged_ranks" in arrays else []
    return {
        "components": _components(retrievers, judge),
        "judge.columns": to_json(judge),
        "assessor.columns": to_json(assessor),
        "findings.events": both_directions(arrays["valid"], relations // 2),
        "findings.ranks": np.vstack([arrays["findings.expert_ranks"], *judged]),
        "findings.best": np.zeros(1, np.int64),
    }


def _items(arrays: Arrays, evidence: frozenset[str], experts: range) -> Arrays:
    judge = ["blend.retrieved", "experts.place"]
    for place in experts:
        judge += _named(f"experts.{place}_", "score gap log_rank inverse_rank spread")
    judge += ["history.length", *_named("counts.", "fame rarity taste fame_gap company", "counts" in evidence)]
    judge += _named("neighbours.", "sum squares nearest count", "neighbours" in evidence)
    if "time" in evidence:
        judge += _named("order.", "near_1 near_4 near_16 follows_1 follows_4 follows_16")
        judge += _named("time.", "now age mean_age")
        judge += _named("time.", "trend_0.02 trend_0.2") + _named("time.", "recent_users", "counts" in evidence)
    return {
        "components": _components(["blend"], judge),
        "judge.columns": to_json(judge),
        "findings.events": np.insert(arrays["findings.valid"], 1, 0, 1),
        "findings.ranks": arrays["findings.ranks"][: len(experts) + ("findings.line" in arrays)],
    }
