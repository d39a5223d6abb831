import math

import pytest

from pipelines.base.errors import UserError
from pipelines.engine.trials.pruning import Bars, rung_now
from pipelines.engine.trials.sampler import Sampler
from pipelines.runs.writer import TrialPlan


def line(trial):
    return {"x": trial.suggest_float("x", 0, 1)}


def play(sampler, count, score):
    plans = []
    for number in range(count):
        drawn = sampler.draw()
        plans.append(plan := TrialPlan(number, "search", drawn.settings, **drawn.stored()))
        sampler.started(plan, drawn)
        sampler.ended(plan, score(plan.settings), 1.0)
    return plans


def test_a_resumed_sampler_knows_what_the_earlier_trials_found():
    def score(settings):
        return -abs(settings["x"] - 0.8) if settings["x"] > 0.2 else -math.inf

    resumed = Sampler(line, seed=1, cost=False)
    for plan in play(Sampler(line, seed=0, cost=False), 30, score):
        resumed.ended(plan, score(plan.settings), 1.0)

    def miss(sampler):
        return sum(abs(plan.settings["x"] - 0.8) for plan in play(sampler, 10, score))

    assert miss(resumed) < miss(Sampler(line, seed=1, cost=False)) / 2


def test_illegal_draws_and_repeats_are_drawn_again():
    def suggest(trial):
        if (k := trial.suggest_int("k", 1, 8)) > 4:
            raise UserError("k is too large")
        return {"k": k}

    plans = play(Sampler(suggest, seed=0, cost=False), 6, lambda settings: 0.0)
    assert sorted(plan.settings["k"] for plan in plans[:4]) == [1, 2, 3, 4]


def test_a_borrowed_trial_outside_the_space_is_passed_over():
    sampler = Sampler(lambda t: line(t) | {"c": t.suggest_categorical("c", ["a"])}, seed=0, cost=False)
    for params in ({"x": 7.0, "c": "a"}, {"x": 0.5, "c": "b"}, {"x": 0.25, "c": "a"}):
        sampler.try_first(params)
    assert sampler.draw().settings == {"x": 0.25, "c": "a"}


@pytest.mark.parametrize(
    ("validated", "epochs", "expected"),
    [
        ([1, 2], 10, (2, 0.5)),
        ([1, 2, 3], 10, None),
        ([5, 10], 40, (8, 0.5)),
        ([37], 100, None),
        ([1, 2], 2, None),
        ([1, 2], 100, None),
    ],
)
def test_a_trial_is_judged_by_its_best_value_on_passing_a_power_of_two(validated, epochs, expected):
    curve = [(epoch, 0.5 if epoch == validated[0] else 0.1) for epoch in validated]
    assert rung_now(curve, validated[-1], epochs) == expected


def test_a_bar_is_the_median_of_at_least_four_rivals():
    bars = Bars()
    for value in (0.125, 0.25, 0.75):
        bars.add([(1, 0.0), (2, value), (3, 1.0), (4, 1.0)])
    assert bars.medians() == {}
    bars.add([(1, 0.0), (2, 1.0)])
    assert bars.medians() == {"2": 0.5}
