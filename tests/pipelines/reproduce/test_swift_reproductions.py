import numpy as np
import pandas as pd
import pytest

import swift
from pipelines.reproduce import reproduce, swift_bbc, swift_eicu, swift_folds, swift_noise
from pipelines.reproduce.swift_bbc import draws
from pipelines.reproduce.swift_folds import BINARISED, FLAT, NAMES, RAW, Experiment, Fold, Folds, candidates, cells
from pipelines.reproduce.swift_noise import with_noise
from tests.swift.planted import planted, to_dense


def test_every_entrant_has_the_same_number_of_distinct_candidates():
    assert set(NAMES) == set(swift.MODELS)
    assert {len({repr(candidate) for candidate in candidates(name)}) for name in [*NAMES, BINARISED, FLAT, RAW]} == {12}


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


@pytest.fixture
def reproduced(ray_instance, tmp_path, monkeypatch):
    """Runs a reproduction on the data in `tmp_path`, with two folds, one rank and two short candidates a model."""
    monkeypatch.setenv("GEOSWIFT_DATA", str(tmp_path))
    monkeypatch.setattr(
        swift_folds, "candidates", lambda entrant: candidates(entrant)[4 * (entrant in (FLAT, RAW)) :][:2]
    )
    for name, value in {"PER_CLASS": 8, "WORDS": 12, "FOLDS": 2, "DRAWS": 1, "RANKS": (3,)}.items():
        monkeypatch.setattr(swift_bbc, name, value)
    monkeypatch.setattr(swift_bbc, "PUBLISHED", {"swift": (0.5,)})
    for name, value in {"FOLDS": 2, "INNER_FOLDS": 2, "RANKS": (2,)}.items():
        monkeypatch.setattr(swift_eicu, name, value)

    def table(name):
        reproduce(name, out=tmp_path / "out")
        return pd.read_parquet(tmp_path / "out" / "table.parquet").set_index("model")

    return table


@pytest.fixture
def articles(tmp_path):
    """Each class has words of its own."""
    random = np.random.default_rng(0)
    for label, text in {"sport": "goal match coach team league cup", "tech": "chip phone robot code data web"}.items():
        (tmp_path / "bbc" / label).mkdir(parents=True)
        for number in range(16):
            sentences = (" ".join(random.choice(text.split(), 3)) + "." for _ in range(5))
            (tmp_path / "bbc" / label / f"{number}.txt").write_text(" ".join(sentences))


@pytest.mark.usefixtures("articles")
def test_the_bbc_table_is_made_from_tiny_data(reproduced):
    table = reproduced("swift-bbc")
    measured = table.query("source == 'measured'")
    assert list(measured.index) == [*NAMES.values(), "Logistic regression on TF-IDF"]
    assert measured["R=3"]["SWIFT"] == 1
    assert dict(table.query("source == 'paper'")["R=3"]) == {"SWIFT": 0.5}


@pytest.mark.usefixtures("articles")
def test_the_noise_table_is_made_from_tiny_data(reproduced, monkeypatch):
    monkeypatch.setattr(swift_noise, "RANK", 3)
    monkeypatch.setattr(swift_noise, "SHARES", (0.0, 0.3))
    table = reproduced("swift-noise")
    assert list(table.columns) == ["0% noise", "0% noise_std", "30% noise", "30% noise_std"]
    assert (len(table), table["0% noise"]["SWIFT"], table.isna().sum().sum()) == (len(NAMES) + 2, 1, 0)


def test_the_eicu_table_is_made_from_tiny_data(reproduced, tmp_path):
    """Every fourth patient has heart failure, and drugs of their own."""
    stays = pd.DataFrame({"patientunitstayid": np.repeat(np.arange(48), 3)})
    is_case, draw = stays.patientunitstayid % 4 == 0, np.random.default_rng(0).integers(4, size=(2, len(stays)))
    tables = {
        "patient": stays.assign(uniquepid="p" + stays.patientunitstayid.astype(str)).drop_duplicates(),
        "diagnosis": pd.concat([stays.assign(icd9code=100 + draw[0]), stays[is_case].assign(icd9code=428)]),
        "medication": stays.assign(drugname="drug" + (draw[1] + 4 * is_case).astype(str)),
    }
    (tmp_path / "eicu-demo").mkdir()
    for name, rows in tables.items():
        rows.to_csv(tmp_path / "eicu-demo" / f"{name}.csv", index=False)
    scores = reproduced("swift-eicu")["R=2"]
    assert (len(scores), scores["Base rate"]) == (len(NAMES) + 4, 0.25)
    assert min(scores["SWIFT"], scores["Logistic regression on counts"]) > 0.9
