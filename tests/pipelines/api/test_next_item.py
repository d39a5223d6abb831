"""A log's order, times and repeats, from the file to the answers."""

import numpy as np
import pandas as pd
import pytest

import pipelines
from geoselect.retrieval import reranker
from pipelines import UserError
from pipelines.data import buckets
from pipelines.tasks.contract import Request
from pipelines.tasks.rank.data import interactions
from tests.pipelines.tasks.test_splits import RANK, Made

NAMES = np.random.default_rng(1).permutation(40)


def walks(users=200):
    """Each user takes 7 items in a row of a ring, two a day. The ids say nothing of that order."""
    starts = np.random.default_rng(0).integers(40, size=users)
    rows = [
        (f"u{user}", f"i{NAMES[(start + step) % 40]}", 1_700_000_000 + 86400 * (user % 9 + (step + user % 2) // 2))
        for step in range(7)
        for user, start in enumerate(starts)
    ]
    return pd.DataFrame(rows, columns=["user", "item", "time"])


def after(item, steps=1):
    return f"i{NAMES[(NAMES.tolist().index(int(item[1:])) + steps) % 40]}"


@pytest.mark.parametrize("columns", [["user", "item", "time"], ["user", "item"]])
@pytest.mark.parametrize("refit", [{}, {"refit": False}])
def test_the_last_event_is_tested_with_the_one_before_it_as_history(tmp_path, monkeypatch, columns, refit):
    monkeypatch.setattr(buckets, "PART_ROWS", 500)
    rows = pd.concat([walks(), pd.DataFrame({"user": ["one", "two", "two"], "item": ["i1", "i2", "i3"], "time": 17e8})])
    made = Made(RANK, tmp_path, rows[columns], split="last", model="transitions", **refit)
    places = rows.merge(made.rows(), on=["user", "item"], how="left").groupby("user").place.agg(tuple)
    assert (places.pop("one"), places.pop("two"), set(places)) == ((0,), (0, 2), {(0, 0, 0, 0, 0, 1, 2)})
    test = made.training().test()
    assert test["hits_10"] == test["recall_10"] >= test["ndcg_10"] > 0.98
    assert (answers := made.answers()).evaluate("test").metrics == test
    assert [answers._before("test")._data.refitted, answers._data.refitted] == (
        [(), ()] if refit else [("valid",), ("valid", "test")]
    )
    more = pd.DataFrame({"user": "u0", "item": [after(rows.item[1200], 1), after(rows.item[1200], 2)], "time": 18e8})
    updated = made.updated(more[columns]).rows().query("user == 'u0'").set_index("item").place
    assert (updated[more.item].tolist(), updated.sum()) == ([1, 2], 3)


@pytest.mark.parametrize(("again", "setting", "kept"), [(3, "auto", False), (60, "auto", True), (60, False, False)])
def test_the_data_decides_whether_repeats_are_answers_and_the_run_says_so(tmp_path, again, setting, kept):
    rows = walks(60)
    repeats = rows[:again].assign(time=1_800_000_000)
    made = Made(RANK, tmp_path, pd.concat([rows, repeats, repeats]), split="last", model="popularity", repeats=setting)
    assert made.summary.counts["interactions"] == len(rows) + again * kept
    assert (f"(repeats={str(kept).lower()})" in " ".join(made.summary.notes)) == (setting == "auto")
    answers, request = made.answers(), Request(top=40)
    listed = answers.predict(answers.questions(request).rows, request).to_pandas()
    assert len(listed.merge(rows, on=["user", "item"])) == len(rows) * kept
    if kept:
        assert {row["group"]: row["count"] for row in answers.evaluate("test").breakdowns["timing"]} == {
            "taken before": 60
        }
        whole = made.updated(pd.concat([repeats, repeats[:5].assign(time=1_900_000_000)])).data
        assert len(interactions(whole).events.items) + 2 * 60 == len(rows) + 65


def test_a_model_of_order_is_refused_without_one(tmp_path):
    made = Made(RANK, tmp_path, walks()[["user", "item"]], model="sequence")
    with pytest.raises(UserError, match=r"give a column of times .* or set split=last"):
        RANK.check(made.settings, made.summary)
    assert [each["model"] for each in RANK.plan({"model": "jury"}, made.summary)][-2:] == ["sparse_ease", "jury"]


def test_a_jury_reads_order_by_itself_and_answers_a_visitor_by_their_session(in_process, tmp_path, monkeypatch):
    monkeypatch.setattr(reranker, "_LEAST_STEPS", 60)
    monkeypatch.setattr(reranker, "_EPOCHS", 4)
    settings = {"model": "jury", "split": "last", "shortlist": 16, "pool": "E8", "epochs": 2}
    with in_process():
        run = pipelines.train("rank", walks(), out=tmp_path / "run", settings=settings)
    assert {"transitions", "sequence"} < set(run.results().model)
    found = pipelines.evaluate(run)
    assert found.metrics["ndcg_10"] == pytest.approx(run.best()["test_ndcg_10"])
    assert found.metrics["ndcg_10"] > 0.98
    assert [row["count"] for row in found.breakdowns["timing"]] == [100, 100]
    model, session = pipelines.load(run), ["i3", after("i3"), after("i3", 2)]
    first = model.predict(given=session, top=1, explain=True)
    assert (first.user.tolist(), first.item.tolist()) == (["visitor"], [after("i3", 3)])
    assert first.why[0].startswith(f"Often taken after {session[-1]} (")
    assert model.predict(["ann"], given=[*session, first.item[0]], top=1).item[0] == after("i3", 4)
    assert model.predict(given=session[:1], top=1).item[0] == session[1]
    with pytest.raises(UserError, match="several users"):
        model.predict(["ann", "bob"], given=session)
    with in_process():
        later = pipelines.update(run, walks(201).query("user == 'u200'"), out=tmp_path / "later")
    assert pipelines.predict(later, given=session, top=1).item[0] == after("i3", 3)


@pytest.mark.parametrize(("values", "added"), [({"split": "last"}, 3), ({"weighting": "log"}, 2)])
def test_an_update_without_times_keeps_repeats_where_it_keeps_order(tmp_path, values, added):
    rows = walks(60)[["user", "item"]].assign(plays=2)
    made = Made(RANK, tmp_path, rows, model="popularity", repeats=True, **values)
    more = made.updated(pd.DataFrame({"user": "new", "item": ["i1", "i2", "i1"], "plays": 1}))
    assert more.summary.counts["interactions"] == len(rows) + added
