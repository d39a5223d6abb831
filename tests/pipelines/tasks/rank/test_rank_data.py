import numpy as np
import optuna
import pytest

import pipelines
from pipelines import UserError
from pipelines.base import storage
from pipelines.tasks.rank import TASK
from pipelines.tasks.rank.data import code_interactions, open_splits


def splits_of(path, **values):
    settings = TASK.settings(**values)
    data, _ = code_interactions(open_splits(storage.locate(path), settings), settings, on_ray=False)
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


def test_ratings_below_the_threshold_go_with_their_users_and_items(file):
    data = file("1::a::5::9\n1::b::3::9\n2::b::3.5::9\n3::c::4::9\n")
    assert splits_of(data, min_rating=4)["train"] == [("1", "a"), ("3", "c")]
    counts = pipelines.inspect("rank", data, settings={"min_rating": 4}).counts
    assert (counts["users"], counts["items"]) == (2, 2)
    with pytest.raises(UserError, match="set min_rating to 5 or less"):
        splits_of(data, min_rating=6)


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
        ({}, {"pool", "k", "curvature", "loss", "lr", "radius"}),
        ({"model": "paper", "k": 2}, {"pool", "curvature", "lr", "reg"}),
        ({"similarity": "dot", "loss": "hinge"}, {"pool", "k", "lr", "radius"}),
        ({"pool": "E8", "k": 1, "radius": 0}, {"loss", "lr", "reg"}),
        ({"model": "ease"}, {"reg"}),
        ({"model": "popularity"}, set()),
    ],
)
def test_the_default_space_holds_only_what_the_model_reads(fixed, varied):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    drawn = [TASK.suggest(study.ask(), fixed, None) for _ in range(20)]
    assert set().union(*drawn) == varied
    for values in drawn:
        TASK.settings(**values, **fixed)


@pytest.mark.parametrize(("name", "counts"), [("ml-100k", (943, 1_682, 100_000)), ("ml-1m", (6_040, 3_706, 1_000_209))])
def test_movielens_has_its_published_counts(data_dir, name, counts):
    assert tuple(pipelines.inspect("rank", data_dir / name).counts.values())[:3] == counts
