import os
import shutil
import signal
import threading
from types import SimpleNamespace

import pandas as pd
import pytest

from pipelines.api.searching import search, seconds_in
from pipelines.base import storage
from pipelines.base.errors import GeoswiftError, StorageError, UserError
from pipelines.engine.trials.checkpoint import epochs_saved
from pipelines.engine.trials.sampler import Sampler
from pipelines.runs import open_run
from tests.pipelines.cluster.harness import wait_until
from tests.pipelines.toy import quality
from tests.pipelines.toy_runs import events, run_command, start_command

pytestmark = pytest.mark.usefixtures("ray_instance")


def all_cpus_are_free():
    import ray

    return ray.available_resources().get("CPU") == 2


@pytest.fixture(scope="module")
def done(numbers, tmp_path_factory):
    """A search whose trials are at their best in epoch 3 of 8, read by pandas all the while."""
    folder = tmp_path_factory.mktemp("search")
    out, trace, seen, faults, finished = folder / "run", folder / "trace", set(), [], threading.Event()
    settings = {"epochs": 8, "peak": 3, "pause": 0.01, "trace": str(trace)}

    def read():
        wait_until((out / "results" / "0.parquet").exists)
        while not finished.wait(0.02):
            try:
                seen.add(len(pd.read_parquet(out / "results")))
            except Exception as error:
                faults.append(error)

    studies, make = [], Sampler.__init__
    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Sampler, "__init__", lambda self, *a, **k: make(self, *a, **k) or studies.append(self.study))
        run = search("toy", numbers, out=out, settings=settings, trials=14, seeds=2)
    finished.set()
    reader.join()
    traced = {kind: events(trace, kind) for kind in ("epoch", "test")}
    return SimpleNamespace(run=run, out=out, settings=settings, seen=seen, faults=faults, study=studies[-1], **traced)


@pytest.fixture
def copy(done, tmp_path):
    return shutil.copytree(done.out, tmp_path / "moved")


def test_pandas_reads_the_rows_while_they_appear(done):
    assert not done.faults
    assert len(done.seen) > 3
    table = pd.read_parquet(done.out / "results")
    assert table["trial"].tolist() == list(range(1, 17))
    assert table["stage"].tolist() == ["search"] * 14 + ["final"] * 2
    assert (table["x"].dtype.kind, table["epochs"].dtype.kind) == ("f", "i")


def test_a_setting_named_like_a_result_column_gets_its_own(done):
    row = done.run.rows()[0]
    assert (row["task"], row["setting_task"]) == ("toy", "collides with a result column")
    assert done.run.settings().task == "collides with a result column"


def test_s3_row_model_and_sampler_all_take_the_best_epoch(done):
    complete = [row for row in done.run.rows() if row["status"] == "complete"]
    assert {(row["best_epoch"], row["epochs_run"]) for row in complete} == {(3, 8)}
    assert [row["valid_score"] for row in complete] == [quality(row["x"], 3, 3, row["seed"]) for row in complete]
    assert done.run.model().arrays["epoch"] == 3
    learned = {trial.params["percent"] / 100: trial.value for trial in done.study.trials}
    assert learned == {row["x"]: row["valid_score"] for row in done.run.rows() if row["stage"] == "search"}


def test_trials_that_fall_behind_are_pruned(done):
    table = done.run.results()
    pruned = table[table["status"] == "pruned"]
    assert len(pruned) >= 2
    assert set(pruned["epochs_run"]) <= {2, 4}
    assert pruned["x"].max() < table["x"].max()
    assert pd.read_parquet(done.out / "history").groupby("trial").size().tolist() == table["epochs_run"].tolist()


def test_only_the_winners_reruns_touch_the_test_split(done):
    table = done.run.results()
    finals, best = table[table["stage"] == "final"], table["x"].max()
    assert finals[["x", "seed"]].to_numpy().tolist() == [[best, 0], [best, 1]]
    assert table["test_score"].notna().tolist() == (table["stage"] == "final").tolist()
    assert [event["x"] for event in done.test] == [best, best]


def test_one_model_is_kept_and_no_checkpoint(done):
    assert [folder.name for folder in (done.out / "models").iterdir()] == ["000016"]
    assert not list(done.out.glob("checkpoints/*"))
    assert done.run.model().tables["ids"]["id"].to_pylist() == ["007", "NA"]


def test_trials_reuse_processes_with_one_thread_and_the_users_home(done):
    assert len({event["pid"] for event in done.epoch}) <= 3
    assert {(*event["threads"], event["home"]) for event in done.epoch} == {(1, os.environ["HOME"])}


def test_the_same_search_again_runs_nothing(done, copy, numbers):
    assert search("toy", numbers, out=copy, settings=done.settings, trials=14, seeds=2).rows() == done.run.rows()


@pytest.mark.usefixtures("trials_in_process")
def test_more_trials_extend_the_search_with_new_draws(done, copy, numbers):
    run = search("toy", numbers, out=copy, settings=done.settings, trials=30, seeds=1)
    drawn = [row["x"] for row in run.rows() if row["stage"] == "search"]
    assert run.rows()[:16] == done.run.rows()
    assert len(set(drawn)) == 30
    assert (run.best()["stage"], run.best()["x"], run.model().arrays["x"]) == ("final", max(drawn), max(drawn))


@pytest.mark.parametrize(
    ("content", "settings", "options", "message"),
    [
        ("1 2 4", {}, {}, "the data has changed"),
        ("1 2 3", {"epochs": 9}, {}, "epochs was 8, now 9"),
        ("1 2 3", {"size": 5}, {}, "size was not set, now 5"),
        ("1 2 3", {}, {"space": {"x": [0.1]}}, "the space of x was not set"),
        ("1 2 3", {}, {"cost": True}, "without --cost"),
    ],
)
def test_s2_other_data_or_settings_are_refused(done, copy, tmp_path, content, settings, options, message):
    (data := tmp_path / "numbers.txt").write_text(content)
    before = {file: file.read_bytes() for file in copy.rglob("*") if file.is_file()}
    with pytest.raises(UserError, match=message):
        search("toy", data, out=copy, settings=done.settings | settings, trials=20, **options)
    assert {file: file.read_bytes() for file in copy.rglob("*") if file.is_file()} == before


def test_a_full_disk_stops_the_search_and_leaves_it_whole(done, copy, numbers, monkeypatch):
    write = storage.write_table

    def fill_up(location, table):
        if location.path.endswith("results/000018.parquet"):
            with storage.writing(location) as stream:
                stream.write(b"half a file")
                raise OSError(28, "full")
        write(location, table)

    monkeypatch.setattr(storage, "write_table", fill_up)
    with pytest.raises(StorageError, match="No space left on device"):
        search("toy", numbers, out=copy, settings=done.settings, trials=20, cpus=2)
    assert pd.read_parquet(copy / "results")["trial"].tolist() == list(range(1, 18))
    assert open_run(copy).model().arrays["x"] == open_run(copy).best()["x"]
    wait_until(all_cpus_are_free)


def test_s4_every_kind_of_failure_leaves_one_row_and_the_search_goes_on(numbers, tmp_path):
    models = ["raises", "allocates", "dies", "diverges", "nan", "good"]
    run = search("toy", numbers, out=tmp_path, settings={"x": 0.5}, space={"model": models}, trials=6, seeds=0)
    rows = {row["model"]: row for row in run.rows()}
    assert [rows[model]["status"] for model in models] == ["failed"] * 3 + ["diverged"] * 2 + ["complete"]
    assert rows["raises"]["error"] == "KeyError: 'planted'"
    assert "misbehave" in (tmp_path / "errors" / f"{rows['raises']['trial']:06}.txt").read_text()
    assert "out of memory" in rows["allocates"]["error"]
    assert "out of memory" in rows["dies"]["error"]
    assert rows["nan"]["valid_score"] is None
    assert run.best()["model"] == "good"


def test_a_search_in_which_every_trial_fails_stops_early_and_says_why(numbers, tmp_path):
    with pytest.raises(GeoswiftError, match="planted"):
        search("toy", numbers, out=tmp_path, settings={"model": "raises"}, trials=1000, cpus=2)
    assert len(open_run(tmp_path).rows()) == 10


def test_s1_a_killed_search_goes_on_inside_its_trial(numbers, tmp_path):
    out, trace = tmp_path / "run", tmp_path / "trace"
    settings = {"pause": 0.55, "trace": str(trace)}
    options = [
        "--trials=6",
        "--seeds=0",
        "--parallel=1",
        "--no-prune",
        *(f"--set={k}={v}" for k, v in settings.items()),
    ]
    driver = start_command("search", "toy", numbers, "--out", out, *options)
    wait_until((out / "run.json").exists)
    with pytest.raises(UserError, match="Another geoswift is running"):
        search("toy", numbers, out=out, settings=settings, trials=6)
    checkpoint = storage.locate(out / "checkpoints" / "000003")
    wait_until(lambda: epochs_saved(checkpoint))
    driver.kill()
    driver.communicate()
    wait_until(all_cpus_are_free)
    saved, before = epochs_saved(checkpoint), len(events(trace))

    run = search("toy", numbers, out=out, settings=settings, trials=6, seeds=0, parallel=1, prune=False)
    rows = run.rows()
    assert [(row["trial"], row["status"], row["epochs_run"]) for row in rows] == [
        (n, "complete", 4) for n in range(1, 7)
    ]
    rest = [(rows[2]["x"], epoch) for epoch in range(saved + 1, 5)]
    later = [(row["x"], epoch) for row in rows[3:] for epoch in range(1, 5)]
    assert [(event["x"], event["epoch"]) for event in events(trace)[before:]] == rest + later


def test_ctrl_c_stops_cleanly_and_says_how_to_go_on(numbers, tmp_path):
    driver = start_command("search", "toy", numbers, "--out", tmp_path, "--trials=999", "--set=pause=0.1", "--cpus=2")
    wait_until((tmp_path / "results" / "000001.parquet").exists)
    driver.send_signal(signal.SIGINT)
    _, err = driver.communicate(timeout=120)
    assert driver.returncode == 130
    assert "same command again" in err
    assert "Traceback" not in err
    assert {row["status"] for row in open_run(tmp_path).rows()} <= {"complete", "pruned"}
    wait_until(all_cpus_are_free)


def test_the_time_budget_ends_running_trials_and_counts_over_resumes(numbers, tmp_path):
    options = {"out": tmp_path, "settings": {"epochs": 10**6, "pause": 0.05}, "time": "1s", "seeds": 0, "cpus": 2}
    rows = search("toy", numbers, **options).rows()
    assert [(row["status"], row["error"]) for row in rows] == [("pruned", "the time budget ran out")]
    assert search("toy", numbers, **options).rows() == rows


@pytest.mark.usefixtures("trials_in_process")
def test_an_earlier_runs_best_trials_come_first_where_the_space_allows(done, numbers, tmp_path):
    earlier = [row["x"] for row in done.run.rows() if (row["stage"], row["status"]) == ("search", "complete")]
    run = search("toy", numbers, out=tmp_path, trials=12, seeds=0, cost=True, start_from=done.out)
    assert [row["x"] for row in run.rows()[:3]] == sorted(earlier, reverse=True)[:3]
    assert {row["status"] for row in run.rows()} == {"complete"}


def test_a_trial_of_two_workers_is_pruned_and_frees_its_workers(done, copy, numbers):
    # Rivals that no new trial can match.
    for file in (copy / "history").glob("0000*.parquet"):
        pd.read_parquet(file).assign(valid_score=9.0).to_parquet(file, index=False)
    run = search("toy", numbers, out=copy, settings=done.settings, trials=15, seeds=0, workers=2)
    assert [(row["status"], row["workers"], row["epochs_run"]) for row in run.rows()[16:]] == [("pruned", 2, 2)]
    wait_until(all_cpus_are_free)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 3}, "3 worker.* at most 2 CPU"),
        ({"settings": {"k": 9, "size": 3}}, "k is 9 but size is 3"),
        ({"space": {"size": [101, 102]}}, "size is above 100"),
    ],
)
def test_an_impossible_search_is_refused_and_leaves_no_folder(numbers, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        search("toy", numbers, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_the_command_prints_only_the_table_to_standard_output(done, copy, numbers):
    options = [f"--set={name}={value}" for name, value in done.settings.items()]
    ran = run_command("search", "toy", numbers, "--out", copy, "--trials=14", "--seeds=2", *options)
    assert ran.returncode == 0
    assert ran.stdout.startswith("trial")
    assert "± 0.0071" in ran.stdout


@pytest.mark.parametrize(("text", "seconds"), [("2h", 7200), ("1h30m", 5400), ("1.5 Hours", 5400), ("90 s", 90)])
def test_time_is_read_as_people_type_it(text, seconds):
    assert seconds_in(text) == seconds


@pytest.mark.parametrize("text", ["2", "0s", "-1h", "5ms", "2h soon", ""])
def test_an_unclear_time_is_refused(text):
    with pytest.raises(UserError, match="with units"):
        seconds_in(text)
