"""The models that read order, and the features of time."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from geoselect import (
    InputError,
    Interactions,
    RankJury,
    RankModel,
    RankSettings,
    RankTraining,
    evaluate_ranking,
    explain_items,
    train_rank_jury,
)
from geoselect.rank.events import Events
from geoselect.rank.newcomers import RankFoldIn
from geoselect.retrieval import reranker
from geoselect.retrieval.interfaces import Queries
from geoselect.retrieval.rank import timing
from geoselect.retrieval.rank.dataset import RankDataset

USERS, ITEMS = 300, 40
SEQUENCE = {"model": "sequence", "pool": "E16", "epochs": 6, "lr": 0.03, "dropout": 0.0}
EVERY = frozenset({"counts", "neighbours", "time"})


def walks(*, shuffled=False):
    """Each user has 7 items in a row of a ring, of which the last is held out. Shuffling keeps each user's set."""
    random = np.random.default_rng(0)
    items = (random.integers(ITEMS, size=(USERS, 1)) + np.arange(7)) % ITEMS
    items = random.permuted(items, axis=1) if shuffled else items
    pairs = np.stack(np.broadcast_arrays(np.arange(USERS)[:, None], items), -1)
    times = random.integers(1000, size=(USERS, 1)) + np.arange(6) * 10
    return Interactions(USERS, ITEMS, pairs[:, :6].reshape(-1, 2), pairs[:, 6], times=times.ravel())


def fitted(data, **given):
    return RankTraining(data, RankTraining.suited(data, **given)).fit()


def reciprocal_rank(model, data):
    return evaluate_ranking(model, data.valid, data.train, repeats=data.repeats).metrics["map"]


@pytest.mark.parametrize(
    "given",
    [
        {"model": "transitions"},
        SEQUENCE,
        SEQUENCE | {"similarity": "dot"},
        SEQUENCE | {"pool": "P8+D8", "candidates": 8},
    ],
)
def test_the_next_item_is_learned_and_a_new_event_moves_it_on(given):
    model = fitted(data := walks(), **given)
    assert reciprocal_rank(model, data) > 0.95
    stored = RankModel.from_arrays(model.arrays(), model.settings)
    torch.testing.assert_close(stored.scores(range(USERS)), model.scores(range(USERS)))
    fold_in = RankFoldIn(stored, data)
    torch.testing.assert_close(
        fold_in.model_for(fold_in.histories(np.array([7, 3]), data.train[:0])).scores([0, 1]), model.scores([7, 3])
    )
    later = fold_in.caught_up(Events.of(data.valid, data.events.latest + 10, USERS))
    following = np.stack([data.valid[:, 0], (data.valid[:, 1] + 1) % ITEMS], 1)
    assert evaluate_ranking(later, following, np.concatenate([data.train, data.valid])).metrics["map"] > 0.95


@pytest.mark.parametrize("given", [{"model": "transitions"}, SEQUENCE])
def test_the_gain_from_order_vanishes_when_each_users_events_are_shuffled(given):
    gains = [
        reciprocal_rank(fitted(data, **given), data) - reciprocal_rank(fitted(data, model="neighbours"), data)
        for data in (walks(), walks(shuffled=True))
    ]
    assert gains[0] > 0.15
    assert gains[1] < 0.03


def test_an_event_is_encoded_without_those_after_it_and_training_meets_every_transition():
    model = fitted(data := walks(), **SEQUENCE | {"epochs": 1, "history": 2, "layers": 2})
    runs = model.windows_of(data.events)
    trained = np.concatenate([np.arange(start, start + length) for start, length in runs])
    assert sorted(trained) == np.flatnonzero(data.events.ages > 0).tolist()
    windows, _ = model._windows(data.events, np.array([0, 6]), np.array([2, 1]))
    rows = torch.randn(3, 16)
    one, other = (
        model._encoded(torch.cat([rows[:1], middle, rows[2:]]), windows) for middle in (rows[1:2], -rows[1:2])
    )
    assert (one - other).abs().amax(1).gt(1e-6).tolist() == [False, True, False]


def test_equal_times_keep_the_order_of_the_rows_and_models_of_order_need_times():
    pairs = np.array([[1, 5], [0, 9], [0, 2], [0, 9], [0, 4]])
    data = Interactions(2, 10, pairs, (), times=np.array([1, 3, 3, 3, 2]))
    assert data.events.items.tolist() == [4, 9, 2, 5]
    assert Interactions(2, 10, pairs, (), times=np.zeros(5), repeats=True).events.items.tolist() == [9, 2, 9, 4, 5]
    with pytest.raises(InputError, match="reads the order of events: give times"):
        fitted(Interactions(2, 10, pairs, ()), model="transitions")


@pytest.mark.parametrize("seed", range(3))
def test_no_event_after_a_querys_moment_changes_its_features_of_time_and_neither_does_their_unit(seed):
    random = np.random.default_rng(seed)
    pairs, times = random.integers([30, 12], size=(400, 2)), random.integers(40, size=400).astype(float)
    kept = (pairs[:, 0] > 4) | (times <= 20)
    pairs, times, users = pairs[kept], times[kept], np.arange(5)
    queries, candidates = (users, np.zeros(5, int)), np.tile(np.arange(12), (5, 1))

    def features(pairs, times):
        dataset = RankDataset(Interactions(30, 12, pairs, (), times=times, repeats=True), EVERY)
        groups = [kind(dataset, ()) for kind in (timing.Pace, timing.Trends, timing.Repeats)]
        found = [column for group in groups for column in group.columns(Queries(*queries), candidates).values()]
        found += [group.score(Queries(*queries), candidates) for group in groups[1:]]
        found += [group.top(Queries(*queries), 24) for group in groups[1:]]
        return np.hstack(found)

    whole, is_past = features(pairs, times), times <= 20
    np.testing.assert_allclose(features(pairs[is_past], times[is_past]), whole)
    np.testing.assert_allclose(features(pairs, 1e9 + 86400 * times), whole)
    assert not np.allclose(features(pairs[times != 3], times[times != 3]), whole, equal_nan=True)


def test_a_jury_answers_with_a_users_own_items_where_users_come_back(monkeypatch):
    """Each user goes round three items of their own."""
    monkeypatch.setattr(reranker, "_LEAST_STEPS", 60)
    monkeypatch.setattr(reranker, "_EPOCHS", 4)
    own = np.random.default_rng(0).permuted(np.tile(np.arange(200), (USERS, 1)), axis=1)[:, np.arange(8) % 3]
    pairs = np.stack(np.broadcast_arrays(np.arange(USERS)[:, None], own), -1)
    data = Interactions(
        USERS, 200, pairs[:, :7].reshape(-1, 2), pairs[:, 7], times=np.tile(np.arange(7), USERS), repeats=True
    )
    jury = train_rank_jury(data, RankSettings(model="jury", experts="popularity", shortlist=16))
    assert jury.validation()[0].metrics["map"] > 0.95
    assert reciprocal_rank(RankJury.from_arrays(jury.arrays(), jury.settings), data) > 0.95
    assert explain_items(jury, [0], [own[0, 7]])[0].startswith("Taken 2 times before")
    assert reciprocal_rank(jury, replace(data, repeats=False)) == 0
