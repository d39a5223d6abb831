"""`refit` for both tasks, and a rank jury's run from end to end."""

from itertools import islice
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import pipelines
from geoselect.retrieval import reranker
from geoselect.tables.mapped import is_mapped
from pipelines import UserError
from pipelines.api.training import train_many
from pipelines.base import storage
from pipelines.reporting.tables import results_text
from pipelines.tasks.contract import Request, Trained, Worker
from pipelines.tasks.registry import get_task
from pipelines.tasks.retrieval.coded import SPLITS, Coded
from pipelines.tasks.retrieval.refitting import stage_data, stages
from tests.pipelines.held_runs import fitted_jury

SMALL = {"link": {"pool": "E8", "lr": 0.05}, "rank": {"pool": "P8", "smoothing": 1}}
JURY = {"model": "jury", "experts": "geoselect+neighbours", "pool": "P8", "epochs": 2, "shortlist": 20}
SERIES = {"split": "time", "test_share": 0.1}


def started(name, file, **values):
    task = get_task(name)
    settings = task.settings(**{"epochs": 3, "valid_every": 1, **({} if "model" in values else SMALL[name]), **values})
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
    direct = plain.task.start(data, plain.settings.model_copy(update={"epochs": chosen.epoch}), Worker())
    list(direct.epochs())
    np.testing.assert_equal(stages(twice.training.model().arrays)[-1], direct.model().arrays)


def test_by_default_the_figures_are_those_of_train_alone_and_the_answers_know_every_row(demo):
    plain, default = finished(*demo, refit=False), finished(*demo)
    assert default.training.test() == default.answers.evaluate("test").metrics == plain.training.test()
    assert default.training.best().valid == default.answers.evaluate("valid").metrics == plain.training.best().valid
    saved = default.training.model()
    np.testing.assert_equal(stages(saved.arrays)[0], plain.training.model().arrays)
    assert len(Coded.of_model(saved, default.data.schema).trained) == len(default.data.joined(SPLITS))

    served, metric = default.task.single(saved.arrays, default.settings), default.task.metrics[0]
    assert default.task.tested(served, default.data)[metric] > plain.training.test()[metric]
    stored = Trained(plain.training.model(), plain.settings, plain.training.best().epoch)
    later = default.task.with_drawn(stored, stage_data(default.data, "drawn")[1])
    np.testing.assert_equal(later, stages(saved.arrays)[-1])


@pytest.mark.parametrize("given", [("valid",), ("test",), ("valid", "test")])
def test_a_split_in_a_file_of_its_own_is_not_taken_in(given, tmp_path):
    rows = pd.DataFrame([(f"u{u}", f"i{(u + t) % 30}", 1 + u + t) for u in range(20) for t in range(12)])
    rows.columns, places = ["user", "item", "count"], np.arange(len(rows)) % 12
    rows[places >= len(given)].to_csv(tmp_path / "train.csv", index=False)
    for place, split in enumerate(given):
        rows[places == place].to_csv(tmp_path / f"{split}.csv", index=False)
    found = finished("rank", tmp_path, model="neighbours", weighting="linear")
    served = Coded.of_model(found.training.model(), found.data.schema)
    pairs, order = served.by_ids(served.trained)
    learned = pairs.to_pandas().assign(count=served.trained_detail("weight")[order])
    assert sorted(learned.values.tolist()) == sorted(rows[places >= len(given)].values.tolist())
    assert len(found.epochs) == 1 + (len(given) == 1)
    assert found.training.test() == found.answers.evaluate("test").metrics


@pytest.mark.parametrize("name", SMALL)
def test_a_model_in_partitions_takes_in_the_drawn_rows_from_its_own_weights_and_resumes(name, tmp_path, monkeypatch):
    monkeypatch.setattr("geoselect.tables.mapped.LARGE_BYTES", 1000)
    file, values = get_task(name).demo(tmp_path)[0], {"partitions": 2, "epochs": 8}
    values |= {"smoothing": 0} if name == "rank" else {}
    whole, first, second = finished(name, file, **values), *(started(name, file, **values).training for _ in range(2))
    tested, served = stages(whole.training.model().arrays)
    table = "embeddings" if name == "link" else "item_embeddings"
    assert 0.8 < np.corrcoef(tested[table].ravel(), served[table].ravel())[0, 1] < 1
    list(islice(first.epochs(), 9))
    second.restore(first.state())
    list(second.epochs())
    np.testing.assert_equal(second.model().arrays, whole.training.model().arrays)
    assert is_mapped(stages(second.model().arrays)[0][table])


@pytest.mark.parametrize(("refit", "from_end"), [("all", 1), ("all", 4), ("all", 6), ("drawn", 1)])
def test_a_training_resumed_during_a_refit_ends_like_an_unbroken_one(demo, refit, from_end):
    whole, first, second = finished(*demo, refit=refit), *(started(*demo, refit=refit).training for _ in range(2))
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
        patch.setattr(reranker, "_LEAST_STEPS", 60)
        patch.setattr(reranker, "_EPOCHS", 4)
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
    assert f"Because of Part {(made.starts[0] + 9) % 60} (recent; " in found.why[0]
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


def test_a_searchs_runners_up_take_in_the_drawn_rows_when_they_are_combined(made, tmp_path):
    settings = SERIES | {"model": "neighbours"}
    run = pipelines.search("rank", made.data, out=tmp_path / "run", settings=settings, trials=2, seeds=1)
    jury = pipelines.combine(run, out=tmp_path / "jury", settings={"shortlist": 20})
    experts = get_task("rank").combining().members(Trained(jury.model(), jury.settings()))
    assert [[len(weights["seen"]) for weights in stages(each.model.arrays)] for each in experts] == [[1600, 2000]] * 2
    assert pipelines.evaluate(jury).metrics["map"] == pytest.approx(jury.best()["test_map"])


def test_a_search_trials_model_does_not_make_a_jury_that_claims_a_refit(made):
    found = finished("rank", made.data, model="neighbours", refit=False)
    searched = Trained(found.training.model(), found.settings.model_copy(update={"refit": "true"}))
    with pytest.raises(UserError, match="finish its search first"):
        found.task.combining().common_data({"run": searched})


def test_with_another_test_file_a_refitted_jury_is_the_same(made, tmp_path):
    rows, arrays = pd.read_csv(made.data), []
    rows.query("time < 8").to_csv(tmp_path / "train.csv", index=False)
    for time in (8, 9):
        rows[rows.time == time].to_csv(tmp_path / "test.csv", index=False)
        found = finished("rank", tmp_path, model="filter", components=4, split="time", refit=True)
        experts, settings = [Trained(found.training.model(), found.settings)], found.task.settings(**JURY, refit=True)
        arrays.append(fitted_jury(found.task, found.data, settings, experts).model.arrays)
    assert "judge.centre" in arrays[0]
    np.testing.assert_equal(*arrays)


def test_a_jurys_test_figure_can_be_recomputed_from_what_it_predicts(made):
    found = finished("rank", made.data, model="neighbours", refit=True, **SERIES)
    settings = found.task.settings(**JURY, **SERIES, refit=True)
    fitted = fitted_jury(found.task, found.data, settings, [Trained(found.training.model(), found.settings)])
    answers, request = found.task.answers(fitted.model, settings), Request(top=60, keep_known=True)
    rows = answers.predict(answers.questions(request).rows, request).to_pandas()
    assert rows.probability.notna().all()
    rows = rows.merge(pd.read_csv(made.data), how="left").query("not time < 9")
    places = (rows.groupby("user").cumcount() + 1)[rows.time == 9]
    assert (1 / places).mean() == pytest.approx(fitted.test["map"])
