"""`auto`, by a clock that only work moves."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import pipelines
from pipelines import UserError, cli
from pipelines.runs.layout import members_of
from pipelines.runs.writer import RunWriter
from pipelines.tasks.registry import get_task
from tests.pipelines.api.test_jury import SPLITS, write

SMALL = {"false_triples": "false.csv", "pool": "E8", "epochs": 2, "shortlist": 16, "rule_length": 2}


def test_it_searches_combines_holds_its_time_resumes_and_extends(clock, tmp_path, capsys):
    data = write(tmp_path / "data")

    def auto(minutes):
        return pipelines.auto("link", data, out=tmp_path / "run", time=f"{minutes}m", settings=SMALL, workers=1)

    clock.stops = lambda spec: spec.stage == "search"
    with pytest.raises(KeyboardInterrupt):
        auto(4)
    first = pipelines.open_run(tmp_path / "run").rows()
    assert [row["model"] for row in first] == ["popularity", "geoselect", "complex", "jury"]
    assert len(pipelines.predict(tmp_path / "run", [("p0", "citizen_of", "?")])) == 10

    clock.stops = lambda spec: False
    rows, chosen = auto(4).rows(), pipelines.open_run(tmp_path / "run").best()
    assert 240 - 2 * clock.training_s < clock.now - clock.began <= 240
    assert rows[:4] == first
    assert all(row["test_mrr"] is None for row in rows if row["stage"] == "search")
    assert any(row["stage"] == "search" for row in rows)
    assert chosen["valid_mrr"] == max(row["valid_mrr"] or 0 for row in rows if row["stage"] == "final")
    assert (chosen["model"], chosen["test_mrr"] > 0.3 > rows[0]["test_mrr"]) == ("jury", True)

    longer = auto(6)
    assert 360 - 2 * clock.training_s < clock.now - clock.began <= 360
    assert (longer.rows()[: len(rows)], len(longer.rows()) > len(rows)) == (rows, True)
    assert longer.best()["valid_mrr"] >= chosen["valid_mrr"]
    assert pipelines.evaluate(longer).metrics["mrr"] == pytest.approx(longer.best()["test_mrr"])

    capsys.readouterr()
    pinned = [f"--set={name}={value}" for name, value in SMALL.items()]
    assert cli.run(["auto", "link", str(data), "--out", str(tmp_path / "run"), "--time=1m", *pinned]) == 0
    said = capsys.readouterr().out
    assert all(f"(trial {trial})" in " ".join(said.split()) for trial in members_of(longer.best()))
    baseline = next(line for line in said.splitlines() if "simplest baseline" in line)
    assert float(baseline.split()[-1]) == pytest.approx(rows[0]["test_mrr"], abs=1e-4)


def test_with_no_time_there_is_still_a_model(clock, tmp_path):
    run = pipelines.auto("link", write(tmp_path / "data"), out=tmp_path / "run", time="1s", settings=SMALL)
    assert (run.best()["model"], clock.now - clock.began) == ("popularity", clock.training_s)
    assert len(pipelines.predict(run, SPLITS["test"][:1].assign(tail="?"))) == 10


def test_a_jury_that_ran_out_of_time_is_made_by_an_extension_and_combined_without_a_leak(clock, tmp_path):
    data = get_task("rank").demo(tmp_path)[0]
    settings = {"experts": "neighbours+ease", "shortlist": 20, "refit": "all"}
    short = pipelines.auto("rank", data, out=tmp_path / "run", time="62s", settings=settings).rows()
    assert [(row["model"], row["status"]) for row in short[-2:]] == [("ease", "complete"), ("jury", "pruned")]
    run = pipelines.auto("rank", data, out=tmp_path / "run", time="110s", settings=settings)
    assert (run.rows()[3]["status"], run.rows()[-1]["stage"]) == ("complete", "search")
    combined = pipelines.combine(run, out=tmp_path / "combined", settings={"shortlist": 20}).best()
    assert combined["test_map"] == pytest.approx(run.best()["test_map"], rel=0.05)


def test_quick_models_leave_turns_to_a_slow_one(clock, tmp_path):
    quick = []

    def stops(spec):
        clock.training_s = 4 if spec.settings["model"] == "geoselect" else 0.01
        quick.extend([spec] * (spec.stage == "search"))
        return spec.stage == "search" and (clock.training_s == 4 or len(quick) > 60)

    clock.stops, settings = stops, {"experts": "geoselect+ease", "shortlist": 20, "epochs": 4}
    with pytest.raises(KeyboardInterrupt):
        pipelines.auto("rank", get_task("rank").demo(tmp_path)[0], out=tmp_path / "run", time="9m", settings=settings)
    assert quick[-1].settings["model"] == "geoselect"


@pytest.mark.parametrize(("single", "kept"), [(0.5, 2), (0.505, 2), (0.52, 1)])
def test_a_jury_is_kept_unless_a_single_model_clearly_leads(single, kept):
    plans = {1: ((), "ease"), 2: ((1,), "jury")}
    plans = {
        n: SimpleNamespace(trial=n, stage="final", members=m, settings={"model": name})
        for n, (m, name) in plans.items()
    }
    writer = SimpleNamespace(plans=plans, score={1: single, 2: 0.5}.get)
    assert RunWriter._best_of_each_model(writer, [1, 2])[0] == kept


def test_on_random_data_it_stays_at_chance(clock, tmp_path):
    pairs = pd.DataFrame(np.random.default_rng(0).integers(200, size=(4000, 2)), columns=["user", "item"])
    settings = {"experts": "neighbours+ease", "shortlist": 20}
    run = pipelines.auto("rank", pairs, out=tmp_path / "run", time="4m", settings=settings)
    popularity, *others = run.rows()
    assert len(others) > 5
    assert run.best()["test_map"] < 1.4 * popularity["test_map"] < 0.08


def test_a_tensors_best_trial_is_trained_again_and_tested(clock, tmp_path):
    data, settings = get_task("tensor").demo(tmp_path)
    settings |= {"model": "cp-nmu", "epochs": 3, "folds": 2}
    run = pipelines.auto("tensor", data, out=tmp_path / "run", time="3m", settings=settings)
    rows, objective = run.results(), run.manifest["objective"]
    assert (rows.model[0], set(rows.model[1:]), "search" in set(rows.stage)) == ("cp-als", {"cp-nmu"}, True)
    assert (run.best()["stage"], run.best()[objective]) == ("final", pytest.approx(rows[objective].max()))
    assert clock.now - clock.began <= 180


def test_a_training_that_would_end_late_gets_fewer_epochs(trials_in_process, numbers, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.pipelines.toy.time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setattr("pipelines.engine.auto._TimedSearch._due", lambda self: [])
    run = pipelines.auto("toy", numbers, out=tmp_path / "run", time="10h", settings={"epochs": 100, "pause": 3500})
    (row,) = run.rows()
    assert (row["status"], row["epochs"], row["epochs_run"]) == ("complete", 12, 12)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"time": "soon"}, "not a length of time"), ({"workers": 0}, "workers"), ({"settings": {"lrr": 1}}, "lrr")],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        pipelines.auto("link", SPLITS["train"], out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
