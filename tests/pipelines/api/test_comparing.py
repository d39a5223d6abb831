"""A search over several models, each query's rank, and the paired bootstrap."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import pipelines
from pipelines import UserError
from pipelines.api.training import train_many
from pipelines.cli.commands import run as command
from pipelines.reporting.comparing import paired_bootstrap
from pipelines.tasks.contract import Marks
from pipelines.tasks.registry import get_task
from pipelines.tasks.tensor.classes import class_metrics
from pipelines.tasks.tensor.marks import class_marks
from tests.pipelines import toy

pytestmark = pytest.mark.usefixtures("trials_in_process")
SEARCHES = {
    "link": (["complex", "distmult"], {"pool": "E8", "epochs": 2}),
    "rank": (["popularity", "neighbours", "ease"], {"cutoff": 5}),
    "tensor": (["cp-nmu", "cp-als"], {"rank": 3, "epochs": 3, "folds": 2}),
}


@pytest.fixture(scope="module", params=SEARCHES)
def searched(request, in_process, tmp_path_factory):
    (models, settings), folder = SEARCHES[request.param], tmp_path_factory.mktemp("models")
    data = get_task(request.param).demo(folder)[0]
    with in_process():
        return pipelines.search(
            request.param, data, out=folder / "run", models=models, settings=settings, trials=2, seeds=1
        )


def test_each_model_gets_its_trials_and_its_best_is_tested_and_counted(searched):
    table, objective = searched.results(), searched.manifest["objective"]
    trials, finals = (table[table.stage == stage] for stage in ("search", "final"))
    assert trials.model.value_counts().to_dict() == {m: 2 - (m == "popularity") for m in SEARCHES[searched.task][0]}
    assert finals.set_index("model")[objective].to_dict() == pytest.approx(
        dict(trials.groupby("model")[objective].max())
    )
    assert searched.best()["trial"] == finals.loc[finals[objective].idxmax(), "trial"]
    counts = searched.summary.counts
    wanted = {
        "link": lambda: ("distmult", 8 * (counts["entities"] + 2 * counts["relations"])),
        "rank": lambda: ("ease", counts["items"] ** 2),
        "tensor": lambda: ("cp-als", 3 * (120 + sum(counts["shape"][1:]))),
    }[searched.task]()
    assert wanted in zip(finals.model, finals.parameters, strict=True)


@pytest.mark.parametrize("split", ["valid", "test"])
def test_a_comparison_repeats_the_final_rows_and_brackets_their_difference(searched, split, monkeypatch):
    monkeypatch.setattr("pipelines.reporting.comparing.DRAWS", 200)
    finals = {row["model"]: row for row in searched.rows() if row["stage"] == "final"}
    lines = pipelines.results(searched, compare=True, split=split)
    assert {*lines["first"], *lines["second"]} == finals.keys()
    for line in lines.itertuples():
        column = f"{split}_{line.metric.replace('_5', '_cut')}"
        assert [line.of_first, line.of_second] == pytest.approx([finals[m][column] for m in (line.first, line.second)])
        assert line.low <= line.difference <= line.high


def test_the_written_ranks_give_the_figures_again(searched, tmp_path):
    found = pipelines.evaluate(searched, ranks=tmp_path / "ranks.csv")
    rows, metrics = pd.read_csv(tmp_path / "ranks.csv"), json.loads(json.dumps(asdict(found)))["metrics"]
    if searched.task == "link":
        tails = rows[rows.direction == "tail"]
        assert (1 / rows["rank"]).mean() == pytest.approx(metrics["mrr"])
        assert (1 / tails["rank"]).mean() == pytest.approx(found.breakdowns["direction"][0]["mrr"])
    elif searched.task == "rank":
        assert (rows["rank"] <= 10).groupby(rows.user).mean().mean() == pytest.approx(metrics["recall_10"])
    else:
        assert (rows["rank"] == 1).mean() == (rows["guess"] == rows["class"]).mean() == metrics["accuracy"]
    with pytest.raises(UserError, match="own records"):
        pipelines.evaluate(searched, ranks=f"{searched.location.path}/results/ranks.csv")


def test_runs_are_compared_by_their_ids_and_only_on_the_same_queries(tmp_path, capsys):
    pairs = pd.read_csv(get_task("rank").demo(tmp_path)[0])
    (folder := tmp_path / "data").mkdir()
    pairs[::5].to_csv(folder / "test.csv", index=False)
    train = pairs.drop(pairs.index[::5])
    runs = []
    # One more user gives every other user another code, and changes no ranking by popularity.
    for name, more in (("a", []), ("b", [("a first", item) for item in train.item.unique()])):
        pd.concat([train, pd.DataFrame(more, columns=list(train))]).to_csv(folder / "train.csv", index=False)
        runs.append(tmp_path / name)
        train_many("rank", folder, out=runs[-1], grid=[{"model": "popularity", "valid_share": 0}])
    capsys.readouterr()
    assert command(["results", *map(str, runs), "--compare", "--format", "json"]) == 0
    lines = json.loads(capsys.readouterr().out)
    assert {(line["low"], line["high"], line["p"], line["users"]) for line in lines} == {(0, 0, 1, 300)}
    other = train_many("rank", pairs, out=tmp_path / "c", grid=[{"model": "popularity"}])
    for given, options, message in (
        ([runs[0], other], {}, "different test queries"),
        ([other], {}, "holds one tested model"),
        (runs, {"top": 1}, "picks no trials"),
    ):
        with pytest.raises(UserError, match=message):
            pipelines.results(*given, compare=True, **options)


def test_cells_are_compared_by_sample(tmp_path):
    data, given = get_task("tensor").demo(tmp_path)[0], {"labels": "none", "epochs": 3, "model": "cp-nmu"}
    runs = [train_many("tensor", data, out=tmp_path / str(rank), grid=[given | {"rank": rank}]) for rank in (3, 1)]
    (line,) = pipelines.results(*runs, compare=True).itertuples()
    assert [line.of_first, line.of_second] == pytest.approx([run.best()["test_auc"] for run in runs])
    pipelines.evaluate(runs[0], ranks=tmp_path / "cells.parquet")
    cells = pd.read_parquet(tmp_path / "cells.parquet")
    assert (np.average(cells.auc, weights=cells.value), cells.patient.nunique()) == (
        pytest.approx(line.of_first),
        line.samples,
    )


def test_the_interval_is_that_of_the_paired_differences():
    random = np.random.default_rng(0)
    shared, gap = random.normal(0, 10, 400), random.normal(0.3, 1, 400)
    marks = [
        Marks(pa.table({}), {}, "units", 400, lambda drawn, own=own: {"m": own @ drawn / 400})
        for own in (shared + gap, shared)
    ]
    (line,) = paired_bootstrap(*marks)
    half = 1.96 * gap.std() / 20
    assert [line["low"], line["high"]] == pytest.approx([gap.mean() - half, gap.mean() + half], abs=0.01)
    assert line["p"] < 0.002


@pytest.mark.parametrize("count", [2, 4])
def test_a_draws_figures_are_those_of_its_repeated_samples(count):
    random = np.random.default_rng(count)
    chances, classes = random.dirichlet(np.ones(count), 60).round(1), random.integers(count, size=60)
    marks = class_marks(chances, classes, pa.array(list("abcd"[:count])), None, np.zeros(60, int))
    drawn = random.integers(3, size=60)
    assert marks.metrics(drawn) == pytest.approx(class_metrics(chances.repeat(drawn, 0), classes.repeat(drawn)))


def test_a_weak_model_is_pruned_only_against_itself_and_the_search_resumes(numbers, tmp_path, monkeypatch):
    valid = toy.Training.valid
    monkeypatch.setattr(toy.Training, "misbehave", lambda self: None)
    monkeypatch.setattr(
        toy.Training, "valid", lambda self, n: {"score": valid(self, n)["score"] - 5 * (self.settings.model != "good")}
    )
    given = {"out": tmp_path, "models": "good, raises", "settings": {"epochs": 8}, "seeds": 2}
    first = pipelines.search("toy", numbers, trials=3, **given).rows()
    run = pipelines.search("toy", numbers, trials=8, **given)
    table = run.results()
    weak = table[(table.model == "raises") & (table.stage == "search")]
    assert run.rows()[: len(first)] == first
    assert len(weak) == weak.x.nunique() == 8
    assert set(weak.status[:4]) == {weak.status[weak.x.idxmax()]} == {"complete"}
    assert "pruned" in set(weak.status)
    kept = table.set_index("trial").loc[[int(folder.name) for folder in (tmp_path / "models").iterdir()]]
    assert sorted(zip(kept.model, kept.stage, kept.x, strict=True)) == [
        (model, "final", x) for model, x in table.groupby("model").x.max().items()
    ]
    with pytest.raises(UserError, match="--models was good,raises, now good"):
        pipelines.search("toy", numbers, **given | {"models": ["good"]})


def test_a_time_budget_goes_to_the_model_that_has_used_the_least(numbers, tmp_path, monkeypatch):
    from pipelines.engine.trials import loop
    from pipelines.engine.trials.spec import Outcome

    def trial(spec, worker):
        return Outcome("complete", valid={"score": 0.5}, seconds=3.0 if spec.settings["model"] == "good" else 1.0)

    monkeypatch.setattr(loop, "run_trial", trial)
    run = pipelines.search("toy", numbers, out=tmp_path, models=["good", "nan"], time="1h", trials=6, seeds=0)
    assert list(run.results().model[:8]).count("nan") == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": ["ease", "easy"]}, "Bad setting model='easy'"),
        ({"models": ["ease"], "settings": {"model": "als"}}, "remove model"),
        ({"models": [" , "]}, "--models is empty"),
    ],
)
def test_unclear_models_are_refused(options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        pipelines.search("rank", [("u", "i")], out=tmp_path / "run", **options)


def test_all_leaves_out_the_models_that_the_data_rules_out(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("pipelines.api.searching.model_names", lambda task: ["supervised-cp", "cp-nmu"])
    data = get_task("tensor").demo(tmp_path)[0]
    given = {"settings": {"labels": "none", "epochs": 1, "rank": 2}, "trials": 1, "seeds": 0}
    with pytest.raises(UserError, match="model=supervised-cp: "):
        pipelines.search("tensor", data, out=tmp_path / "run", models=["supervised-cp", "cp-nmu"], **given)
    run = pipelines.search("tensor", data, out=tmp_path / "run", models=["ALL"], **given)
    assert list(run.results().model) == ["cp-nmu"]
    assert "left out model=supervised-cp" in capsys.readouterr().err
