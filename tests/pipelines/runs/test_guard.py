from pathlib import Path

import pytest

import pipelines
from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.runs.guard import destination, refuse_foreign
from pipelines.runs.layout import PREPARED, RECORDS, RunLayout


@pytest.fixture
def run(tmp_path):
    layout = RunLayout(storage.locate(tmp_path / "run"))
    storage.write_json(layout.manifest, {"format": 1, "task": "rank", "summary": {"counts": {}}})
    return pipelines.open_run(tmp_path / "run")


def test_the_guard_knows_every_place_of_the_layout():
    layout = RunLayout(storage.locate("/run"))
    places = [getattr(layout, name) for name in vars(RunLayout) if not name.startswith("_") and name != "folder"]
    assert {Path((place(1) if callable(place) else place).path).parts[2] for place in places} == RECORDS


@pytest.mark.parametrize("name", ["models/000001/x.html", "compared/x.html", "errors/x.html", f"{PREPARED}/x.html"])
@pytest.mark.parametrize("call", [pipelines.write_predictions, pipelines.export, pipelines.report])
@pytest.mark.parametrize("folder", ["run", "link"])
def test_no_output_lands_on_a_runs_records(run, tmp_path, folder, call, name):
    (tmp_path / "link").symlink_to(tmp_path / "run")
    with pytest.raises(UserError, match="the run's own records"):
        call(run, out=tmp_path / folder / name)


@pytest.mark.parametrize("name", ["models/000001/entities.parquet", "snapshot.parquet"])
def test_predictions_replace_no_table_of_the_run(run, tmp_path, name):
    with pytest.raises(UserError, match="the run's own records"):
        pipelines.write_predictions(run, out=tmp_path / "run" / name)


@pytest.mark.parametrize("name", ["report.html", "results.csv", "models-exported/README.md"])
def test_an_output_may_lie_beside_the_records(run, tmp_path, name):
    assert destination(tmp_path / "run" / name, [run]).path == str(tmp_path / "run" / name)


def test_a_run_begins_beside_its_prepared_data_but_not_beside_a_record(tmp_path):
    (tmp_path / PREPARED).mkdir()
    refuse_foreign(layout := RunLayout(storage.locate(tmp_path)))
    (tmp_path / "snapshot.parquet").touch()
    with pytest.raises(UserError, match=r"holds snapshot\.parquet but is not a run"):
        refuse_foreign(layout)


@pytest.mark.parametrize("folder", ["other", "link"])
def test_no_output_lands_in_the_records_of_a_run_that_is_not_read(run, tmp_path, folder):
    storage.write_json(storage.locate(tmp_path / "other" / "run.json"), {})
    (tmp_path / "link").symlink_to(tmp_path / "other")
    with pytest.raises(UserError, match="in the records of the run"):
        pipelines.write_predictions(run, out=tmp_path / folder / "models" / "000001" / "entities.parquet")
    with pytest.raises(UserError, match="in the records of the run"):
        refuse_foreign(RunLayout(storage.locate(tmp_path / folder / "results" / "new")))
    assert destination(tmp_path / "results" / "a.csv", [run])
