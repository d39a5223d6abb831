import numpy as np
import pytest
import torch

from geoselect import (
    InputError,
    Interactions,
    RankJury,
    RankSettings,
    RankTraining,
    evaluate_ranking,
    explain_items,
    fit_rank_jury,
    train_rank_jury,
)
from geoselect.retrieval import fitting, reranker


def small(**more):
    return RankSettings(**{"model": "jury", "experts": "neighbours+popularity", "shortlist": 20, "cutoff": 5, **more})


@pytest.fixture(scope="module", autouse=True)
def brief_judges():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reranker, "_LEAST_STEPS", 60)
        patch.setattr(reranker, "_EPOCHS", 4)
        yield


def series():
    """Each user watches 8 episodes in a row of a ring of 60: 6 for training, 1 for validation and 1 for the test.

    Without times, the episode before a user's first is as likely as the one after their last.
    """
    starts = np.random.default_rng(0).integers(60, size=240)
    pairs = np.array([[(user, (start + step) % 60) for step in range(8)] for user, start in enumerate(starts)])
    return Interactions(240, 61, pairs[:, :6].reshape(-1, 2), pairs[:, 6], times=np.tile(np.arange(6), 240)), pairs[
        :, 7
    ]


@pytest.fixture(scope="module")
def jury():
    with pytest.MonkeyPatch.context() as patch:
        # The features then come in three shards.
        patch.setattr(fitting, "_SHARD_CANDIDATES", 20 * 100)
        return train_rank_jury(series()[0], small())


def test_times_tell_what_comes_next(jury):
    own, experts = jury.validation()
    blind = train_rank_jury(series()[0], small(evidence="counts+neighbours")).validation()[0]
    assert own.metrics["map"] > 0.92
    assert max(each.metrics["map"] for each in (blind, *experts)) < 0.85


def test_the_recorded_validation_is_the_evaluators(jury):
    data, (own, experts) = jury.data, jury.validation()
    for recorded, expert in zip(experts, jury.experts, strict=True):
        assert recorded.metrics == evaluate_ranking(expert, data.valid, data.train, cutoff=5).metrics
    assert own.metrics == pytest.approx(evaluate_ranking(jury, data.valid, data.train, cutoff=5).metrics, abs=0.03)


def test_on_random_pairs_the_jury_is_at_chance():
    rng = np.random.default_rng(0)
    pairs = np.array([[(user, item) for item in rng.permutation(100)[:12]] for user in range(300)])
    train, valid, test = (part.reshape(-1, 2) for part in np.split(pairs, [8, 10], 1))
    jury = train_rank_jury(Interactions(300, 100, train, valid, times=rng.random(len(train))), small())
    for found in (jury._findings["ranks"][-1], evaluate_ranking(jury, test, train).ranks):
        assert (found <= 10).mean() == pytest.approx(10 / 92, abs=0.04)


def test_scores_depend_on_the_user_alone_and_come_back_from_arrays(jury):
    scores = jury.scores(range(240))
    again = RankJury.from_arrays(jury.arrays(), jury.settings)
    torch.testing.assert_close(again.scores([7, 3]), scores[[7, 3]], atol=1e-3, rtol=1e-3)
    assert again.validation()[0].metrics == jury.validation()[0].metrics
    assert (scores.argmin(1) == 60).all(), "an item that training never saw comes last"


def test_probabilities_add_up_to_the_held_out_pairs(jury):
    chances = jury.probabilities(jury.scores(range(240)))
    assert (chances[tuple(jury.data.train.T)] > 0.999).all()
    chances[tuple(jury.data.train.T)] = 0
    assert chances.sum() == pytest.approx(240, rel=0.15)
    share, said, true = jury.reliability.T
    assert share @ np.abs(said - true) < 0.02


def test_a_reason_names_the_users_own_items_with_their_true_counts(jury):
    (user, item), train = jury.data.valid[0], jury.data.train
    latest, x = (item - 1) % 60, np.zeros((240, 61), int)
    x[tuple(train.T)] = 1
    new, held = explain_items(jury, [user, user], [item, latest], lambda code: f"e{code}")
    assert new.startswith(
        f"Often taken after e{latest} ({x[:, latest] @ x[:, item]} times); "
        f"Because of e{latest} (recent; {x[:, latest] @ x[:, item]} of its {x[:, latest].sum()} users"
    )
    assert "; neighbours ranks it number " in new
    assert held == "Training holds this pair."


def test_a_refitted_jury_goes_on_from_the_newest_pairs(jury):
    data, test = series()
    both = np.concatenate([data.train, data.valid])
    more = Interactions(240, 61, both, [], times=np.append(data.times, np.full(240, 6)))
    refitted = jury.refitted(more, [RankTraining(more, expert.settings).fit() for expert in jury.experts])
    before, after = (evaluate_ranking(each, test, both).metrics["map"] for each in (jury, refitted))
    assert after > max(0.85, before + 0.05)
    assert refitted.validation()[0].metrics == jury.validation()[0].metrics


@pytest.mark.parametrize("users", [0, 10])
def test_with_too_little_validation_data_the_jury_is_its_best_expert(users):
    data = series()[0]
    jury = train_rank_jury(
        Interactions(240, 61, data.train, data.valid[:users]), small(experts="popularity+neighbours")
    )
    name = "neighbours" if users else "popularity"
    assert jury.note == f"The judge had too little validation data, so the jury ranks as {name} does."
    torch.testing.assert_close(jury.scores([1]), jury.experts[bool(users)].scores([1]))
    assert np.isnan(jury.probabilities([0.0])).all()


def test_a_judge_that_does_not_beat_a_perfect_expert_steps_down():
    pairs = np.array([[(user, user % 6 * 5 + (user // 6 + step) % 5) for step in range(5)] for user in range(60)])
    jury = train_rank_jury(Interactions(61, 30, pairs[:, :4].reshape(-1, 2), pairs[:, 4]), small(experts="neighbours"))
    assert jury.note.startswith("The judge did not beat the best expert")


def test_users_with_no_item_or_every_item_get_scores(jury):
    pairs = np.vstack([jury.data.train[jury.data.train[:, 0] > 1], [(1, item) for item in range(60)]])
    odd = Interactions(240, 61, pairs, [], times=np.arange(len(pairs)))
    refitted = jury.refitted(odd, [RankTraining(odd, expert.settings).fit() for expert in jury.experts])
    assert refitted.scores([0, 1]).isfinite().all()


def test_a_value_that_is_set_reaches_the_experts_though_it_is_the_plain_default():
    data = series()[0]
    data, common = (
        Interactions(240, 61, data.train, []),
        {"experts": "geoselect+sparse_ease", "pool": "P4", "epochs": 1},
    )
    each = small(**common, smoothing=0), small(**common), RankSettings(**small(**common).model_dump())
    assert [train_rank_jury(data, settings).experts[0].settings.smoothing for settings in each] == [0, 2, 2]


def test_what_cannot_work_is_refused(jury):
    with pytest.raises(InputError, match="single models"):
        fit_rank_jury(jury.data, [jury])
    with pytest.raises(InputError, match="train_rank_jury"):
        RankTraining(jury.data, jury.settings)
    with pytest.raises(ValueError, match="set shortlist=200"):
        RankSettings(model="jury", cutoff=200)
    with pytest.raises(ValueError, match="join some of"):
        RankSettings(experts="complex")
