from dataclasses import replace

import pandas as pd
import pytest

from pipelines.reproduce import rank_baselines, rank_movielens, reproduce
from pipelines.reproduce.rank_grids import CONTESTS, Contest
from pipelines.tasks.rank.demo import write_demo_interactions


@pytest.mark.parametrize("contest", CONTESTS.values())
def test_every_model_gets_as_many_candidates(contest):
    assert len({len(grid) for grid in (*contest.grids.values(), *contest.variants.values(), contest.implicit)}) == 1


@pytest.mark.usefixtures("trials_in_process")
def test_a_split_copy_is_merged_an_official_split_is_refitted_and_validation_chooses(tmp_path, monkeypatch):
    for name, turn in (("genres", 0), ("official", 1)):
        (tmp_path / name).mkdir()
        for split, items in (("train", range(8)), ("test", range(8, 10))):
            lines = [f"u{u},i{u % 6 * 10 + (item + turn * u // 6) % 10}" for u in range(48) for item in items]
            (tmp_path / name / f"{split}.csv").write_text("\n".join(["user,item", *lines]))
    grids = {"als": [{"pool": pool, "reg": 1} for pool in ("E1", "E6")]}
    rival = [{"factors": factors, "regularization": 1} for factors in (1, 6)]
    contests = {
        "genres": Contest(grids, rival, seeds=2),
        "official": Contest(grids, rival, cutoff=3, official=True, variants={"flat": [{"pool": "E4"}]}),
    }
    monkeypatch.setenv("GEOSWIFT_DATA", str(tmp_path))
    monkeypatch.setattr(rank_baselines, "CONTESTS", contests)
    out = tmp_path / "out"
    for _ in range(2):
        rank_baselines.run(str(out), gpu=False)
        table = pd.read_parquet(out / "table.parquet").set_index(["model", "data"])
        assert list(table.chosen["als"]) == ["pool=E6, reg=1"] * 2
        assert list(table.chosen["implicit's ALS"]) == ["factors=6, regularization=1"] * 2
        trials = pd.concat(pd.read_parquet(out / "genres" / name / "results") for name in ("tuning", "seeds"))
        assert table["map"]["als", "genres"] == pytest.approx(trials.query("pool == 'E6'").test_map.mean())
        # Under the copy's own split, training would never have met the test items.
        assert (table["map"] > 0.8).all()
    (refitted,) = pd.read_parquet(out / "official" / "refitted-als" / "tuning" / "results").itertuples()
    assert (refitted.refit, refitted.test_coverage) == ("true", table.coverage["als", "official"])
    assert list(pd.read_parquet(out / "official" / "table.parquet").model) == ["als", "flat"]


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
