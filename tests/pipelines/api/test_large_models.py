"""Models that are trained in partitions, and read from their files in pieces."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import pipelines
from geoselect.link.scorer import Embedded
from geoselect.retrieval import reranker
from geoselect.tables import mapped
from pipelines import UserError
from pipelines.api.training import train_many
from pipelines.base import storage
from pipelines.base.errors import Damaged
from pipelines.base.settings import resolve
from pipelines.engine.trials import checkpoint, loop
from pipelines.tasks.contract import Summary, Worker
from pipelines.tasks.link.task import load_of
from pipelines.tasks.model_files import read_arrays, write_arrays
from pipelines.tasks.registry import get_task
from pipelines.tasks.retrieval import schemes

SMALL = {"pool": "P4+D4", "epochs": 3, "valid_every": 1}


@pytest.fixture
def all_is_large(monkeypatch):
    def patch():
        monkeypatch.setattr(mapped, "LARGE_BYTES", 100)
        monkeypatch.setattr(mapped, "PIECE_BYTES", 1024)
        monkeypatch.setattr("pipelines.tasks.link.predicting._MOST_INDEXED", 0)

    return patch


def test_large_tables_make_an_ordinary_safetensors_file_and_stay_in_it(tmp_path, all_is_large):
    rng, file = np.random.default_rng(0), tmp_path / "weights"
    arrays = {name: rng.random((300, 3), np.float32) for name in ("embeddings", "item_embeddings", "alpha")}
    arrays |= {"sizes": np.arange(3), "loopless": np.ones(3, bool), "module.embeddings": rng.random((300, 3))}
    all_is_large()
    write_arrays(storage.locate(file), arrays)
    np.testing.assert_equal({name: safetensors.numpy.load_file(file)[name] for name in arrays}, arrays)
    np.testing.assert_equal(found := read_arrays(storage.locate(file)), arrays)
    assert {name for name in found if mapped.is_mapped(found[name])} == {"embeddings", "item_embeddings"}
    (tmp_path / "cut").write_bytes(file.read_bytes()[:-9])
    with pytest.raises(Damaged):
        read_arrays(storage.locate(tmp_path / "cut"))


def test_answers_in_pieces_are_those_of_the_whole_model(tmp_path, trials_in_process, all_is_large):
    data, _ = get_task("link").demo(tmp_path)
    run = train_many("link", data, out=tmp_path / "run", grid=[SMALL | {"partitions": 4, "refit": "true"}])
    ids, relation = run.model().tables["entities"]["id"].to_pylist(), run.model().tables["relations"]["id"][0].as_py()
    queries = [(ids[3], relation, "?"), ("?", relation, ids[-1]), (ids[5], relation, ids[-2])]

    def answers(out):
        pipelines.export(run, out=out)
        lists = {}, {"keep_known": True, "top": 1000}, {"allow": ids[::7]}, {"deny": ids[::2]}
        found = [pipelines.predict(run, queries, **given) for given in lists]
        found += [pipelines.load(run).predict(queries), pipelines.similar(run, ids[:2])]
        return [*found, pd.read_parquet(out / "entities.parquet"), pd.DataFrame([pipelines.evaluate(run).metrics])]

    whole = answers(tmp_path / "whole")
    assert whole[-1]["mrr"][0] == pytest.approx(run.best()["test_mrr"])
    all_is_large()
    assert mapped.is_mapped(run.model().arrays["embeddings"])
    for found, expected in zip(answers(tmp_path / "pieces"), whole, strict=True):
        pd.testing.assert_frame_equal(found, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["link", "rank"])
def test_rows_on_the_disk_train_the_model_that_rows_in_memory_do(name, tmp_path, all_is_large, monkeypatch):
    task, prepared = get_task(name), storage.locate(tmp_path / "prepared")
    settings = resolve(task, SMALL | {"partitions": 4})
    task.prepare(storage.locate(task.demo(tmp_path)[0]), settings, prepared)

    def trained():
        list((training := task.start(data := task.load(prepared, Worker()), settings, Worker())).epochs())
        return mapped.is_mapped(data.splits["train"]), training.model(), training.test()

    # The first rows are drawn piece by piece, so both trainings need pieces of one size.
    monkeypatch.setattr(mapped, "PIECE_BYTES", 1024)
    with monkeypatch.context() as patch:
        patch.setattr(mapped, "empty", np.empty)
        whole = trained()
    all_is_large()
    on_disk = trained()
    assert (whole[0], on_disk[0]) == (False, True)
    np.testing.assert_equal(dict(on_disk[1].arrays), dict(whole[1].arrays))
    assert on_disk[1].tables == whole[1].tables
    assert on_disk[2] == pytest.approx(whole[2], abs=1e-4)


def test_a_ranking_model_answers_in_pieces_as_it_does_whole(tmp_path, trials_in_process, all_is_large):
    data, _ = get_task("rank").demo(tmp_path)
    run = train_many("rank", data, out=tmp_path / "run", grid=[SMALL | {"cutoff": 5}])
    users, items = (run.model().tables[name]["id"].to_pylist() for name in ("users", "items"))

    def answers():
        lists = {}, {"keep_known": True, "top": 1000}, {"allow": items[::7]}, {"given": {"new": items[:3]}}
        found = [pipelines.predict(run, [*users[:9], "new"], **given) for given in lists]
        return [*found, pd.DataFrame([pipelines.evaluate(run).metrics])]

    whole = answers()
    all_is_large()
    assert len(list(get_task("rank").single(run.model().arrays, run.settings()).pieces())) > 1
    for found, expected in zip(answers(), whole, strict=True):
        pd.testing.assert_frame_equal(found, expected, atol=1e-4)


def test_an_indexed_jury_is_stored_with_its_index_and_answers_without_scoring_all(
    tmp_path, trials_in_process, all_is_large, monkeypatch
):
    monkeypatch.setattr("geoselect.link.index.INDEXED_FROM", 0)
    monkeypatch.setattr(reranker, "_EPOCHS", 2)
    data, _ = get_task("link").demo(tmp_path)
    settings = {"model": "jury", "pool": "E8", "epochs": 3, "shortlist": 20, "mirrors": "apart"}
    run = pipelines.train("link", data, out=tmp_path / "run", settings=settings)
    assert {"index0.lists", "index1.lists", "before_drawn.index0.lists"} <= set(run.model().arrays)
    queries = [("cycle0/0", "opposite", "?"), ("?", "child_of", "tree0/a")]
    assert pipelines.evaluate(run).metrics["mrr"] == pytest.approx(run.best()["test_mrr"])
    assert run.best()["test_mrr"] > run.results().test_mrr[:2].max()
    by_rows = pipelines.predict(run, queries, top=3, deny=["tree2/ccc"])
    all_is_large()
    monkeypatch.setattr(Embedded, "scores_among", lambda *_: pytest.fail("it scored all entities"))
    pd.testing.assert_frame_equal(pipelines.predict(run, queries, top=3), by_rows, atol=1e-4)


def test_auto_takes_partitions_for_a_model_beyond_its_gpu(monkeypatch):
    monkeypatch.setattr("geoselect.memory.free_bytes", lambda device: 1e9 if device == "cuda" else np.inf)
    settings = resolve(get_task("link"), {"pool": "E1000"})
    load = load_of(settings, 500_000, 1_000_000)
    assert [schemes.partitions_for(settings, load, Worker(device)) for device in ("cpu", "cuda")] == [0, 6]


def test_two_workers_in_partitions_save_the_model_that_they_validated(tmp_path, ray_instance):
    data, _ = get_task("link").demo(tmp_path)
    run = pipelines.train("link", data, out=tmp_path / "run", settings=SMALL | {"scheme": "partitions"}, workers=2)
    for split in ("valid", "test"):
        assert pipelines.evaluate(run, split=split).metrics["mrr"] == pytest.approx(run.best()[f"{split}_mrr"])
    assert run.best()["partitions_run"] == 4
    assert run.history()["loss"].is_monotonic_decreasing


@pytest.mark.parametrize("name", ["link", "rank"])
@pytest.mark.parametrize("schemes", [({"scheme": "partitions"}, {}), ({}, {"scheme": "partitions"})])
def test_a_checkpoint_goes_on_in_the_scheme_that_wrote_it(name, schemes, tmp_path):
    task, folder = get_task(name), storage.locate(tmp_path / "checkpoint")
    first, second = (resolve(task, SMALL | each) for each in schemes)
    data = task.code(task.open(storage.locate(task.demo(tmp_path)[0]), first), first)[0]
    training = task.start(data, first, Worker())
    checkpoint.save(folder, training, Worker(), [next(epochs := training.epochs())], 0.0)
    rest, again = [epoch.loss for epoch in epochs], task.start(data, second, Worker())
    checkpoint.restore(folder, again, Worker())
    assert again.partitions == training.partitions
    assert [epoch.loss for epoch in again.epochs()] == rest


@pytest.mark.parametrize(
    ("given", "entities", "worker", "expected"),
    [
        ({}, 50_000, Worker(), 0),
        ({}, 50_000, Worker(count=2), 4),
        ({}, 500, Worker(count=2), 0),
        ({}, 50_000, Worker("cuda:0", count=2), 0),
        ({"scheme": "exact"}, 50_000, Worker(count=2), 0),
        ({"update_epochs": 1}, 50_000, Worker(count=2), 0),
        ({"partitions": 7}, 500, Worker(count=3), 12),
    ],
)
def test_the_scheme_follows_the_workers(given, entities, worker, expected, monkeypatch):
    monkeypatch.setattr(schemes, "_least_room", lambda *_: (1e12, 1e12))
    settings = resolve(get_task("link"), given)
    assert schemes.partitions_for(settings, load_of(settings, entities, 10 * entities), worker) == expected


@pytest.mark.parametrize(("entities", "triples", "expected"), [(135, 5000, 0), (5_000_000, 50_000_000, None)])
def test_many_workers_on_a_small_machine_train_a_small_graph_and_refuse_a_large(
    entities, triples, expected, monkeypatch
):
    monkeypatch.setattr(
        "torch.distributed.all_gather_object", lambda found, _: found.__setitem__(slice(8), [("a", 4e9, np.inf)] * 8)
    )
    settings = resolve(get_task("link"), {})
    with pytest.raises(UserError, match="fewer --workers") if expected is None else nullcontext():
        assert schemes.partitions_for(settings, load_of(settings, entities, triples), Worker(count=8)) == expected


def test_every_long_epoch_is_followed_by_a_checkpoint(tmp_path, trials_in_process, monkeypatch):
    saved = []
    monkeypatch.setattr(checkpoint, "save", lambda folder, training, worker, history, _: saved.append(len(history)))
    monkeypatch.setattr(loop, "_LEAST_GAP_S", 1000)
    monkeypatch.setattr(loop, "_LONG_EPOCH_S", 0)
    train_many("link", get_task("link").demo(tmp_path)[0], out=tmp_path / "run", grid=[SMALL])
    assert saved == [1, 2, 3, 4], "the last is the refit's"


def test_a_model_beyond_the_memory_gets_the_fewest_partitions_that_fit():
    settings = resolve(get_task("link"), {"pool": "E1000", "memory_gb": 1.5})
    count = schemes.partitions_for(settings, load := load_of(settings, 1_200_000, 1_000_000), Worker())
    assert load.needed(count) <= 1.5e9 < load.needed(count - 2)


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("link", {"memory_gb": 0.1}, "memory_gb is 0.1; raise it"),
        ("link", {"scheme": "exact", "partitions": 4}, "leave out one"),
        ("rank", {"scheme": "partitions", "smoothing": 1}, "set smoothing=0"),
        ("rank", {"partitions": 2, "model": "ease"}, "model=ease is held whole"),
    ],
)
def test_a_scheme_that_cannot_work_is_refused_with_its_cure(name, given, message):
    task, summary = get_task(name), Summary(dict.fromkeys(("entities", "users", "items", "train"), 100))
    with pytest.raises(UserError, match=message):
        task.check(resolve(task, given), summary)
