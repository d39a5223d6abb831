import io
import json

import pandas as pd
import pytest

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.settings import defaults
from pipelines.reporting.tables import results, results_text
from pipelines.runs import open_run, writer
from pipelines.runs.layout import RunLayout
from pipelines.runs.manifest import Identity
from pipelines.tasks.contract import Summary
from tests.pipelines.toy import TASK


def write_run(folder, trials, data_hash="abc"):
    """Each trial is its stage, its settings, and its measurements."""
    identity = Identity("toy", "search", data_hash, [{}], defaults(TASK))
    layout = RunLayout(storage.locate(folder))
    run = writer.RunWriter(layout, TASK, identity, dataset="numbers", summary=Summary({}), check_lock=lambda: None)
    for stage, settings, measured in trials:
        plan = run.add_plan(stage, defaults(TASK) | settings)
        run.add_row(plan, {"status": "complete", "data_hash": data_hash, "seconds": 1.0} | measured)
    return folder


def final(seed, test, **settings):
    return "final", {"x": 0.9, "seed": seed} | settings, {"valid_score": 0.8, "test_score": test}


@pytest.fixture
def run(tmp_path):
    searched = [
        ("search", {"x": 0.1, "k": 1}, {"valid_score": 0.1, "seconds": 1.0}),
        ("search", {"x": 0.9, "k": 2}, {"valid_score": 0.9, "seconds": 5.0}),
        ("search", {"x": 0.5, "k": 1}, {"valid_score": 0.5, "seconds": 9.0}),
        ("search", {"x": 0.7, "k": 3}, {"status": "diverged"}),
    ]
    return write_run(tmp_path / "a", [*searched, final(0, 0.5), final(1, 0.6), final(2, 0.7)])


def test_finals_come_first_as_mean_and_sample_deviation(run):
    table = results(run)
    assert table["trial"].tolist() == [5, 2, 3, 1, 4]
    assert table.loc[0, ["seeds", "test_score", "test_score_std"]].tolist() == pytest.approx([3, 0.6, 0.1])
    assert "0.6000 ± 0.1000" in results_text(run, top=1)


def test_runs_merge_over_seeds_but_not_over_data_and_count_a_seed_once(run, tmp_path):
    more = write_run(tmp_path / "b", [final(2, 0.7), final(3, 1.0)])
    other = write_run(tmp_path / "c", [final(4, 0.0)], data_hash="def")
    table = results(run, more, other, where=["stage=final"]).set_index("run")
    assert table["seeds"].to_dict() == {"a": 4, "c": 1}
    assert table.loc["a", "test_score"] == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("options", "trials"),
    [
        ({"where": ["x<0.6"]}, [3, 1]),
        ({"where": ["Status != complete"]}, [4]),
        ({"where": ["k=1", "valid_score>=0.5"]}, [3]),
        ({"where": ["valid_score=null"]}, [4]),
        ({"group_by": ["k"]}, [5, 3, 4]),
        ({"pareto": True}, [2, 1]),
        ({"top": 2}, [5, 2]),
    ],
)
def test_lines_are_chosen_as_asked(run, options, trials):
    assert results(run, **options)["trial"].tolist() == trials


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": ["staus=complete"]}, "did you mean status"),
        ({"where": ["x"]}, "no condition"),
        ({"where": ["x<big"]}, "holds numbers"),
        ({"group_by": ["colour"]}, "no column 'colour'"),
    ],
)
def test_a_bad_choice_is_refused(run, options, message):
    with pytest.raises(UserError, match=message):
        results(run, **options)


def test_csv_and_json_hold_every_column_at_full_precision(run):
    table = results(run)
    from_csv = pd.read_csv(io.StringIO(results_text(run, style="csv")))
    for read in (from_csv, pd.DataFrame(json.loads(results_text(run, style="json")))):
        assert list(read) == list(table)
        assert read.loc[0, "test_score_std"] == pytest.approx(table.loc[0, "test_score_std"], rel=1e-12)


def test_a_run_with_no_trial_yet_has_its_columns_and_an_empty_table(tmp_path):
    write_run(tmp_path, [])
    assert "valid_score" in pd.read_parquet(tmp_path / "results")
    assert (results_text(tmp_path), results_text(tmp_path, style="json")) == ("", "[]")


def test_the_snapshot_changes_no_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_SNAPSHOT_EVERY", 3)
    statuses = ["complete", "failed", "pruned", "complete"]
    write_run(tmp_path, [("search", {}, {"status": status}) for status in statuses])
    (tmp_path / "results" / "000001.parquet").unlink()
    assert (tmp_path / "snapshot.parquet").exists()
    pd.testing.assert_frame_equal(open_run(tmp_path).results(), pd.read_parquet(tmp_path / "results"))
