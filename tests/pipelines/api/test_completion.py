"""A table of counts with gaps, from `train` with no settings to the filled table and the report."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import pipelines
from pipelines import UserError
from pipelines.base import storage
from pipelines.data.frames import as_location
from pipelines.tasks.contract import Request, Summary, Worker
from pipelines.tasks.registry import get_task
from pipelines.tasks.tensor.cells import Cells
from pipelines.tasks.tensor.gaps import held_like_gaps
from pipelines.tasks.tensor.planning import make_outline
from pipelines.tasks.tensor.shards import Shard
from swift.tensors import as_tensor, unfold_all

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
    assert (best["model"], made.run.manifest["objective"]) == ("completion", "valid_skill")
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


def test_one_large_gap_still_leaves_cells_to_validate_and_to_test():
    x = np.random.default_rng(0).poisson(9, (10, 20, 24)).astype(float)
    x[3] = np.nan
    held = held_like_gaps(Cells.of(as_tensor(x)), 0.1, 10_000, np.random.default_rng(0))
    assert [len(held[split].places) > 200 for split in ("valid", "test")] == [True, True]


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


@pytest.mark.parametrize(("deviation", "ordered"), [(14, True), (40, True), (14, False)])
def test_untuned_swift_tells_classes_apart_by_two_events_along_an_ordered_mode(tmp_path, deviation, ordered):
    """Four centres lie five deviations apart. With the labels shuffled, their order says nothing and is not used."""
    random, classes = np.random.default_rng(0), np.arange(600) // 2 % 4
    times = np.round(deviation * (5 + 5 * classes + random.normal(size=600))).astype(int)
    times = times if ordered else random.permutation(5000)[times]
    pd.DataFrame({"sample": np.arange(600) // 2, "hour": times, "label": classes}).to_csv(
        tmp_path / "e.csv", index=False
    )
    task = get_task("tensor")
    outline, tensors, summary = make_outline(storage.locate(tmp_path / "e.csv"), task.settings())
    settings = task.settings(**task.plan({}, summary)[0])
    assert settings.cost == ("none,line" if ordered else "cosine")
    if ordered:
        trained = [
            Cells.of(whole).tensor([np.arange(view.trained), np.arange(view.shape[1])])
            for whole, view in zip(tensors, outline.splits.views, strict=True)
        ]
        training = task.start(
            Shard(outline, [*map(unfold_all, trained)], [*map(unfold_all, tensors)]), settings, Worker()
        )
        list(training.epochs())
        assert min(training.best().valid["accuracy"], training.test()["accuracy"]) >= 0.95
        answers = task.answers(training.model(), settings)
        request = Request(as_location(pd.DataFrame({"sample": ["new"], "hour": [deviation * 10 + 0.25]}), "queries"))
        assert answers.predict(answers.questions(request).rows, request)["class"].to_pylist() == ["1"]
