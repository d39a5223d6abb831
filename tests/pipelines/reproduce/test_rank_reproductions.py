import pandas as pd
import pytest

from pipelines.reproduce import rank_baselines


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
