"""From files of triples to a coded graph in three splits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import geoselect
from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.coding import code_ids, distinct_rows, look_up, read_blocks, rows_among, understood
from pipelines.data.reading import Column, Source, find_splits, open_table
from pipelines.tasks.coded import SPLITS, Coded, counted
from pipelines.tasks.contract import Summary
from pipelines.tasks.link.columns import COLUMNS, doubts
from pipelines.tasks.link.kinds import type_codes
from pipelines.tasks.link.settings import GraphSettings, TripleSettings

SCHEMA = {"head": "entities", "relation": "relations", "tail": "entities"}


def open_triples(
    location: Location, settings: TripleSettings, trained: TripleSettings | None = None, more: Sequence[Column] = ()
) -> Source:
    return _open(location, [*(column.chosen(settings, trained) for column in COLUMNS), *more], settings)


def open_splits(data: Location, settings: GraphSettings) -> dict[str, Source]:
    prefixes = (settings.head_prefix or "", "", settings.tail_prefix or "")
    columns = [replace(column.chosen(settings), prefix=text) for column, text in zip(COLUMNS, prefixes, strict=True)]
    sources: dict[str, Source] = {}
    for split, location in find_splits(data).items():
        sources[split] = _open(location, columns, settings, next(iter(sources.values()), None))
    return sources


def _open(location: Location, columns: list[Column], settings: TripleSettings, like: Source | None = None) -> Source:
    source = open_table(location, columns, settings, like=like)
    if source.parts[0].counted and not settings.relation_column:
        raise UserError(
            f"{location.path} begins with its number of rows, as OpenKE's files do; set relation_column=3 "
            "tail_column=2 for their order of head, tail, relation, or relation_column=2 for head, relation, tail."
        )
    return source


def graph_of(data: Coded) -> geoselect.Graph:
    entities, relations, _ = data.sizes
    return geoselect.Graph(entities, relations, data.trained, data.validating, type_codes(data))


def read_false_triples(file: Location, data: Coded, trained: TripleSettings) -> tuple[np.ndarray, list[str]]:
    """The distinct ones whose ids the graph has, and warnings. The file shares the data's encoding."""
    source = open_triples(file, TripleSettings(encoding=trained.encoding), trained)
    table, warnings = source.read(), source.warnings
    rows = np.stack([look_up(table[name], data.ids[vocabulary]) for name, vocabulary in SCHEMA.items()], 1)
    if len(unknown := np.argwhere(rows < 0)):
        (row, column), strange = unknown[0].tolist(), (rows < 0).any(1)
        example = f"such as the {list(SCHEMA)[column]} {table[list(SCHEMA)[column]][row].as_py()[:60]!r}"
        if strange.all():
            raise UserError(
                f"{storage.show(file)}: every triple has an id that is not in the graph, {example}; "
                "spell the ids as in the training data, in the order head, relation, tail."
            )
        warnings.append(
            f"{storage.show(file)}: left out {counted(int(strange.sum()), 'triple')} with an id that is not in the "
            f"graph, {example}."
        )
        rows = rows[~strange]
    return distinct_rows(rows, data.sizes), warnings


def code_graph(sources: dict[str, Source], settings: GraphSettings, *, on_ray: bool) -> tuple[Coded, Summary]:
    tables = read_blocks(sources, on_ray=on_ray)
    entities, ends = code_ids(tables, ["head", "tail"])
    relations, kinds = code_ids(tables, ["relation"])
    del tables
    sizes = [len(entities), len(relations), len(entities)]
    notes, warnings = understood(sources)
    first = next(iter(sources))
    warnings += doubts(sources[first], settings, entities, relations, ends[first], kinds[first][:, 0])
    splits, read = {}, 0
    for split in sources:
        rows = np.insert(ends.pop(split), 1, kinds.pop(split)[:, 0], axis=1)
        splits[split] = distinct_rows(rows, sizes)
        read += len(rows)
        if repeats := len(rows) - len(splits[split]):
            found = f"{len(rows):,} read, {counted(repeats, 'duplicate')}, {len(splits[split]):,} kept"
            warnings.append(f"{'Triples' if split == 'all' else split}: {found}.")
    duplicates = read - sum(map(len, splits.values()))

    if missing := [split for split in SPLITS[1:] if split not in splits]:
        whole = splits.pop("all" if "all" in splits else "train")
        splits |= _hold_out(whole, missing, len(entities), settings)
        taken = " and ".join(f"{len(splits[split]):,} {split}" for split in missing)
        notes.append(f"{taken} triples were held out at random from {len(whole):,} (split_seed={settings.split_seed}).")

    graph = Coded(SCHEMA, {"entities": entities, "relations": relations}, {s: splits[s] for s in SPLITS}, missing)
    unseen = {name: graph.seen(name) == 0 for name in graph.ids}
    counts = {
        "entities": len(entities),
        "relations": len(relations),
        **{split: len(rows) for split, rows in graph.splits.items()},
        "duplicates": duplicates,
        "unseen_entities": int(unseen["entities"].sum()),
    }
    return graph, Summary(counts, notes, warnings + _leaks(graph) + _unseen(graph, unseen))


def _hold_out(triples: np.ndarray, splits: list[str], entities: int, settings: GraphSettings) -> dict[str, np.ndarray]:
    """Draw the missing splits, as far as can be from triples whose entities and relation stay in training."""
    random = np.random.default_rng(settings.split_seed)
    order = random.permutation(len(triples))
    turn = np.empty_like(order)
    turn[order] = np.arange(len(order))
    needed = np.zeros(len(triples) + 1, bool)
    for columns, size in (((0, 2), entities), ((1,), triples[:, 1].max() + 1)):
        last_turn = np.full(size, -1)
        for column in columns:
            np.maximum.at(last_turn, triples[:, column], turn)
        needed[last_turn] = True
    shares = {"valid": settings.valid_share, "test": settings.test_share}
    wanted = [min(int(len(triples) * shares[split]), settings.holdout_limit) for split in splits]
    held = random.permutation(np.concatenate([order[~needed[:-1]], order[needed[:-1]]])[: sum(wanted)])
    parts = np.split(held, np.cumsum(wanted)[:-1])
    held_out = {split: triples[np.sort(part)] for split, part in zip(splits, parts, strict=True)}
    return {"train": np.delete(triples, held, axis=0), **held_out}


def _leaks(graph: Coded) -> list[str]:
    warnings = []
    for split, earlier in (("valid", "train"), ("test", "train"), ("test", "valid")):
        if shared := int(rows_among(graph.splits[split], graph.splits[earlier], graph.sizes).sum()):
            subject = counted(shared, f"{split} triple is", f"{split} triples are")
            warnings.append(f"{subject} also in {earlier}, which flatters the figures; remove the overlap.")
    return warnings


def _unseen(graph: Coded, unseen: dict[str, np.ndarray]) -> list[str]:
    warnings = []
    for name, singular, columns in (("entities", "entity", [0, 2]), ("relations", "relation", [1])):
        if unseen[name].any():
            valid, test = (unseen[name][graph.splits[split][:, columns]].any(axis=1).sum() for split in SPLITS[1:])
            example = graph.ids[name][int(unseen[name].argmax())].as_py()
            warnings.append(
                f"{counted(int(unseen[name].sum()), f'unseen {singular}', f'unseen {name}')} (not in train, such as "
                f"{example[:60]!r}) in {valid:,} valid and {test:,} test triples; these triples still count."
            )
    return warnings
