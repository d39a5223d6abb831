import shutil
from pathlib import Path
from types import SimpleNamespace

from pipelines.base import storage
from pipelines.engine import preparing


def test_the_hash_follows_a_document_to_another_class_but_not_the_folder_to_another_place(tmp_path):
    def hashed(folder, *names):
        files = [storage.locate(tmp_path / folder / name) for name in names]
        for number, file in enumerate(files):
            storage.write_bytes(file, bytes([number]))
        return preparing.data_hash_of(storage.locate(tmp_path / folder), files)

    first = hashed("first", "a/1", "a/2", "b/3")
    assert hashed("copy", "a/1", "a/2", "b/3") == first
    assert hashed("moved", "a/1", "b/2", "b/3") != first


def test_files_beside_the_data_are_staged_with_it(tmp_path, monkeypatch):
    monkeypatch.setattr("pipelines.cluster.reach.nodes_blind_to", lambda files: ["a node"])
    files = [storage.locate(tmp_path / name) for name in ("in/x.tns", "in/side/y.csv", "elsewhere.csv")]
    for file in files:
        storage.write_bytes(file, b"1")
    task, run = SimpleNamespace(inputs=lambda data, settings: files), tmp_path / "run"
    assert preparing._within_reach(task, files[0], None, storage.locate(run / "s")).path == str(run / "s/x.tns")
    assert {str(file.relative_to(run)) for file in run.rglob("*.*")} == {"s/x.tns", "s/side/y.csv"}


def test_prepared_data_is_not_reused_after_its_code_is_edited(tmp_path, monkeypatch):
    root = Path(preparing.__file__).parents[2]
    for package in ("pipelines", "geoselect", "swift"):
        shutil.copytree(root / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(preparing, "__file__", str(tmp_path / "pipelines/engine/preparing.py"))
    own = ["data/reading/text.py", "data/coding.py", "tasks/alike.py", "tasks/link/data.py", "base/storage.py"]
    libraries = ["swift/tensors.py", "swift/cosine.py", "geoselect/link/evaluation.py"]
    hashes = [preparing._code_hash.__wrapped__(tmp_path / "pipelines/tasks/link")]
    for file in [*(tmp_path / "pipelines" / name for name in own), *(tmp_path / name for name in libraries)]:
        file.write_text(file.read_text() + "\n")
        hashes.append(preparing._code_hash.__wrapped__(tmp_path / "pipelines/tasks/link"))
    assert len(set(hashes)) == len(hashes)
