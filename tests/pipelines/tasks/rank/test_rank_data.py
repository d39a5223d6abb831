import numpy as np
import optuna
import pytest

import pipelines
from pipelines import UserError
from pipelines.base import storage
from pipelines.tasks.contract import Summary
from pipelines.tasks.rank import TASK
from pipelines.tasks.rank.data import code_interactions, interactions
from pipelines.tasks.rank.reading import open_splits
from pipelines.tasks.retrieval.coded import Coded


def splits_of(path, **values):
    settings = TASK.settings(**values)
    data, _ = code_interactions(open_splits(storage.locate(path), settings), settings)
    users, items = (data.ids[name].to_pylist() for name in ("users", "items"))
    return {split: [(users[u], items[i]) for u, i in rows] for split, rows in data.splits.items()}


@pytest.fixture
def file(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_text(content)
        return tmp_path / name

    return write


def test_r2_codes_that_look_like_one_number_are_four_items(file):
    assert pipelines.inspect("rank", file("patient,code\np1,0420\np2,420\np3,42.0\np4,42")).counts["items"] == 4


def test_u3_repeated_pairs_merge_before_the_split(file):
    data = file("user,item,t\nu,A,1\nu,B,2\nu,C,3\nu,A,4")
    assert splits_of(data, split="time") == {"train": [("u", "A"), ("u", "B")], "valid": [], "test": [("u", "C")]}
    for seed in range(8):
        splits = splits_of(data, split_seed=seed)
        assert sorted(splits["train"] + splits["test"]) == [("u", "A"), ("u", "B"), ("u", "C")]
    summary = pipelines.inspect("rank", data)
    assert (summary.counts["interactions"], summary.counts["duplicates"]) == (3, 1)


def test_each_user_is_split_70_10_20_whatever_the_order_of_rows(file):
    lengths = {"one": 1, "two": 2, "ten": 10, "many": 25}
    rows = [f"{user},i{item}\n" for user, length in lengths.items() for item in range(length)]
    splits = splits_of(file("".join(rows)))
    counts = {user: [sum(u == user for u, _ in pairs) for pairs in splits.values()] for user in lengths}
    assert counts == {"one": [1, 0, 0], "two": [2, 0, 0], "ten": [7, 1, 2], "many": [17, 3, 5]}
    assert splits_of(file("".join(np.random.default_rng(0).permutation(rows)))) == splits
    assert splits_of(file("".join(rows)), split_seed=1) != splits


def test_a_split_by_time_follows_dates_not_their_spelling(file):
    dates = [f"{28 - month}/{month}/2024" for month in range(1, 11)]
    rows = "".join(f"u;m{month};{date}\n" for month, date in enumerate(dates, 1))
    splits = splits_of(file("Customer;Product;Date\n" + rows), split="time")
    assert (splits["valid"], splits["test"]) == ([("u", "m8")], [("u", "m10"), ("u", "m9")])
    with pytest.raises(UserError, match=r"no 'time' column .* set time_column"):
        splits_of(file("user,item\nu,a"), split="time")


def test_a_split_at_one_moment_trains_on_nothing_later_and_keeps_equal_times_together(file):
    times = [1, 2, 3, 4, 5, 6, 7, 8, 9, 9]
    rows = "".join(f"{'early' if time < 7 else 'late'},i{item},{time}\n" for item, time in enumerate(times))
    splits = splits_of(file("user,item,time\n" + rows), split="moment")
    assert (splits["valid"], splits["test"]) == ([("late", "i7")], [("late", "i8"), ("late", "i9")])
    assert len(splits_of(file("user,item,time\n" + rows), split="moment", test_share=0.12)["test"]) == 2
    with pytest.raises(UserError, match="All pairs have one time"):
        splits_of(file("user,item,time\nu,a,1\nu,b,1"), split="moment")


@pytest.mark.parametrize(("weighting", "wanted"), [("linear", [5, 1]), ("log", np.log([6, 2]))])
def test_strengths_and_times_follow_their_pairs_into_the_prepared_data(file, tmp_path, weighting, wanted):
    data = file("user,item,plays,t\nu,c,7,9\nu,b,1,2\nu,a,2,4\nu,a,3,3\nu,returned,-1,1")
    settings = TASK.settings(weighting=weighting, split="time")
    summary = TASK.prepare(storage.locate(data), settings, storage.locate(tmp_path / "out"))
    pairs = interactions(Coded.read(storage.locate(tmp_path / "out"), TASK.schema))
    assert (pairs.weights, pairs.times.tolist()) == (pytest.approx(wanted), [3, 2])
    assert any("1 row at or below it as dislikes" in note for note in summary.notes)
    with pytest.raises(UserError, match="set rating_column"):
        splits_of(file("user,item\nu,a"), weighting=weighting)


@pytest.mark.parametrize(
    ("values", "cure"),
    [
        ({"model": "filter", "components": 512}, "fewer components"),
        ({"model": "sparse_ease", "neighbours": 500}, "fewer neighbours"),
        ({"smoothing": 2}, "smoothing=0"),
        ({"pool": "P180", "refit": "all"}, "smaller pool"),
    ],
)
def test_what_cannot_fit_is_refused_though_a_million_items_can(monkeypatch, values, cure):
    monkeypatch.setattr("pipelines.tasks.retrieval.schemes.machine_memory", lambda: 8 * 10**9)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    large = Summary({"users": 10**6, "items": 10**6, "train": 10**7})
    TASK.check(TASK.settings(model=values.get("model", "geoselect")), large)
    with pytest.raises(UserError, match=cure):
        TASK.check(TASK.settings(**values), large)


def test_ratings_below_the_threshold_go_with_their_users_and_items(file):
    data = file("1::a::5::9\n1::b::3::9\n2::b::3.5::9\n3::c::4::9\n")
    assert splits_of(data, min_rating=4)["train"] == [("1", "a"), ("3", "c")]
    counts = pipelines.inspect("rank", data, settings={"min_rating": 4}).counts
    assert (counts["users"], counts["items"]) == (2, 2)
    with pytest.raises(UserError, match="set min_rating to 5 or less"):
        splits_of(data, min_rating=6)


def test_movielens_likes_are_four_and_five_stars(data_dir):
    assert pipelines.inspect("rank", data_dir / "ml-100k").counts["interactions"] == 55_375


def test_lists_without_a_valid_file_give_an_eighth_of_train_and_lose_their_leaks(file, tmp_path):
    file("1 " + " ".join(f"i{item}" for item in range(16)) + "\n2 i0\n", "train.txt")
    file("1 x y\n2 i0 i1\n", "test.txt")
    splits = splits_of(tmp_path)
    assert (len(splits["train"]), len(splits["valid"])) == (15, 2)
    assert splits["test"] == [("1", "x"), ("1", "y"), ("2", "i1")]
    assert pipelines.inspect("rank", tmp_path).warnings[0].startswith("1 test pair is also in train")


@pytest.mark.parametrize(
    ("fixed", "varied"),
    [
        ({}, {"pool", "k", "curvature", "loss", "lr", "radius", "smoothing", "batch_size", "lr_decay", "epochs"}),
        ({"model": "paper", "k": 2}, {"pool", "curvature", "loss", "lr", "reg"}),
        ({"similarity": "dot", "loss": "hinge"}, {"pool", "k", "lr", "radius"}),
        ({"pool": "E8", "k": 1, "radius": 0}, {"loss", "lr", "reg", "smoothing", "batch_size", "lr_decay", "epochs"}),
        ({"model": "ease"}, {"reg"}),
        ({"model": "filter"}, {"components", "low_pass", "damping"}),
        ({"model": "neighbours", "damping": 0.5}, {"neighbours"}),
        ({"model": "sparse_ease"}, {"neighbours", "reg", "damping"}),
        ({"model": "popularity"}, set()),
    ],
)
def test_the_default_space_holds_only_what_the_model_reads(fixed, varied):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    drawn = [
        TASK.suggest(study.ask(), fixed, Summary({"users": 900, "items": 1700, "train": 70_000})) for _ in range(20)
    ]
    assert set().union(*drawn) == varied
    for values in drawn:
        TASK.settings(**values, **fixed)


@pytest.mark.parametrize(("name", "counts"), [("ml-100k", (943, 1_682, 100_000)), ("ml-1m", (6_040, 3_706, 1_000_209))])
def test_movielens_has_its_published_counts(data_dir, name, counts):
    assert (
        tuple(pipelines.inspect("rank", data_dir / name, settings={"low_ratings": "like"}).counts.values())[:3]
        == counts
    )
