import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import pipelines
from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.engine import race
from pipelines.engine.trials import loop, tuner
from pipelines.runs.layout import RunLayout
from pipelines.runs.writer import read_plans
from pipelines.tasks.contract import Summary
from pipelines.tasks.registry import get_task
from pipelines.tasks.retrieval import cores
from pipelines.tasks.retrieval.coded import Coded
from tests.pipelines import toy

LINKS = {"head": "entities", "relation": "relations", "tail": "entities"}
SETTINGS = {"epochs": 32}


def coded(schema, sizes, train):
    ids = {name: pa.array([f"{name}{code}" for code in range(size)]) for name, size in sizes.items()}
    # Held-out rows that are not codes at all, so that any use of them shows.
    return Coded(schema, ids, {"train": np.unique(train, axis=0), "valid": None, "test": None})


def labelled(data, split):
    return {tuple(row.values()) for row in data.by_ids(data.splits[split])[0].to_pylist()}


def test_a_core_is_the_planted_dense_part_of_the_training_split():
    random = np.random.default_rng(0)
    dense, sparse = random.integers((60, 3, 60), size=(3000, 3)), random.integers((9000, 5, 9000), size=(20_000, 3))
    graph = coded(LINKS, {"entities": 9000, "relations": 5}, np.concatenate([dense * (7, 1, 7), sparse]))
    core = cores.core_of(graph, 0.1)
    train, valid = labelled(core, "train"), labelled(core, "valid")
    assert set(core.ids["entities"].to_pylist()) <= {f"entities{7 * code}" for code in range(60)}
    assert not train & valid
    assert train | valid <= labelled(graph, "train")
    assert len(train) + len(valid) == pytest.approx(0.1 * len(graph.splits["train"]), rel=0.05)
    assert (len(valid), len(core.splits["test"])) == ((len(train) + len(valid)) // 10, 0)


def test_a_star_has_a_core_and_its_rows_keep_their_details():
    pairs = np.stack([np.arange(9000), np.zeros(9000, int)], 1)
    star = coded({"user": "users", "item": "items"}, {"users": 9000, "items": 1}, pairs)
    core = cores.core_of(Coded(star.schema, star.ids, star.splits, details=pa.table({"time": pairs[:, 0]})), 0.3)
    users = core.ids["users"].take(core.joined(["train", "valid"])[:, 0]).to_pylist()
    assert (len(users), users) == (2700, [f"users{time}" for time in core.details["time"].to_pylist()])


def test_a_short_trial_spans_the_same_rates_and_its_penalty_follows_the_entities():
    task, sizes = get_task("link"), [Summary({"entities": 100}), Summary({"entities": 2000, "unseen_entities": 400})]
    settings = task.settings(pool="C8", epochs=12, lr_decay=0.9, reg=0.08)
    changes = task.shortened(settings, 3) | task.on_core(settings, 3, *sizes)
    assert (changes["epochs"], changes["lr_decay"] ** 3, changes["reg"]) == pytest.approx((3, 0.9**12, 0.01))


class RacingToy(toy.Toy):
    """On a core every score is 10 higher, and the order of the settings is the same."""

    def prepare_core(self, prepared, share, out):
        storage.write_json(storage.child(out, "shards", "total.json"), 0)
        return Summary({"train": round(1e6 * share)})

    def racing(self):
        return self

    def on_core(self, settings, epochs, core, whole):
        return {"seed": 1000}

    def inspect(self, data, settings):
        return Summary({"total": 6, "train": 10**6})


@pytest.fixture
def raced(numbers, tmp_path, monkeypatch, trials_in_process):
    monkeypatch.setattr(toy, "TASK", RacingToy())
    monkeypatch.setenv("GEOSWIFT_CACHE", str(tmp_path / "cache"))

    def search(**options):
        given = {"settings": SETTINGS, "race": True, "seeds": 1} | options
        return pipelines.search("toy", numbers, out=tmp_path / "run", **given)

    return search


def rounds(run):
    plans = read_plans(RunLayout(run.location)).values()
    return [
        [plan.settings["x"] for plan in plans if plan.race.get("round", plan.stage) == n] for n in (0, 1, 2, "search")
    ]


def test_the_best_quarter_goes_on_and_no_core_figure_passes_for_the_best(raced, tmp_path):
    run = raced()
    first, *later = rounds(run)
    assert (len(first), later) == (64, [sorted(first, reverse=True)[:count] for count in (16, 4, 1)])
    rows = pd.read_parquet(tmp_path / "run" / "results")
    on_cores = rows[rows.stage == "race"]
    assert list(on_cores.fidelity) == pytest.approx(np.repeat(race.FIDELITIES, (64, 16, 4)), rel=1e-3)
    assert set(rows[rows.stage != "race"].fidelity) == {1}
    assert on_cores.race_score.min() > 9 > max(rows.valid_score.max(), run.history().valid_score.max())
    assert (run.best()["stage"], run.best()["x"], run.best()["epochs_run"]) == ("final", max(first), 32)
    lines = pipelines.results(run)
    assert list(lines.stage[:3]) == ["final", "search", "race"]
    assert lines.fidelity.is_monotonic_decreasing
    assert list(pipelines.results(run, pareto=True).stage) == ["search"]
    pipelines.report(run, out=tmp_path / "report.html")
    assert "Trials on cores: 84 complete. Search trials: 1 complete." in (tmp_path / "report.html").read_text()


def test_a_race_resumes_in_any_round_and_extends(raced, tmp_path, monkeypatch):
    ran, stops, run_trial = [], [3, 18, 21, 22], loop.run_trial

    def interrupted(spec, worker):
        if stops and spec.trial == stops[0]:
            raise KeyboardInterrupt(stops.pop(0))
        ran.append(spec.trial)
        return run_trial(spec, worker)

    monkeypatch.setattr(loop, "run_trial", interrupted)
    for _ in range(len(stops)):
        with pytest.raises(KeyboardInterrupt):
            raced(trials=16)
    assert [len(each) for each in rounds(raced(trials=16))] == [16, 4, 1, 1]
    assert ran == list(range(1, 24))

    first, second, *_ = rounds(run := raced(trials=40))
    assert len(set(first)) == 40
    assert set(sorted(first)[-10:]) <= set(second)
    assert run.best()["x"] == max(first)
    with pytest.raises(UserError, match="it was run with --race"):
        raced(race=False)


def test_only_distinct_settings_that_did_not_fail_go_on(raced):
    run = raced(space={"model": ["good", "diverges"], "x": [0.2, 0.4]}, seeds=0)
    assert [sorted(each) for each in rounds(run)] == [[0.2, 0.2, 0.4, 0.4], [0.4], [0.4], [0.4]]
    assert run.best()["model"] == "good"


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [("tensor", {}, "no small cores"), ("link", {"time": "1h"}, "--time"), ("link", {"models": ["all"]}, "--models")],
)
def test_what_cannot_be_raced_is_refused(task, options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        pipelines.search(task, "nowhere", out=tmp_path / "run", race=True, **options)


@pytest.mark.usefixtures("trials_in_process")
@pytest.mark.parametrize("name", ["link", "rank"])
def test_a_real_task_races_and_its_defaults_go_straight_to_the_whole(name, tmp_path, monkeypatch):
    monkeypatch.setattr(cores, "_FEWEST_ROWS", 100)
    data, settings = get_task(name).demo(tmp_path)
    settings |= {"pool": "E8", "epochs": 4}
    run = pipelines.search(name, data, out=tmp_path / "run", settings=settings, race=True, trials=4, seeds=0)
    rows = run.results()
    assert (list(rows.stage), set(rows.status)) == (["search", *["race"] * 5, "search"], {"complete"})
    assert rows.parameters[1] < rows.parameters[0]
    assert rows.race_score[1:6].between(0, 1).all()
    assert run.best()["stage"] == "search"


@pytest.mark.usefixtures("ray_instance")
def test_tune_is_told_each_trials_metrics(numbers, tmp_path, monkeypatch):
    told, listen = [], tuner._Listener.on_trial_complete

    def overheard(self, iteration, trials, trial, **info):
        told.append({name: trial.last_result[name] for name in ("trial", "stage", "status", "valid_score")})
        listen(self, iteration, trials, trial, **info)

    monkeypatch.setattr(tuner._Listener, "on_trial_complete", overheard)
    run = pipelines.search("toy", numbers, out=tmp_path / "run", trials=2, seeds=0, parallel=1)
    assert told == [{name: row[name] for name in told[0]} for row in run.rows()]
