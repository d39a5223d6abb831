import hashlib
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from pipelines import UserError
from pipelines.base import storage
from pipelines.data import buckets, coding, executor
from pipelines.tasks.contract import Worker
from pipelines.tasks.model_files import read_model
from pipelines.tasks.registry import get_task
from pipelines.tasks.retrieval import task as retrieval_task
from pipelines.tasks.retrieval.coded import SPLITS

MERGED = {"repeats": False}
CASES = {
    "link-default": ("link", ["all"], {"split_seed": 3}, "4c18c0328d69"),
    "link": ("link", ["all"], {"split_seed": 3, "mirrors": "apart"}, "702a03406ea1"),
    "link-sparse": ("link", ["all"], {"valid_share": 0.45, "test_share": 0.45, "mirrors": "apart"}, "c487cb6dda57"),
    "link-limited": ("link", ["train", "test"], {"holdout_limit": 20}, "707d513dcdd8"),
    "rank-default": ("rank", ["all"], MERGED, "92975a61e438"),
    "rank": ("rank", ["all"], {"split_seed": 3, "split": "random", "low_ratings": "like"}, "cedc33503e5a"),
    "rank-time": (
        "rank",
        ["train", "test"],
        {**MERGED, "split": "time", "min_rating": 2, "weighting": "log"},
        "3ac743abf85d",
    ),
    "rank-moment": (
        "rank",
        ["all"],
        {**MERGED, "split": "moment", "weighting": "log", "low_ratings": "like"},
        "a3ef40809548",
    ),
}
"""The task, its tables, its settings, and the `digest` of the splits that runs were made with. It must not change."""


def write_case(folder, case):
    """Tables of three parts, with duplicates, empty ids, overlaps, ids that train lacks, tied times and low ratings."""
    name, tables, settings, _ = CASES[case]
    for place, table in enumerate(tables):
        (folder / table).mkdir(parents=True)
        for part in range(3):
            spread = np.arange(300) + 300 * part + 500 * place
            first, second, third = spread**2 % 131 % (60 + 9 * place), spread**3 % 7, spread * 7 % 193 // 2
            header, form = {
                "link": ("head,relation,tail\ne1,r1,", "e{0},r{1},e{2}"),
                "rank": ("user,item,rating,time\nu1,,1,1", "u{0},i{2},{1},{3}"),
            }[name]
            lines = map(form.format, first, second, third + 5 * place if name == "link" else third % 23, spread % 29)
            (folder / table / f"part-{part}.csv").write_text("\n".join([header, *lines]))
    task = get_task(name)
    return (
        task,
        storage.locate(folder / "all" if "all" in tables else folder),
        task.settings(skip_empty=True, **settings),
    )


def digest(coded):
    content = [coded.ids[name].to_pylist() for name in coded.ids], [coded.splits[split].tolist() for split in SPLITS]
    return hashlib.sha256(repr(content).encode()).hexdigest()[:12]


def prepared(task, data, settings, out):
    """The summary, the labels, and each split's rows from its files in the order of their names."""
    summary = task.prepare(data, settings, storage.locate(out))
    assert {file.name for file in out.iterdir() if file.is_dir()} == {"shards"}
    rows = {}
    for split in SPLITS:
        files = [pq.ParquetFile(file).read() for file in sorted((out / "shards" / f"split={split}").glob("*"))]
        assert {str(kind) for file in files for kind in file.schema.types} == {"int32"}
        rows[split] = [tuple(row.values()) for file in files for row in file.to_pylist()]
        assert rows[split] == sorted(set(rows[split]))
    return summary, dict(read_model(storage.locate(out)).tables), rows


@pytest.mark.parametrize("case", CASES)
def test_the_splits_stay_as_they_were_drawn_however_the_rows_are_cut(tmp_path, monkeypatch, case):
    task, data, settings = write_case(tmp_path / "data", case)
    whole = prepared(task, data, settings, tmp_path / "whole")
    assert digest(task.load(storage.locate(tmp_path / "whole"), Worker())) == CASES[case][3]
    monkeypatch.setattr("pipelines.data.reading.text.BLOCK_CHARACTERS", 700)
    monkeypatch.setattr(buckets, "PART_ROWS", 11)
    assert prepared(task, data, settings, tmp_path / "cut") == whole


@pytest.mark.parametrize("case", ["link-limited", "rank-time"])
def test_ray_data_prepares_large_data_as_the_driver_does_small(ray_instance, tmp_path, monkeypatch, case):
    task, data, settings = write_case(tmp_path / "data", case)
    steps, on_ray = [], executor.map_on_ray
    monkeypatch.setattr(executor, "map_on_ray", lambda work, items: steps.append(len(items)) or on_ray(work, items))
    small = prepared(task, data, settings, tmp_path / "small")
    assert not steps
    assert len(small[0].warnings) >= 4

    monkeypatch.setattr(retrieval_task, "RAY_DATA_BYTES", 0)
    monkeypatch.setattr(buckets, "PART_ROWS", 600)
    # Too little for one process to do it all.
    monkeypatch.setattr(coding, "machine_memory", lambda: 100_000)
    assert prepared(task, data, settings, tmp_path / "large") == small
    assert len(steps) >= 5
    assert min(steps) > 1
    with pytest.raises(UserError, match="use a larger machine"):
        task.inspect(data, settings)


def test_a_large_archive_is_read_by_the_driver_and_prepared_by_ray_data(ray_instance, tmp_path, monkeypatch):
    task, _, settings = write_case(tmp_path / "data", "rank-default")
    data = storage.locate(shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "data" / "all"))
    small = prepared(task, data, settings, tmp_path / "small")
    monkeypatch.setattr(retrieval_task, "RAY_DATA_BYTES", 0)
    assert prepared(task, data, settings, tmp_path / "large") == small


def test_the_first_mistake_that_ray_data_meets_names_its_line(ray_instance, tmp_path, monkeypatch):
    (data := tmp_path / "data").mkdir()
    (data / "part-0.tsv").write_text("a\tr\tb\nb\tr\tc\n" * 25_000 + "a\tr\n")
    (data / "part-1.tsv").write_text("a\tr\tb\nb\tr\tc\n" * 15_000 + "a\tr\n")
    monkeypatch.setattr(retrieval_task, "RAY_DATA_BYTES", 0)
    monkeypatch.setattr(buckets, "PART_ROWS", 30_000)
    task = get_task("link")
    with pytest.raises(UserError, match=r"^\S+part-0.tsv, line 50,?001[^\n]*$"):
        task.prepare(storage.locate(data), task.settings(), storage.locate(tmp_path / "out"))
