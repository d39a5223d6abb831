import numpy as np
import pytest

from pipelines import UserError
from pipelines.base import storage
from pipelines.data.reading import Source
from pipelines.tasks import gated
from pipelines.tasks.contract import Worker
from pipelines.tasks.registry import get_task


def prepared(task, data, out):
    summary = task.prepare(storage.locate(data), task.settings(), storage.locate(out))
    return task.load(storage.locate(out), Worker()), summary


@pytest.mark.parametrize("name", ["link", "rank"])
def test_ray_data_prepares_large_data_as_the_driver_does_small(ray_instance, tmp_path, monkeypatch, name):
    task, streamed, dataset = get_task(name), [], Source.dataset
    file, _ = task.demo(tmp_path)
    monkeypatch.setattr(Source, "dataset", lambda source, *given: streamed.append(source) or dataset(source, *given))
    small, summary = prepared(task, file, tmp_path / "small")
    assert not streamed

    monkeypatch.setattr(gated, "RAY_DATA_BYTES", file.stat().st_size)
    large, same = prepared(task, file, tmp_path / "large")
    assert len(streamed) == 1
    assert (large.ids, same) == (small.ids, summary)
    for split, rows in small.splits.items():
        np.testing.assert_array_equal(large.splits[split], rows)


def test_a_mistake_that_ray_data_meets_names_its_line(ray_instance, tmp_path, monkeypatch):
    (tmp_path / "graph.tsv").write_text("a\tr\tb\n" * 50_000 + "a\tr\n")
    monkeypatch.setattr(gated, "RAY_DATA_BYTES", 0)
    with pytest.raises(UserError, match=r"line 50,?001"):
        prepared(get_task("link"), tmp_path / "graph.tsv", tmp_path / "out")
