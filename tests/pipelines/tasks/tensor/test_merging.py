"""Large tables go through Ray Data in pieces, and come out as small ones do in one process."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from pipelines.base.errors import UserError
from pipelines.base.storage import locate
from pipelines.tasks.contract import Worker
from pipelines.tasks.tensor import TASK, merging, splits
from pipelines.tasks.tensor.cells import Cells
from pipelines.tasks.tensor.planning import make_outline
from pipelines.tasks.tensor.settings import TensorSettings
from pipelines.tasks.tensor.sources import read_corpus

pytestmark = pytest.mark.usefixtures("ray_instance")

ROWS = 900


def rows(*shape):
    """With repeated cells, zeros and missing values."""
    random = np.random.default_rng(0)
    table = pd.DataFrame({f"m{mode}": 1 + random.integers(size, size=ROWS) for mode, size in enumerate(shape)})
    return table.assign(value=random.choice([0, np.nan, 0.1, 0.2, 0.3, 1, 2, 3], ROWS))


def in_parts(table, folder):
    folder.mkdir()
    for number in range(3):
        table[number * ROWS // 3 :][: ROWS // 3].to_csv(folder / f"part{number}.csv", index=False)
    return folder


def labelled(folder):
    table = rows(40, 300, 5).astype({"m1": str})
    table.loc[[5, 700], "m1"] = ""
    table = table.assign(label=np.where(table.index % 3, table.m0 % 2, None), group=table.m0 // 2)
    return in_parts(table, folder / "data"), {"folds": 2, "with_counts": True, "skip_empty": True}


def nearly_full(folder):
    """So that zeros are hidden too. With two samples, pieces must part within a sample."""
    return in_parts(rows(2, 40, 12), folder / "data"), {"measure": "auc"}


def sparse_tns(folder):
    rows(300, 50, 20).fillna(1).to_csv(folder / "data.tns", sep=" ", header=False, index=False)
    return folder / "data.tns", {"modes": "3,1,2"}


def prepared(data, given, out):
    out.mkdir()
    summary = asdict(TASK.prepare(locate(data), TensorSettings(**given), locate(out)))
    assert sorted(entry.name for entry in out.iterdir()) == ["columns", "outline"]
    shards = [TASK.load(locate(out), Worker("cpu", index, 2)) for index in range(2)]
    columns = [asdict(own) for shard in shards for view in (*shard.training, *shard.everything) for own in view]
    return summary, columns, {file.name: file.read_bytes() for file in (out / "outline").iterdir()}


@pytest.mark.parametrize("written", [labelled, nearly_full, sparse_tns])
def test_pieces_on_ray_give_what_one_process_gives(written, tmp_path, monkeypatch):
    data, given = written(tmp_path)
    summary, *rest = prepared(data, given, tmp_path / "alone")
    monkeypatch.setattr(merging, "PIECE_ROWS", ROWS // 3)
    assert asdict(make_outline(locate(data), TensorSettings(**given))[2]) == summary
    monkeypatch.setattr(merging, "MOST_CELLS", ROWS // 2)
    monkeypatch.setattr(splits, "_LOTS", 100)
    monkeypatch.delattr(Cells, "whole")
    summary["counts"]["total"] = pytest.approx(summary["counts"]["total"], rel=1e-12)
    shared, *others = prepared(data, given, tmp_path / "shared")
    assert shared == summary
    np.testing.assert_equal(others, rest)
    with pytest.raises(UserError, match="for one process"):
        make_outline(locate(data), TensorSettings(**given))


def test_pieces_are_even_though_there_are_fewer_samples(tmp_path, monkeypatch):
    monkeypatch.setattr(merging, "PIECE_ROWS", ROWS // 4)
    data, _ = nearly_full(tmp_path)
    nonzeros = read_corpus(locate(data), TensorSettings(), scratch=locate(tmp_path / "scratch")).content.stats.nonzeros
    assert len(nonzeros) == 4
    assert nonzeros.max() < 0.33 * nonzeros.sum()


def test_mistakes_across_blocks_keep_their_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(merging, "PIECE_ROWS", ROWS // 3)
    scratch, table = locate(tmp_path / "scratch"), rows(5, 5, 5)
    data = in_parts(table.assign(label=np.where(table.index < ROWS // 3, "a", "b")), tmp_path / "data")
    with pytest.raises(UserError, match="has the label 'a' and also 'b'"):
        read_corpus(locate(data), TensorSettings(), scratch=scratch)
    (file := tmp_path / "x.tns").write_text("1 2 1\n" * 400_000 + "0 2 1\n")
    with pytest.raises(UserError, match=r"x\.tns, line 400001: the index 0"):
        read_corpus(locate(file), TensorSettings(), scratch=scratch)


def test_a_worker_refuses_shards_that_cannot_fit_before_it_reads_them(tmp_path, monkeypatch):
    prepared(*nearly_full(tmp_path), tmp_path / "out")
    monkeypatch.setattr("swift.memory.machine_memory", lambda: 50_000)
    with pytest.raises(UserError, match="use more workers"):
        TASK.load(locate(tmp_path / "out"), Worker())
    assert len(TASK.load(locate(tmp_path / "out"), Worker("cpu", 0, 8)).training) == 1
