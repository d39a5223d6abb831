"""`update`, on planted data and on the runs of the release."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pipelines
from geoselect import Graph, Interactions, LinkSettings, LinkTraining, RankSettings, RankTraining
from pipelines import UserError, cli
from pipelines.engine.executors import in_this_process
from pipelines.tasks.registry import get_task
from pipelines.tasks.retrieval.coded import SPLITS, Coded
from pipelines.tasks.retrieval.refitting import stages

ENDS = ["head", "relation", "tail"]
RELEASED = Path(__file__).parents[2] / "released" / "format-1.zip"


@pytest.fixture(autouse=True)
def _here(trials_in_process, monkeypatch):
    """A single training runs in this process too."""
    monkeypatch.setattr("pipelines.engine.training.on_ray_train", lambda schedule, flexible: in_this_process(schedule))


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    shutil.unpack_archive(RELEASED, root := tmp_path_factory.mktemp("released"))
    return root


def likes(people, things=range(8)):
    """Each person likes most things of their own group."""
    rows = [(f"p{p}", "likes", f"t{p % 4}-{t}") for p in people for t in things if (p // 4 + t) % 4]
    return pd.DataFrame(rows, columns=ENDS)


def data_of(task, rows):
    return rows if task == "link" else pd.DataFrame({"user": rows["head"], "item": rows["tail"]})


def spelled(run):
    data = Coded.of_model(run.model(), get_task(run.task).schema)
    return data, {s: set(data.by_ids(data.splits[s])[0].to_pandas().itertuples(index=False)) for s in SPLITS}


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


SMALL = {
    "link": {"pool": "P4+C8", "epochs": 12, "batch_size": 100},
    "rank": {"pool": "P8", "epochs": 12, "smoothing": 0},
}


@pytest.mark.parametrize("task", SMALL)
def test_old_ids_keep_their_codes_and_no_old_training_row_is_held_out(task, tmp_path, capsys):
    parent = pipelines.train(task, data_of(task, likes(range(100))), out=tmp_path / "old", settings=SMALL[task])
    added = data_of(task, pd.concat([likes(range(90, 130)), likes(range(100), [8, 9])]))
    added.to_csv(tmp_path / "more.csv", index=False)
    files, command = contents(tmp_path / "old"), [str(tmp_path / name) for name in ("old", "more.csv")]
    assert cli.run(["update", *command, "--out", str(tmp_path / "new")]) == 0
    printed, run = capsys.readouterr(), pipelines.open_run(tmp_path / "new")
    assert contents(tmp_path / "old") == files
    assert "60 rows were known already" in printed.err
    assert {"before", "after"} <= set(printed.out.split())

    (old, before), (new, after) = spelled(parent), spelled(run)
    assert all(new.ids[name][: len(ids)].equals(ids) for name, ids in old.ids.items())
    assert all(before[split] < after[split] for split in SPLITS)
    assert not before["train"] & (after["valid"] | after["test"])
    assert sum(map(len, after.values())) == len(likes(range(130))) + len(likes(range(100), [8, 9]))

    row, metric = run.best(), get_task(task).metrics[0]
    assert run.manifest["parent"]["run"] == str(tmp_path / "old")
    assert row["update_epochs"] < row["epochs_run"] < row["epochs"] == 12
    assert new.refitted == ("valid", "test")
    assert row[f"test_{metric}"] > run.summary.counts["before"][metric] + 0.05
    shutil.move(tmp_path / "old", tmp_path / "moved")
    assert pipelines.evaluate(run).metrics[metric] == pytest.approx(row[f"test_{metric}"])
    assert pipelines.update(tmp_path / "moved", tmp_path / "more.csv", out=tmp_path / "new").rows() == [row]
    again = pipelines.update(run, data_of(task, likes(range(130, 134))), out=tmp_path / "newer").best()
    assert (again["lr"], again["epochs"]) == (row["lr"], 12)
    with pytest.raises(UserError, match="already holds every row"):
        pipelines.update(run, added, out=tmp_path / "nothing")


def test_a_link_model_starts_from_its_old_rows_though_new_relations_move_the_reciprocals():
    ring, settings = [(i, 0, (i + 1) % 20) for i in range(20)], LinkSettings(pool="P4+E4", k=1, epochs=3)
    old = LinkTraining(Graph(20, 1, ring, []), settings).fit()
    training = LinkTraining(Graph(22, 2, [*ring, (20, 0, 3), (21, 1, 4)], []), settings)
    training.start_from(old)
    np.testing.assert_allclose(training.model().scores([1, 1], [0, 2])[:, :20], old.scores([1, 1], [0, 1]), rtol=1e-5)
    assert training.model().scores([1], [0]).min() > -100


@pytest.mark.parametrize("values", [{"pool": "P4"}, {"model": "als", "pool": "E4"}])
def test_a_ranker_starts_from_its_old_rows(values):
    pairs, settings = [(u, (u + i) % 10) for u in range(10) for i in range(3)], RankSettings(epochs=2, **values)
    old = RankTraining(Interactions(10, 10, pairs, []), settings).fit()
    training = RankTraining(Interactions(11, 11, [*pairs, (10, 0), (0, 10)], []), settings)
    training.start_from(old)
    np.testing.assert_allclose(training.model().scores([3])[:, :10], old.scores([3]), rtol=1e-5)


def test_a_jurys_experts_train_on_and_a_refit_starts_only_from_weights_that_may_know_as_much(tmp_path, monkeypatch):
    settings = SMALL["rank"] | {"model": "jury", "experts": "geoselect+neighbours", "refit": "all", "shortlist": 10}
    parent = pipelines.train("rank", data_of("rank", likes(range(100))), out=tmp_path / "old", settings=settings)
    starts, start_from = [], RankTraining.start_from
    monkeypatch.setattr(RankTraining, "start_from", lambda *both: (starts.append(both[1]), start_from(*both)))
    run = pipelines.update(parent, data_of("rank", likes(range(100, 120))), out=tmp_path / "new")
    assert [row["model"] for row in run.rows()][-1] == "jury"
    assert not pipelines.predict(run, ["p110"]).fallback.any()
    kept = [own["user_embeddings"] for own in (each.arrays() for each in starts) if "user_embeddings" in own]
    old = [next(v for k, v in own.items() if k.endswith("user_embeddings")) for own in stages(parent.model().arrays)]
    np.testing.assert_equal(kept, old)


def test_additions_join_train_where_the_splits_were_the_users_own(tmp_path):
    rows = likes(range(60)).sample(frac=1, random_state=0)
    for name, part in {"train": rows[60:], "valid": rows[:30], "test": rows[30:60]}.items():
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    parent = pipelines.train("link", tmp_path, out=tmp_path / "old", settings=SMALL["link"] | {"epochs": 2})
    run = pipelines.update(parent, pd.concat([likes(range(60, 80)), rows[:60]]), out=tmp_path / "new")
    assert [run.summary.counts[f"added_{split}"] for split in SPLITS] == [120, 0, 0]
    with pytest.raises(UserError, match="keeps the run's pool"):
        pipelines.update(parent, rows, out=tmp_path / "other", settings={"pool": "E2"})
    with pytest.raises(UserError, match="lies in the input"):
        pipelines.update(parent, rows, out=tmp_path / "old" / "new")


@pytest.mark.parametrize("task", SMALL)
def test_a_released_run_is_updated_and_combined(task, released, tmp_path):
    parent = pipelines.open_run(released / task / "run")
    first, *rest = next(iter(spelled(parent)[1]["train"]))
    run = pipelines.update(parent, [(f"new {first}", *rest)], out=tmp_path / "new")
    metric = get_task(task).metrics[0]
    assert run.summary.counts["before"][metric] == pytest.approx(parent.best()[f"test_{metric}"], abs=0.01)
    assert run.best()[f"test_{metric}"] == pytest.approx(parent.best()[f"test_{metric}"], abs=0.03)
    assert pipelines.combine(parent, out=tmp_path / "jury").best()["status"] == "complete"


def test_new_samples_extend_a_released_factorisation_and_teach_its_classifier(released, tmp_path):
    parent, rows = pipelines.open_run(released / "tensor" / "run"), pd.read_csv(*released.glob("tensor/*.csv"))
    sample = rows.columns[0]
    new = rows[rows[sample].isin(rows[sample].unique()[:30])].assign(**{sample: lambda own: "new " + own[sample]})
    run = pipelines.update(parent, new, out=tmp_path / "new")
    before, after = parent.model().arrays, run.model().arrays
    trained = len(before["factor0"])
    np.testing.assert_equal((after["factor0"][:trained], after["factor1"]), (before["factor0"], before["factor1"]))
    np.testing.assert_allclose(after["factor0"][trained:], pipelines.predict(parent, new).filter(like="factor"))
    np.testing.assert_equal(after["weights"][trained + 30 :], before["weights"][trained:])
    assert not np.allclose(after["classifier"], before["classifier"])
    assert pipelines.evaluate(run).metrics["accuracy"] == run.best()["test_accuracy"]
    assert len(pipelines.similar(run, [new[sample].iloc[0]])) == 10
    with pytest.raises(UserError, match="give them names of their own"):
        pipelines.update(run, new, out=tmp_path / "again")
