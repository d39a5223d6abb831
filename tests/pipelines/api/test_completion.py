"""A table of counts with gaps, from `train` with no settings to the filled table and the report."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import pipelines
from pipelines import UserError
from pipelines.tasks.contract import Summary
from pipelines.tasks.registry import get_task

DAYS = pd.date_range("2024-01-01", periods=84)


@pytest.fixture(scope="module")
def made(in_process, tmp_path_factory):
    """Two days have no rows at all, and some values are empty. The dates do not sort as text."""
    random, root = np.random.default_rng(0), tmp_path_factory.mktemp("counts")
    week = np.array([3, 3, 3, 3, 4, 1, 0.3])[DAYS.dayofweek]
    level = np.exp(random.normal(0, 0.5, (30, 2)) @ [np.sin(np.arange(84) / 9), np.cos(np.arange(84) / 5)])
    index = pd.MultiIndex.from_product(
        [[f"s{n}" for n in range(30)], DAYS.strftime("%d/%m/%Y")], names=["store", "date"]
    )
    truth = pd.Series(random.poisson(30 * week * level).ravel(), index, name="count")
    rows = truth.mask(random.random(len(truth)) < 0.15).drop(["10/02/2024", "15/03/2024"], level="date").reset_index()
    rows.sample(frac=1, random_state=0).to_csv(root / "sales.csv", index=False)
    with in_process():
        run = pipelines.train("tensor", root / "sales.csv", out=root / "run")
        plain = pipelines.train(
            "tensor", root / "sales.csv", out=root / "plain", settings={"model": "cp-apr", "rank": 3}
        )
    return SimpleNamespace(run=run, plain=plain, truth=truth, rows=rows, root=root)


def test_the_default_suits_the_data_says_why_and_beats_group_means(made):
    best, notes = made.run.best(), " ".join(made.run.summary.notes)
    assert (best["model"], made.run.manifest["objective"]) == ("completion", "valid_r2")
    assert "so the default model is completion" in notes
    assert "lacks 2 dates" in notes
    assert best["test_rmse"] < 0.6 * best["test_means_rmse"]
    assert pipelines.evaluate(made.run).metrics == pytest.approx(
        {k[5:]: v for k, v in best.items() if k.startswith("test_") and v}
    )
    assert pipelines.results(made.run, made.plain, compare=True).metric.tolist()[:2] == ["rmse", "mae"]
    task, summary = get_task("tensor"), made.run.summary
    assert "model" not in task.plan({"cost": "none"}, summary)[0]
    assert "model" not in task.plan({}, Summary({**summary.counts, "full": 0.01}))[0]


@pytest.mark.parametrize("which", ["run", "plain"])
def test_every_gap_is_filled_with_an_interval(made, which):
    run = getattr(made, which)
    filled = pipelines.predict(run, ask="missing")
    assert list(filled) == ["store", "date", "expected", "low", "high"]
    filled = filled.set_index(["store", "date"])
    assert set(filled.index) == set(made.truth.index) - set(made.rows.dropna().set_index(["store", "date"]).index)
    assert made.truth[filled.index].between(filled.low, filled.high).mean() == pytest.approx(0.9, abs=0.08)
    cells = pipelines.predict(run, filled.index.to_frame(index=False), ask="cells")
    np.testing.assert_allclose(cells.expected, filled.expected)
    with pytest.raises(UserError, match="leave QUERIES out"):
        pipelines.predict(run, cells, ask="missing")


def test_dates_come_in_even_steps_and_the_report_draws_the_components_along_them(made):
    pipelines.export(made.run, out=made.root / "tables")
    assert pd.read_parquet(made.root / "tables" / "mode2.parquet").label.tolist() == DAYS.strftime("%d/%m/%Y").tolist()
    weights = pd.read_parquet(made.root / "tables" / "components.parquet").groupby("component").weight.first()
    assert weights.is_monotonic_decreasing
    pipelines.report(made.run, out=made.root / "report.html")
    page = (made.root / "report.html").read_text()
    assert ("Components along date" in page, "Components along store" in page) == (True, False)
    assert "Expected against held-out values" in page
