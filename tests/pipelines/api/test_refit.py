"""`refit` for both tasks, and a rank jury's run from end to end."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import pipelines
from geoselect.jury import judge
from pipelines import UserError
from pipelines.api.training import train_many
from pipelines.base import storage
from pipelines.reporting.tables import results_text
from pipelines.tasks.contract import Request, Trained, Worker
from pipelines.tasks.refitting import stages
from pipelines.tasks.registry import get_task

SMALL = {"link": {"pool": "E8", "lr": 0.05}, "rank": {"pool": "P8", "smoothing": 1}}
JURY = {"model": "jury", "experts": "geoselect+neighbours", "pool": "P8", "epochs": 2, "shortlist": 20}
SERIES = {"split": "time", "test_share": 0.1}


def started(name, file, **values):
    task = get_task(name)
    settings = task.settings(**{"epochs": 3, "valid_every": 1, **SMALL[name], **values})
    data, _ = task.code(task.open(storage.locate(file), settings), settings)
    return SimpleNamespace(training=task.start(data, settings, Worker()), data=data, settings=settings, task=task)


def finished(name, file, **values):
    found = started(name, file, **values)
    found.epochs = list(found.training.epochs())
    found.answers = found.task.answers(found.training.model(), found.settings)
    return found


@pytest.fixture(scope="module", params=SMALL)
def demo(request, tmp_path_factory):
    return request.param, get_task(request.param).demo(tmp_path_factory.mktemp("demo"))[0]


def test_a_refit_is_a_training_on_more_splits_and_no_split_measures_a_model_that_saw_it(demo, monkeypatch):
    plain, once, twice = (finished(*demo, refit=refit) for refit in (False, True, "all"))
    chosen = plain.training.best()
    assert [epoch.epoch for epoch in twice.epochs] == list(range(1, 4 + 2 * chosen.epoch))
    assert twice.training.best().valid == twice.answers.evaluate("valid").metrics == chosen.valid
    assert twice.training.test() == twice.answers.evaluate("test").metrics == once.training.test()
    assert once.training.test() != plain.training.test()

    data = plain.data
    monkeypatch.setitem(data.splits, "train", data.joined(["train", "valid", "test"]))
    monkeypatch.setitem(data.splits, "valid", data.splits["valid"][:0])
    vars(data).pop("trained")
    direct = plain.task.start(data, plain.settings.model_copy(update={"epochs": chosen.epoch}), Worker())
    list(direct.epochs())
    np.testing.assert_equal(stages(twice.training.model().arrays)[-1], direct.model().arrays)


@pytest.mark.parametrize("from_end", [1, 4, 6])
def test_a_training_resumed_during_a_refit_ends_like_an_unbroken_one(demo, from_end):
    whole, first, second = finished(*demo, refit="all"), *(started(*demo, refit="all").training for _ in range(2))
    done = [epoch.epoch for _, epoch in zip(whole.epochs[:-from_end], first.epochs(), strict=False)]
    second.restore(first.state())
    assert done + [epoch.epoch for epoch in second.epochs()] == [epoch.epoch for epoch in whole.epochs]
    assert (second.best().valid, second.test()) == (whole.training.best().valid, whole.training.test())
    np.testing.assert_equal(second.model().arrays, whole.training.model().arrays)


def test_a_refitted_single_link_model_still_scores_whole_triples(tmp_path):
    answers = finished("link", get_task("link").demo(tmp_path)[0], refit=True).answers
    request = Request(top=3)
    found = answers.discoveries([answers.follow(answers.leads(request).rows[:1], request)], request)
    assert len(found) == 3
    assert np.isfinite(found["score"]).all()


def test_refit_all_knows_the_users_and_pairs_of_a_test_file(tmp_path):
    (tmp_path / "train.csv").write_text("user,item\na,x\na,y\nb,x\nc,z\nd,z\ne,z")
    (tmp_path / "test.csv").write_text("user,item\nnew,x\nb,y")
    for refit, wanted in (("true", {"b": "y"}), ("all", {"b": "z", "new": "y"})):
        answers = finished("rank", tmp_path, model="neighbours", refit=refit).answers
        top = answers.predict(answers.questions(Request(top=1)).rows, Request(top=1)).to_pandas()
        assert dict(top[top.user.isin(["b", "new"])][["user", "item"]].values) == wanted


@pytest.fixture(scope="module")
def made(in_process, tmp_path_factory):
    """Each user watches 10 episodes in a row of a ring of 60."""
    starts, root = np.random.default_rng(0).integers(60, size=200), tmp_path_factory.mktemp("series")
    rows = [(f"u{user}", f"e{(start + t) % 60}", t) for user, start in enumerate(starts) for t in range(10)]
    pd.DataFrame(rows, columns=["user", "item", "time"]).to_csv(data := root / "series.csv", index=False)
    with in_process(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(judge, "_LEAST_STEPS", 60)
        patch.setattr(judge, "_EPOCHS", 4)
        jury = pipelines.train("rank", data, out=root / "jury", settings=JURY | SERIES | {"refit": "all", "cutoff": 5})
        single = train_many("rank", data, out=root / "single", grid=[SERIES | {"model": "neighbours"}])
        yield SimpleNamespace(jury=jury, single=single, root=root, data=data, starts=starts)


def test_a_refitted_jury_and_its_experts_say_so_and_evaluate_repeats_their_rows(made):
    *experts, jury = rows = made.jury.rows()
    assert [(row["model"], row["refit"]) for row in rows] == [(m, "all") for m in ("geoselect", "neighbours", "jury")]
    best = max(experts, key=lambda row: row["valid_map"])
    assert jury["test_map"] > best["test_map"] + 0.1
    for split in ("valid", "test"):
        found = pipelines.evaluate(made.jury, split=split)
        assert found.metrics == pytest.approx({name: jury[f"{split}_{name}"] for name in get_task("rank").metrics})
        assert found.breakdowns["best_single_model"][0]["map"] == pytest.approx(best[f"{split}_map"])


def test_the_served_jury_goes_on_from_each_users_newest_item_and_says_why(made):
    names = pd.DataFrame({"id": [f"e{n}" for n in range(60)], "name": [f"Part\n{n}" for n in range(60)]})
    found = pipelines.predict(made.jury, [*(f"u{n}" for n in range(40)), "nobody"], top=1, explain=True, names=names)
    assert list(found) == ["user", "user_name", "rank", "item", "item_name", "score", "probability", "why", "fallback"]
    assert np.mean(found["item"][:40] == [f"e{(start + 10) % 60}" for start in made.starts[:40]]) > 0.7
    assert found.why[0].startswith(f"Because of Part {(made.starts[0] + 9) % 60} (recent; ")
    assert found.probability.between(0, 1).tolist() == [True] * 40 + [False]
    assert "does not know this user" in found.why[40]
    with pytest.raises(UserError, match="needs a jury"):
        pipelines.predict(made.single, explain=True)


def test_a_jury_is_exported_reported_and_combined_again(made, tmp_path):
    assert {"experts.parquet", "expert2_weights.parquet"} <= set(pipelines.export(made.jury, out=tmp_path / "export"))
    pipelines.report(made.jury, made.single, out=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(text in page for text in ("rank, refitted", "Reliability of the probability", "What is recommended"))
    again = pipelines.combine(made.jury, out=tmp_path / "again", settings={"cutoff": 5})
    assert [(row["refit"], row["test_map"]) for row in again.rows()] == [
        (row["refit"], pytest.approx(row["test_map"])) for row in made.jury.rows()
    ]


def test_refitted_runs_are_neither_combined_with_others_nor_in_one_table(made, tmp_path):
    with pytest.raises(UserError, match="combine runs with the same refit"):
        pipelines.combine(made.jury, made.single, out=tmp_path / "mixed")
    plain, refitted = results_text(made.jury, made.single, style="markdown").split("\n\n")
    assert ("refit" in plain, "refit" in refitted, "jury" in refitted) == (False, True, True)


def test_a_search_refits_only_its_final_trial(made, tmp_path):
    settings = SERIES | {"model": "neighbours", "refit": True}
    run = pipelines.search("rank", made.data, out=tmp_path / "run", settings=settings, trials=2, seeds=1)
    assert [(row["stage"], row["epochs_run"]) for row in run.rows()] == [("search", 1), ("search", 1), ("final", 2)]
    assert len(list((tmp_path / "run" / "models").iterdir())) == 1


def test_a_search_trials_model_does_not_make_a_jury_that_claims_a_refit(made):
    found = finished("rank", made.data, model="neighbours")
    searched = Trained(found.training.model(), found.settings.model_copy(update={"refit": "true"}))
    with pytest.raises(UserError, match="finish its search first"):
        found.task.common_data({"run": searched})


def test_with_another_test_file_a_refitted_jury_is_the_same(made, tmp_path):
    rows, arrays = pd.read_csv(made.data), []
    rows.query("time < 8").to_csv(tmp_path / "train.csv", index=False)
    for time in (8, 9):
        rows[rows.time == time].to_csv(tmp_path / "test.csv", index=False)
        found = finished("rank", tmp_path, model="filter", components=4, split="time", refit=True)
        fitting = found.task.fitting(found.data, found.task.settings(**JURY), {}, ())
        arrays.append(fitting.fit([Trained(found.training.model(), found.settings)], ()).model.arrays)
    assert "judge.centre" in arrays[0]
    np.testing.assert_equal(*arrays)


def test_a_jurys_test_figure_can_be_recomputed_from_what_it_predicts(made):
    found = finished("rank", made.data, model="neighbours", refit=True, **SERIES)
    settings = found.task.settings(**JURY, **SERIES, refit=True)
    fitting = found.task.fitting(found.data, settings, {}, ())
    fitted = fitting.fit([Trained(found.training.model(), found.settings)], ())
    answers, request = found.task.answers(fitted.model, settings), Request(top=60, keep_known=True)
    rows = answers.predict(answers.questions(request).rows, request).to_pandas()
    assert rows.probability.notna().all()
    rows = rows.merge(pd.read_csv(made.data), how="left").query("not time < 9")
    places = (rows.groupby("user").cumcount() + 1)[rows.time == 9]
    assert (1 / places).mean() == pytest.approx(fitted.test["map"])
