"""`given`: users, items and entities that training never saw, in planted groups."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pipelines
from geoselect.models.link_baselines import NAMES as BASELINES
from geoselect.rank.model import RankModel
from geoselect.registry import OWN, specs
from pipelines import UserError
from tests.pipelines.held_runs import HeldRun

GROUPS, ENDS = 4, ["head", "relation", "tail"]
SMALL = {"epochs": 8, "pool": "P8"}
RANKERS = {name: {"model": name} for name in specs("rank") if name not in ("popularity", "content", OWN)} | {
    "geoselect": SMALL,
    "gated": SMALL | {"pool": "P6+D6+E6", "k": 2, "lr": 0.1},
    "smoothed": SMALL | {"smoothing": 2},
    "paper": {"model": "paper", "pool": "P6+E6", "k": 1, "lr": 0.03, "batch_size": 256, "epochs": 8},
    "als": {"model": "als", "pool": "E4", "epochs": 4, "reg": 1},
    "filter": {"model": "filter", "components": 3},
    "jury": {"model": "jury", "shortlist": 80, "experts_": [{"model": "popularity"}, {"model": "als", "pool": "E1"}]},
}
LINKERS = {name: {"model": name, "pool": "E16", "lr": 0.05, "epochs": 6, "batch_size": 200} for name in BASELINES} | {
    "geoselect": {"pool": "P6+D6", "lr": 0.05, "epochs": 6},
    "gated": {"pool": "P4+C12+E4", "k": 2, "epochs": 6},
}


def held(task, rows, **values):
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(file := Path(folder, "data.csv"), index=False)
        return HeldRun(task, file, values.pop("experts_", ()), **values)


@functools.cache
def shop(name, **more):
    """Each of 240 users takes 12 of the 20 items of their group, one after another."""
    random = np.random.default_rng(0)
    rows = [
        (f"u{user}", f"{user % GROUPS}-{item}", 5, turn)
        for user in range(240)
        for turn, item in enumerate(random.choice(20, 12, replace=False))
    ]
    values = RANKERS.get(name, {"model": name}) | {"test_share": 0, "split": "time"} | more
    run = held("rank", pd.DataFrame(rows, columns=["user", "item", "rating", "time"]), **values)
    return pipelines.load(run), run


@functools.cache
def world(name):
    """People like things of their own group, and know people of it."""
    random = np.random.default_rng(0)
    rows = [(f"p{p}", "likes", f"t{p % GROUPS}-{t}") for p in range(80) for t in random.choice(8, 5, replace=False)]
    rows += [(f"p{p}", "knows", f"p{(p + GROUPS * step) % 80}") for p in range(80) for step in (1, 2, 3)]
    return pipelines.load(held("link", pd.DataFrame(rows, columns=ENDS), self_answers=False, **LINKERS[name]))


def likes(group, count=5):
    return [f"{group}-{item}" for item in range(count)]


@pytest.mark.parametrize("name", RANKERS)
def test_a_new_user_gets_their_groups_other_items_whoever_else_is_asked(name):
    model, given = shop(name)[0], {"ann": likes(1), "bo": likes(2), "cy": ["nothing known"]}
    found = model.predict([*given, "u0"], given=given, top=8).set_index("user")
    for user, group in (("ann", "1-"), ("bo", "2-")):
        assert found["item"][user].str.startswith(group).all()
        assert not set(found["item"][user]) & set(given[user])
    assert list(found.groupby("user").fallback.all()) == [False, False, True, False]
    for user, own in (("bo", {"bo": given["bo"]}), ("u0", None)):
        alone = model.predict([user], given=own, top=8)
        np.testing.assert_allclose(alone.score, found.score[user], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    "name", [name for name, spec in specs("rank").items() if spec.is_baseline and name != "transitions"]
)
def test_with_a_trained_users_items_a_new_one_gets_that_users_scores(name):
    model, run = shop(name)
    tables = run.model().tables
    pairs = pd.concat(tables[split].to_pandas() for split in ("train", "valid"))
    own = tables["items"].take(pairs.query("user == 0")["item"].to_numpy())["id"].to_pylist()
    found = model.predict(["new", tables["users"]["id"][0].as_py()], given={"new": own}, keep_known=True)
    np.testing.assert_allclose(found.score[:10], found.score[10:], rtol=1e-4)


@pytest.mark.parametrize("name", ["geoselect", "gated"])
def test_a_loaded_model_scores_as_the_library_does(name):
    model, run = shop(name)
    scores = RankModel.from_arrays(run.model().arrays, run.settings()).scores([0])[0]
    np.testing.assert_allclose(model.predict(["u0"], keep_known=True).score, scores.topk(10).values, rtol=1e-5)


@pytest.mark.parametrize("name", ["geoselect", "ease", "jury"])
def test_a_known_users_new_pairs_count_and_a_new_item_goes_to_its_users_group(name):
    model = shop(name, **{"refit": False} if name == "geoselect" else {})[0]
    before = model.predict(["u0"], top=30)
    after = model.predict(["u0"], given={"u0": likes(3, 15)}, top=30)
    assert set(after["item"][:13]) >= {f"3-{item}" for item in range(15, 20)}
    assert not set(after["item"]) & set(likes(3, 15))
    pd.testing.assert_frame_equal(model.predict(["u0"], top=30), before)
    found = model.predict(given=[(f"u{user}", "fresh") for user in range(1, 120, GROUPS)], top=9)
    assert set(found.user[found["item"] == "fresh"]) == {f"u{user}" for user in range(121, 240, GROUPS)}


def test_a_jury_explains_a_newcomers_items_by_the_given_ones():
    given = {"ann": likes(1, 2), "u1": ["fresh"], "u5": ["fresh"]}
    found = shop("jury")[0].predict(["ann", "u0"], given=given, explain=True, top=22).set_index("user")
    assert found.probability.notna().all()
    assert found.why["ann"].iloc[0].count("users have both") == 2
    assert "Because of 0-" in found.why["u0"].iloc[0]
    assert found.why[found["item"] == "fresh"].iloc[0].startswith("It is new, and shares its users with 1-")


def test_a_low_rating_is_known_and_is_no_like():
    given = pd.DataFrame({"user": "ann", "item": likes(1, 2) + likes(2, 9), "rating": [5] * 2 + [1] * 9})
    found = shop("ease", min_rating=4)[0].predict(["ann"], given=given, top=80)
    assert found["item"][:10].str.startswith("1-").all()
    assert len(found) == 80 - 11


@pytest.mark.parametrize("name", RANKERS)
def test_an_items_neighbours_are_of_its_group(name):
    if name == "jury":
        assert set(shop(name)[0].similar(top=1).columns) == {"id", "rank", "neighbour", "score"}
        with pytest.raises(UserError, match="model=popularity has no distance between items; train"):
            shop("popularity")[0].similar()
        return
    found = shop(name)[0].similar(top=3)
    assert len(found) == 3 * 80
    assert (found["id"].str[0] == found.neighbour.str[0]).mean() > 0.95


@pytest.mark.parametrize("name", LINKERS)
def test_a_new_entity_asks_and_answers_as_its_group_does(name):
    model = world(name)
    given = [("ann", "likes", f"t1-{t}") for t in range(4)] + [("ann", "knows", "p1"), ("p5", "knows", "ann")]
    given += [(f"p{p}", "likes", "toy") for p in range(2, 60, GROUPS)]
    found = model.predict([("ann", "likes", "?"), ("p62", "likes", "?"), ("p63", "likes", "?")], given=given, top=4)
    ann, near, far = (set(rows["tail"]) for _, rows in found.groupby("query"))
    assert ann == {f"t1-{t}" for t in range(4, 8)}
    assert "toy" in near - far
    assert model.similar(["t1-0"], top=3).neighbour.str.startswith("t1").all()
    with pytest.raises(UserError, match="'ann' is not in the graph"):
        model.predict([("ann", "likes", "?")])


def test_triples_beside_a_query_are_given_to_that_query_alone():
    rows = [(group, "ann", "likes", f"t{group}-{t}") for group in (0, 1) for t in range(4)]
    given = pd.DataFrame([*rows, (0, "bo", "likes", "t0-0")], columns=["query", *ENDS])
    queries = [("ann", "likes", "?")] * 2 + [("bo", "likes", "?"), ("ann", "?", "t0-5")]
    found = world("complex").predict(queries, given=given, top=200, skip_unknown=True).set_index("query")
    assert [set(found["tail"][query][:4].str[:2]) for query in found.index.unique()] == [{"t0"}, {"t1"}]
    assert "bo" in set(found["tail"][0]) - set(found["tail"][1])
    relations = world("complex").predict(queries[3:], given=given[:4][ENDS])
    assert list(relations.relation) == ["likes", "knows"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([("ann", "hates", "p1")], "the relation 'hates' is not in the graph"),
        ([("ann", "likes", "?")], "give whole triples"),
        (pd.DataFrame([(3, "ann", "knows", "p1")], columns=["query", *ENDS]), "the last query is 0"),
    ],
)
def test_bad_given_triples_are_refused(given, message):
    with pytest.raises(UserError, match=message):
        world("complex").predict([("p1", "likes", "?")], given=given)
