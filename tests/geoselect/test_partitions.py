"""Training by partitions, alone and on workers, and scoring a table in pieces."""

import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
import torch
import torch.distributed as dist
from hypothesis import given, settings
from hypothesis import strategies as st

from geoselect import (
    Graph,
    Interactions,
    LinkModel,
    LinkSettings,
    LinkTraining,
    RankSettings,
    RankTraining,
    evaluate_links,
    evaluate_ranking,
)
from geoselect.link.partitioned import PartitionedLinks
from geoselect.rank.partitioned import PartitionedRanking
from geoselect.tables import mapped
from geoselect.tables.parts import Parts, WorkerGroup
from geoselect.tables.schedule import Deal, buckets, rounds_between, rounds_within


def clock(size=101):
    """Two of its entities are in no triple."""
    triples = np.array([(m, r, (m + step) % size) for m in range(size) for r, step in enumerate((1, -1, 2, -2))])
    triples = triples[np.random.default_rng(0).permutation(len(triples))]
    return Graph(size + 2, 4, triples[20:], triples[:20])


def shelves_of_books():
    rng = np.random.default_rng(0)
    pairs = rng.permutation([(user, (user + near) % 61) for user in range(203) for near in range(9)])
    return Interactions(204, 62, pairs[200:], pairs[:200], weights=rng.uniform(1, 2, len(pairs) - 200))


LINK = {"pool": "D8+E8", "epochs": 3, "valid_every": 1, "lr": 0.05, "lr_decay": 1, "batch_size": 32, "negatives": 16}
RANK = {"pool": "P8+E8", "epochs": 3, "valid_every": 1, "batch_size": 16}
CASES = {
    "sampled": (PartitionedLinks, clock, LinkSettings(**LINK, hard_negatives=2, k=1)),
    "all": (PartitionedLinks, clock, LinkSettings(**LINK | {"pool": "C16"}, candidates=20, self_answers=False)),
    "baseline": (PartitionedLinks, clock, LinkSettings(**LINK | {"pool": "E16"}, model="complex")),
    "softmax": (PartitionedRanking, shelves_of_books, RankSettings(**RANK, candidates=16)),
    "gated hinge": (PartitionedRanking, shelves_of_books, RankSettings(**RANK, k=1, loss="hinge")),
}


@pytest.mark.parametrize(("parts", "workers"), [(2, 1), (4, 1), (4, 2), (12, 2), (12, 3), (16, 8)])
def test_partitions_meet_once_and_no_two_workers_hold_the_same(parts, workers):
    within, between = rounds_within(parts, workers), rounds_between(parts, workers)
    assert sorted(map(tuple, np.sort(within.reshape(-1, 2)))) == list(combinations(range(parts), 2))
    assert np.diff(np.sort(within.reshape(-1, 2 * workers))).all()
    assert sorted(map(tuple, between.reshape(-1, 2))) == list(product(range(parts), repeat=2))
    assert (between.shape[1], np.diff(np.sort(between, 1), axis=1).all()) == (workers, True)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 60), st.integers(1, 3), st.integers(1, 2), st.booleans())
def test_every_row_falls_into_one_bucket_that_holds_its_ends(ids, workers, each, one_table):
    parts, rng = 2 * workers * each, np.random.default_rng(ids)
    rows, first = rng.integers(ids, size=(200, 2)), Deal.drawn(rng.permutation(ids), parts, rng)
    last = first if one_table else Deal.drawn(np.arange(ids), parts, rng)
    rounds = (rounds_within if one_table else rounds_between)(parts, workers)
    assert np.ptp(np.bincount(first.labels, minlength=parts)) <= 1
    met = []
    for worker in range(workers):
        found = buckets(rows, (first, last), rounds, worker, np.random.default_rng(0))
        for pair, (bucket, numbers) in zip(rounds[:, worker], found, strict=True):
            np.testing.assert_array_equal(bucket, rows[numbers])
            ends = np.stack([first.labels[rows[numbers, 0]], last.labels[rows[numbers, 1]]], 1)
            assert np.isin(ends, pair).all() if one_table else (ends == pair).all()
            met += list(numbers)
    assert sorted(met) == list(range(200))


def round_trip(distributed, rows):
    """Each row holds its code, and gains one at every visit."""
    team, rng = WorkerGroup(distributed), np.random.default_rng(0)
    count, tables = 4 * team.size, {"x": np.arange(rows, dtype=np.float32)[:, None, None].repeat(3, 2)}
    parts = Parts(rows, tables, team)
    parts.resting["x"].write(0, parts.scatter("x", tables["x"] if team.me == 0 else None))
    parts.deal(deal := Deal.drawn(rng.permutation(rows), count, rng))
    for wanted in np.concatenate([rng.permutation(count), rng.permutation(count)]).reshape(-1, team.size):
        room, members = {"x": np.zeros((rows, 1, 3), np.float32)}, deal.members(wanted[team.me])
        parts.fetch(wanted, room)
        assert set((room["x"][: len(members)] - members[:, None, None]).ravel()) <= {0, 1}
        parts.put(wanted, {"x": room["x"] + 1})
    parts.collect()
    np.testing.assert_array_equal(parts.whole("x", rows + 1, -1), [*tables["x"] + 2, [[-1] * 3]])


@pytest.mark.parametrize("rows", [1, 5, 103])
def test_rows_come_home_changed_once_for_each_visit(rows, monkeypatch):
    monkeypatch.setattr(mapped, "PIECE_BYTES", 100)
    round_trip(False, rows)


@pytest.mark.parametrize("case", ["sampled", "softmax"])
def test_an_epoch_trains_on_each_row_once_under_its_own_codes(case):
    kind, make, values = CASES[case]
    training, met = kind(data := make(), values.model_copy(update={"epochs": 1}), 4), Counter()
    offer = training._offer

    def watched(bucket, numbers, members):
        codes = [
            np.resize(each, -(-len(side.seen) // 4)) for each, side in zip(members, training._sides * 2, strict=False)
        ]
        first, last = [np.concatenate(codes)] * 2 if case == "sampled" else codes
        met.update(zip(first[bucket[:, 0]], last[bucket[:, -1]], strict=True))
        offer(bucket, numbers, members)

    training._offer = watched
    training.fit()
    assert met == Counter(zip(data.train[:, 0], data.train[:, -1], strict=True))


@pytest.mark.parametrize("case", ["sampled", "softmax"])
def test_no_update_is_lost_while_partitions_stay_or_are_fetched_ahead(case):
    counted_visits(case, 6, False)


def counted_visits(case, partitions, distributed):
    """In place of training, each round adds one to the rows that it holds."""
    kind, make, values = CASES[case]
    training = kind(make(), values.model_copy(update={"epochs": 1}), partitions, distributed=distributed)
    before, names = training.model().arrays(), [side.names[0] for side in training._sides]
    training._train_round = lambda *_: len([getattr(training._model, name).data.add_(1) for name in names])
    after = training.fit().arrays()
    for name in names:
        np.testing.assert_allclose((after[name] - before[name])[:-2], partitions - (case == "sampled"), atol=1e-4)


def outcome(training):
    return {**training.fit().arrays(), "best": np.array([training.best.epoch, training.best.loss])}


def resumed(case, partitions, distributed=False):
    """A whole training's outcome, once it is known that stopping changes nothing."""
    kind, make, values = CASES[case]
    values = values.model_copy(update={"valid_every": 2})
    whole, *others = (kind(make(), values, partitions, distributed=distributed) for _ in range(3))
    states = [{name: np.array(each) for name, each in whole.state().items()} for _ in whole.epochs()]
    expected = outcome(whole)
    for training, state in zip(others, states, strict=False):
        training.restore(state)
        np.testing.assert_equal(outcome(training), expected)
    return expected


@pytest.mark.parametrize("case", CASES)
def test_a_resumed_training_ends_as_an_unbroken_one(case, monkeypatch):
    monkeypatch.setattr(mapped, "PIECE_BYTES", 2000)
    assert resumed(case, 4)["best"][0] >= 2


@pytest.mark.parametrize("case", ["sampled", "softmax", "gated hinge"])
def test_ids_that_only_held_out_rows_name_change_no_weight(case):
    kind, make, values = CASES[case]
    data = make()
    more = {"entities": 120} if case == "sampled" else {"users": 230, "items": 70}
    few, many = (kind(each, values, 4).fit().arrays() for each in (data, replace(data, **more)))
    for name, rows in few.items():
        # The spectral start's products are longer, and so round differently.
        np.testing.assert_allclose(many[name][: len(rows)], rows, 0, 1e-4 * (case == "softmax"), err_msg=name)


def test_partitions_learn_a_planted_graph_and_rank_unseen_entities_last():
    graph, values = clock(), LinkSettings(**LINK | {"epochs": 40, "valid_every": 20})
    whole, training = LinkTraining(graph, values), PartitionedLinks(graph, values, 4)
    model = training.fit()
    assert (model.entities, model.parameter_count) == (graph.entities, whole.fit().parameter_count)
    assert training.best.valid["mrr"] > max(0.5, whole.best.valid["mrr"] - 0.15)
    again = LinkModel.from_arrays(model.arrays(), values)
    assert evaluate_links(again, graph.valid, graph.train).metrics == training.best.valid
    assert set(model.scores([3], [0])[0].argsort()[:2].tolist()) == {101, 102}


def test_partitions_learn_planted_tastes():
    data, values = shelves_of_books(), RankSettings(**RANK | {"epochs": 8})
    whole, training = RankTraining(data, values), PartitionedRanking(data, values, 3)
    whole.fit()
    assert evaluate_ranking(training.fit(), data.valid, data.train).metrics == training.best.valid
    assert training.best.valid["map"] > max(0.5, whole.best.valid["map"] - 0.05)


@pytest.mark.parametrize("case", ["sampled", "all", "baseline"])
def test_ranks_by_pieces_equal_those_of_the_whole_table(case, monkeypatch):
    graph = clock()
    model = LinkTraining(graph, CASES[case][2]).fit()
    asked = np.concatenate([graph.valid, [[5, 0, 5], [101, 1, 102]]])
    with torch.no_grad():
        # Ties.
        model.embeddings[50:60], model.biases[50:60] = model.embeddings[asked[0, 2]], model.biases[asked[0, 2]]
    whole = evaluate_links(model, asked, graph.train)
    monkeypatch.setattr(mapped, "LARGE_BYTES", 0)
    monkeypatch.setattr(mapped, "PIECE_BYTES", 64 * 16)
    pieces = evaluate_links(model, asked, graph.train, chunk=11)
    assert len(list(model.pieces())) == 7
    for end in ("tail_ranks", "head_ranks"):
        # The last triple's ends are unseen, and so within rounding of each other.
        np.testing.assert_array_equal(getattr(pieces, end)[:-1], getattr(whole, end)[:-1])
        assert getattr(pieces, end)[-1] >= 102


WORKERS = 3


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_workers_end_with_one_model_and_resume(tmp_path):
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "RES_OPTIONS": "attempts:0", "OMP_NUM_THREADS": "1"}
    workers = [subprocess.Popen([sys.executable, __file__, str(tmp_path), str(i)], env=env) for i in range(WORKERS)]
    try:
        assert [worker.wait(300) for worker in workers] == [0] * WORKERS
    finally:
        for worker in workers:
            worker.kill()
    first, *others = (dict(np.load(tmp_path / f"{i}.npz")) for i in range(WORKERS))
    for other in others:
        np.testing.assert_equal(other, first)
    assert first["learned"] > 0.5


def on_a_worker():
    for rows in (2, 103):
        round_trip(True, rows)
    counted_visits("sampled", 12, True)
    # With 6 partitions of users some are idle, and are fetched during a round.
    cases = {"sampled": 6, "gated hinge": 6}
    found = {f"{case}.{k}": v for case, count in cases.items() for k, v in resumed(case, count, True).items()}
    training = PartitionedRanking(shelves_of_books(), RankSettings(**RANK | {"epochs": 6}), 3, distributed=True)
    training.fit()
    return found | {"learned": training.best.valid["map"]}


if __name__ == "__main__":
    _, folder, rank = sys.argv
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=int(rank), world_size=WORKERS)
    np.savez(f"{folder}/{rank}.npz", **on_a_worker())
    dist.destroy_process_group()
