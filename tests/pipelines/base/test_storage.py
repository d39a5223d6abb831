import time

import numpy as np
import pytest
from pyarrow.fs import FileSelector

from pipelines.base import storage
from pipelines.base.errors import StorageError, UserError
from pipelines.runs import lock
from pipelines.tasks.model_files import read_arrays, write_arrays
from tests.pipelines.cluster.harness import s3_bucket


@pytest.fixture(scope="module")
def s3():
    with s3_bucket() as uri:
        yield uri


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "BEAT_S", 0.2)
    return storage.locate(tmp_path if request.param == "disk" else request.getfixturevalue("s3")(tmp_path.name))


def test_a_failed_write_leaves_the_earlier_file_whole(folder):
    def fail(file):
        with storage.writing(file) as stream:
            stream.write(b"half")
            raise OSError(28, "full")

    storage.write_bytes(file := storage.child(folder, "deep", "file.gz"), b"whole")
    with pytest.raises(StorageError, match="No space left"):
        fail(file)
    assert storage.read_bytes(file) == b"whole"
    assert storage.names(storage.child(folder, "deep")) == ["file.gz"]


def test_arrays_come_back_whatever_their_strides(folder):
    arrays = {"transposed": np.arange(6.0).reshape(2, 3).T, "scalar": np.array(3), "empty": np.zeros((0, 2))}
    write_arrays(file := storage.child(folder, "a.safetensors"), arrays)
    for name, array in read_arrays(file).items():
        np.testing.assert_array_equal(array, arrays[name], strict=True)


def test_a_second_driver_is_refused_until_the_first_has_ended(folder):
    with lock.locked(folder) as check:
        with pytest.raises(UserError, match="Another geoswift"), lock.locked(folder):
            pass
        check()
    with lock.locked(folder) as check:
        check()


def test_a_silent_lease_is_taken_over_and_its_old_holder_notices(s3, monkeypatch):
    def check_for_a_while(check):
        for _ in range(600):
            time.sleep(0.05)
            storage.write_json(lease, {"holder": "another", "beat": 0})
            check()

    monkeypatch.setattr(lock, "BEAT_S", 0.1)
    run = storage.locate(s3("taken"))
    storage.write_json(lease := storage.child(run, ".lease"), {"holder": "killed", "beat": 0})
    with lock.locked(run) as check:
        check()
        with pytest.raises(UserError, match="Another geoswift"):
            check_for_a_while(check)


def test_a_bucket_that_does_not_exist_is_the_users_mistake(s3):
    run = storage.locate(s3("run").replace("s3://", "s3://no-"))
    with pytest.raises(UserError, match="give another --out"), lock.locked(run):
        pass


@pytest.mark.parametrize("lengths", [(3, 300), (300, 3)])
def test_a_file_that_is_replaced_between_its_size_and_its_bytes_is_read_whole(s3, monkeypatch, lengths):
    def replaced_meanwhile(location):
        monkeypatch.undo()
        with location.filesystem.open_input_stream(location.path) as stream:
            storage.write_json(location, new)
            return stream.read()

    old, new = (list(range(length)) for length in lengths)
    storage.write_json(file := storage.locate(s3("standing.json")), old)
    monkeypatch.setattr(storage, "read_bytes", replaced_meanwhile)
    assert storage.read_json(file) == new


def test_a_file_too_large_for_a_stores_copy_is_published_by_an_upload(s3, monkeypatch):
    from moto.s3.models import S3Backend

    monkeypatch.setattr(storage, "_MOST_MOVED", 4)
    monkeypatch.setattr(S3Backend, "copy_object", lambda *_, **__: pytest.fail("it was copied"))
    with storage.writing(file := storage.locate(s3("large/file"))) as stream:
        stream.write(b"whole")
    assert storage.read_bytes(file) == b"whole"
    assert [info.base_name for info in file.filesystem.get_file_info(FileSelector(file.path[:-5]))] == ["file"]
