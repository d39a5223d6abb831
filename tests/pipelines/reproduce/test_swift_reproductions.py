import numpy as np
import pandas as pd
import pytest

import swift
from pipelines.reproduce import swift_folds
from pipelines.reproduce.swift_bbc import draws
from pipelines.reproduce.swift_folds import BINARISED, FLAT, NAMES, Experiment, Fold, Folds, candidates, cells
from pipelines.reproduce.swift_noise import with_noise
from tests.swift.planted import planted, to_dense


def test_every_entrant_has_the_same_number_of_distinct_candidates():
    assert set(NAMES) == set(swift.MODELS)
    assert {len({repr(candidate) for candidate in candidates(name)}) for name in [*NAMES, BINARISED, FLAT]} == {12}


def test_reported_draws_share_no_article_with_each_other_or_with_tuning():
    classes = np.repeat(np.arange(5), [347, 503, 503, 403, 369])
    tuning, reported = draws(classes, 2)
    assert all(np.bincount(classes[np.unique(draw)]).tolist() == [80] * 5 for draw in (*tuning, *reported))
    assert len(np.unique(reported)) == 1200
    assert not np.isin(tuning, reported).any()


def test_noise_fills_only_zero_cells():
    tensor = planted((12, 9, 9), 3, mass=400)[1]
    clean, noisy = to_dense(tensor), to_dense(with_noise(tensor, 0.3, seed=0))
    np.testing.assert_array_equal(noisy[clean > 0], clean[clean > 0])
    assert np.count_nonzero(noisy[clean == 0]) == round(0.3 * tensor.nnz)
    assert noisy.max() == clean.max()


@pytest.mark.usefixtures("ray_instance")
def test_a_study_scores_the_settings_that_it_chose_and_resumes(tmp_path, monkeypatch):
    def fold(seed, classes):
        tensor = planted((60, 12, 12), 3, seed, mass=2000)[1]
        return Fold(tensor, 30, classes, to_dense(tensor).sum(axis=2))

    true, shuffled = np.arange(60) % 3, np.random.default_rng(0).permutation(60) % 3
    experiments = [Experiment("planted", [fold(0, true)], [fold(1, true), fold(2, shuffled)], rank=3)]
    bench = Folds(str(tmp_path), experiments, ["swift", BINARISED, FLAT], "accuracy", gpu=False)
    rows = bench.rows()
    scores = pd.read_parquet(tmp_path / "folds.parquet").groupby("fold").accuracy
    assert scores.min()[0] > 0.9
    assert scores.max()[1] < 0.6
    assert cells(rows, "swift", "accuracy")["R=3_std"] > 0.2
    monkeypatch.setattr(swift_folds, "score", lambda *arguments: 1 / 0)
    assert bench.rows() == rows


def test_another_version_does_not_reuse_scores(monkeypatch):
    job = Fold(planted((6, 5, 5), 3, mass=100)[1], 3, np.arange(6) % 3, np.zeros((6, 1))), 3, {}, "accuracy"
    before = swift_folds._digest(*job)
    assert swift_folds._digest(*job) == before
    monkeypatch.setattr(swift_folds, "own_version", lambda: "99")
    assert swift_folds._digest(*job) != before


@pytest.mark.parametrize(("possible", "error"), [([], "leave out --gpu"), ([{"CPU": 4, "GPU": 1}], "admitted")])
def test_gpus_that_the_autoscaler_can_start_are_admitted(monkeypatch, possible, error):
    def admitted(*arguments, **options):
        raise ValueError("admitted")

    monkeypatch.setattr(swift_folds, "live_nodes", lambda: [{"CPU": 2}])
    monkeypatch.setattr(swift_folds, "possible_nodes", lambda demand: possible)
    monkeypatch.setattr(swift_folds, "run_study", admitted)
    with pytest.raises(ValueError, match=error):
        Folds("unused", [], [FLAT], "accuracy", gpu=True).rows()
