import pytest

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.reproduce import reproduce
from pipelines.reproduce.folder import claimed


@pytest.mark.parametrize("name", ["table.tex", "table.md", "folds.parquet", "reproduction.json"])
def test_a_users_file_is_not_overwritten(tmp_path, monkeypatch, name):
    monkeypatch.setattr("pipelines.cluster.start.ray_session", lambda: pytest.fail("Ray was started"))
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match=name):
        reproduce("rank-movielens", out=tmp_path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "mine")]


def test_a_folder_serves_one_reproduction_and_one_driver(tmp_path):
    folder = storage.locate(tmp_path / "out")
    with pytest.raises(UserError, match="no data"), claimed(folder, "never begun"):
        raise UserError("no data")
    with claimed(folder, "first"):
        (tmp_path / "out/table.md").write_text("table")
        with pytest.raises(UserError, match="Another geoswift"), claimed(folder, "first"):
            pass
    with pytest.raises(UserError, match="holds the reproduction first"), claimed(folder, "second"):
        pass
    with claimed(folder, "first"):
        assert storage.names(folder) == ["reproduction.json", "table.md"]
