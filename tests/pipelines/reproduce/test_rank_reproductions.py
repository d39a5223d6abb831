from dataclasses import replace

import pandas as pd
import pytest

from pipelines.reproduce import rank_baselines, rank_movielens, reproduce
from pipelines.tasks.rank.demo import write_demo_interactions


def test_every_model_gets_as_many_candidates():
    assert len({len(rank_baselines.line(model).grid) for model in rank_baselines.CHOICES}) == 1


@pytest.mark.usefixtures("trials_in_process")
def test_a_split_copy_is_merged_and_the_choice_is_made_on_validation_and_resumed(tmp_path, monkeypatch):
    data, out = tmp_path / "genres", tmp_path / "out"
    data.mkdir()
    for split, items in (("train", range(8)), ("test", range(8, 10))):
        lines = [f"u{user},i{user % 6 * 10 + item}" for user in range(60) for item in items]
        (data / f"{split}.csv").write_text("\n".join(["user,item", *lines]))
    monkeypatch.setenv("GEOSWIFT_DATA", str(tmp_path))
    monkeypatch.setattr(rank_baselines, "DATA", ["genres"])
    monkeypatch.setattr(rank_baselines, "CHOICES", {"als": {"pool": ("E1", "E6"), "reg": (1,)}})
    for _ in range(2):
        rank_baselines.run(str(out), gpu=False)
        (line,) = pd.read_parquet(out / "table.parquet").itertuples()
        trials = pd.concat(pd.read_parquet(out / "genres" / name / "results") for name in ("tuning", "seeds"))
        finals = trials.query("pool == 'E6'")
        assert (line.chosen, list(finals.seed)) == ("pool=E6, reg=1", [0, 1, 2])
        # Under the copy's own split, training would never have met the test items.
        assert line.map == pytest.approx(finals.test_map.mean())
        assert line.map > 0.8


@pytest.mark.usefixtures("trials_in_process")
def test_the_movielens_table_is_made_from_tiny_data(tmp_path, monkeypatch):
    def shortened(line):
        return replace(line, settings={**line.settings, "epochs": 1}, grid=line.grid[-2:])

    lines = [shortened(line) for line in rank_movielens.lines()]
    monkeypatch.setattr(rank_movielens, "lines", lambda: lines)
    monkeypatch.setattr(rank_movielens, "DATA", str(write_demo_interactions(tmp_path, users=60, items=80, each=15)))
    monkeypatch.setattr(rank_movielens, "SEEDS", 2)
    reproduce("rank-movielens", out=tmp_path / "out")
    table = pd.read_parquet(tmp_path / "out" / "table.parquet")
    assert dict(table.recipe.value_counts()) == {"paper": 7, "ours": 5, "baseline": 2}
    assert table.map_std.notna().all()
    baselines = table.query("recipe == 'baseline'").set_index("model")
    assert baselines["map"]["EASE"] > baselines["map"]["popularity"] + 0.1
    assert list(baselines.chosen.fillna("")) in (["", "reg 300"], ["", "reg 1000"])
