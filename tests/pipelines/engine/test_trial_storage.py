import pytest

from pipelines.base import storage
from pipelines.base.errors import StorageError
from pipelines.cluster.resources import Demand
from pipelines.engine.trials import loop
from pipelines.engine.trials.spec import Spec, outcome_of
from pipelines.runs.layout import RunLayout
from pipelines.tasks.contract import Worker
from tests.pipelines.toy import REFERENCE


@pytest.mark.parametrize("name", ["run.json", "total.json", "checkpoint.json", "standing.json"])
def test_a_file_that_a_node_cannot_read_is_not_the_trials_failure(tmp_path, monkeypatch, name):
    def denied(location, read=storage.read_bytes):
        if location.path.endswith(name):
            raise OSError("access denied")
        return read(location)

    layout, prepared = RunLayout(storage.locate(tmp_path)), storage.locate(tmp_path / "prepared")
    storage.write_json(layout.manifest, {})
    storage.write_json(storage.child(prepared, "shards", "total.json"), 6)
    monkeypatch.setattr(storage, "read_bytes", denied)
    with pytest.raises(StorageError, match="access denied") as raised:
        loop.run_trial(Spec(REFERENCE, 1, "search", {"epochs": 1}, "score", prepared, "", layout, Demand()), Worker())
    assert outcome_of(raised.value).status == "unstored"
